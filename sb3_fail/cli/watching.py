"""What the command does while a model trains: checkpoints, progress, and stopping on a signal."""

import signal
import sys
import time
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from sb3_fail.cli.runs import Run
from sb3_fail.cli.terminal import Progress

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class Watcher(BaseCallback):
    """Saves now and then, at the end and after a crash. Ctrl-C or SIGTERM stops cleanly; a second Ctrl-C is a crash.

    :param protect: whether the folder holds another run, which is to stay until this one has trained.
    """

    def __init__(self, run: Run, settings: dict[str, Any], seconds: float, protect: bool, quiet: bool) -> None:
        super().__init__()
        self.run, self.settings, self.seconds, self.protect, self.quiet = run, settings, seconds, protect, quiet
        self.interrupted = self.has_saved = False
        self._handlers: dict[Any, Any] = {}
        self._progress: Progress | None = None

    def learn(self, model: Any, budget: int | None, resume: bool) -> None:
        try:
            model.learn(budget, self, reset_num_timesteps=not resume)
        except BaseException:
            if self._handlers and self._save():
                print(f"Saved {self.run.checkpoint} after {model.num_timesteps:,} steps.", file=sys.stderr)
            raise
        else:
            self._save()
        finally:
            for number, handler in self._handlers.items():
                signal.signal(number, handler)
            if self._progress is not None:
                self._progress.close()

    def _on_training_start(self) -> None:
        """Nothing is written before this, so a refused run leaves no trace."""
        self._handlers = {number: signal.signal(number, self._interrupt) for number in STOP_SIGNALS}
        self._first_weights = self._weights()
        self._save()
        if not self.quiet:
            self._progress = Progress(self.model.num_timesteps, self.locals["total_timesteps"])

    def _interrupt(self, *_: Any) -> None:
        self.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def _on_step(self) -> bool:
        if self._progress is not None:
            history = self.model.history  # type: ignore[attr-defined]
            self._progress.show(self.num_timesteps, history[-1] if history else {})
        if time.monotonic() >= self._due:
            self._save()
        return not self.interrupted

    def _weights(self) -> th.Tensor:
        return th.cat([weight.detach().flatten() for weight in self.model.policy.parameters()])

    def _has_trained(self) -> bool:
        """The policy has changed, and there were steps enough for an episode."""
        horizon = self.model.horizon  # type: ignore[attr-defined]
        return self.model.num_timesteps >= horizon and not th.equal(self._weights(), self._first_weights)

    def _save(self) -> bool:
        """Unless that would put something worthless in the place of what the folder holds."""
        worthy = bool(self._weights().isfinite().all()) and (not self.protect or self._has_trained())
        if worthy and self.has_saved:
            self.run.save(self.model)
        elif worthy:
            self.run.replace(self.model, self.settings)
        self.has_saved |= worthy
        self._due = time.monotonic() + self.seconds
        return worthy

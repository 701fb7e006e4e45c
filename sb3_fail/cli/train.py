"""``sb3-fail train``."""

import json
import re
import signal
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

import sb3_fail
from sb3_fail.cli import INTERRUPTED, inputs
from sb3_fail.cli.evaluate import summarise
from sb3_fail.common.task import choose_horizon
from sb3_fail.files import atomic_write

# Up to this horizon FAIL's quadratic cost is small, and its policies, one per step, can follow a timetable.
SHORT_HORIZON = 30


class Checkpoints(BaseCallback):
    """Saves now and then, and stops cleanly on Ctrl-C or SIGTERM. A second Ctrl-C stops at once."""

    def __init__(self, folder: Path, settings: dict[str, Any], seconds: float) -> None:
        super().__init__()
        self.folder, self.settings, self.seconds, self.interrupted = folder, settings, seconds, False

    def _on_training_start(self) -> None:
        """Nothing is written before this, so a refused run leaves an older one whole."""
        self._handlers = {number: signal.signal(number, self._interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        with atomic_write(self.folder / inputs.SETTINGS) as file:
            file.write(json.dumps(self.settings, indent=1).encode())
            self._save()
        (self.folder / inputs.PLOT).unlink(missing_ok=True)

    def _interrupt(self, *_: Any) -> None:
        self.interrupted = True
        signal.signal(signal.SIGINT, signal.default_int_handler)

    def _on_step(self) -> bool:
        if time.monotonic() >= self._due:
            self._save()
        return not self.interrupted

    def _on_training_end(self) -> None:
        self._save()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _save(self) -> None:
        self.model.save(self.folder / inputs.CHECKPOINT)
        self._due = time.monotonic() + self.seconds


def run(args: Namespace) -> int:
    folder = args.out or Path("runs") / re.sub(r"[^\w.-]", "_", args.env)
    settings, model = _resume(folder, args) if args.resume else _begin(folder, args)
    print(f"Training {type(model).__name__} on {settings['env']}, with a horizon of {model.horizon}.", flush=True)
    checkpoints, started = Checkpoints(folder, settings, args.checkpoint_seconds), time.monotonic()
    budget = settings["steps"] and max(settings["steps"] - model.num_timesteps, 0)
    model.learn(budget, checkpoints, reset_num_timesteps=not args.resume, progress_bar=not args.quiet)
    print(
        f"Saved {folder / inputs.CHECKPOINT} after {model.num_timesteps:,} steps ({time.monotonic() - started:.0f} s)."
    )
    if checkpoints.interrupted:
        print("Interrupted. Run the same command with --resume to go on.")
        return INTERRUPTED
    summarise(model, inputs.make_env(settings["env"], settings["env_kwargs"]), None, args, folder / inputs.PLOT)
    return 0


def _begin(folder: Path, args: Namespace) -> tuple[dict[str, Any], Any]:
    if not args.overwrite and any(
        (folder / name).exists() for name in (inputs.CHECKPOINT, inputs.SETTINGS, inputs.PLOT)
    ):
        raise ValueError(f"{folder} already holds a run. Pass --resume, --overwrite or another --out.")
    settings = {name: getattr(args, name) for name in ("env", "env_kwargs", "n_envs", "steps", "expert")}
    settings["vec_normalize"] = args.vec_normalize and str(args.vec_normalize)
    env = inputs.make_env(args.env, args.env_kwargs, args.n_envs)
    demos = inputs.read_demonstrations(args.demonstrations, args)
    name = args.algorithm or _suitable(choose_horizon(args.horizon, env, demos), args.expert is not None)
    if (name == "IFAIL") != (args.expert is not None):
        raise ValueError("IFAIL needs --expert, and no other algorithm takes one. `sb3-fail record` records an expert.")
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    options = {
        "horizon": args.horizon,
        "seed": args.seed,
        "device": args.device,
        "check_resets": not args.no_check_resets,
    }
    try:
        return settings, getattr(sb3_fail, name)(policy, env, demos, **options | _expert(settings) | args.options)
    except TypeError as error:
        raise ValueError(f"--options do not suit {name}: {error}") from error


def _resume(folder: Path, args: Namespace) -> tuple[dict[str, Any], Any]:
    settings = inputs.read_settings(folder)
    if settings["env"] != args.env:
        raise ValueError(f"The run in {folder} is on {settings['env']}, not {args.env}.")
    settings["steps"] = args.steps or settings["steps"]
    env = inputs.make_env(settings["env"], settings["env_kwargs"], settings["n_envs"])
    return settings, inputs.load_model(folder, env=env, device=args.device, **_expert(settings))


def _suitable(horizon: int | None, has_expert: bool) -> str:
    if has_expert:
        return "IFAIL"
    return "FAIL" if horizon and horizon <= SHORT_HORIZON else "LookaheadFAIL"


def _expert(settings: dict[str, Any]) -> dict[str, Any]:
    return {"expert": inputs.load_expert(settings["expert"], settings["vec_normalize"])} if settings["expert"] else {}

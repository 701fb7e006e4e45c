"""What training reports: SB3's logger, and a history that is saved with the model."""

import time

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.utils import configure_logger, safe_mean


class Logged(BaseAlgorithm):
    """Records values after each stage or round, and writes them at every ``_log_interval``."""

    #: The ``train/`` values that were logged after each stage or round, with its "timesteps".
    history: list[dict[str, float]]
    _log_interval: int | None

    def _restart_counts(self, log_name: str) -> None:
        """What ``reset_num_timesteps=True`` does in SB3, but for resetting the environments."""
        self.num_timesteps, self.ep_info_buffer, self.history = 0, None, []
        if self.tensorboard_log is not None and not self._custom_logger:
            # Begins a new TensorBoard run, which SB3 then continues.
            configure_logger(0, self.tensorboard_log, log_name).close()

    def _learning_rate(self, steps_ago: int = 0) -> float:
        """The schedule's rate for data whose collection began so long ago. A rate that ends at 0 thus wastes none."""
        steps = min(max(self.num_timesteps - steps_ago, 0), self._total_timesteps)
        self._update_current_progress_remaining(steps, self._total_timesteps or 1)
        rate = self.lr_schedule(self._current_progress_remaining)
        self.logger.record("train/learning_rate", rate)
        return rate

    def _record(self, **values: float) -> None:
        for name, value in values.items():
            self.logger.record(f"train/{name}", value)
        if not self.history or self.history[-1]["timesteps"] != self.num_timesteps:
            self.history.append({"timesteps": self.num_timesteps})
        self.history[-1].update(values)

    def _count_update(self) -> None:
        self._n_updates += 1
        if self._log_interval and self._n_updates % self._log_interval == 0:
            self.dump_logs()

    def dump_logs(self) -> None:
        """Write the recorded values. Rewards appear here and nowhere else."""
        seconds = max((time.time_ns() - self.start_time) / 1e9, 1e-9)
        if self.ep_info_buffer:
            self.logger.record("rollout/ep_rew_mean", safe_mean([episode["r"] for episode in self.ep_info_buffer]))
            self.logger.record("rollout/ep_len_mean", safe_mean([episode["l"] for episode in self.ep_info_buffer]))
        if self.ep_success_buffer:
            self.logger.record("rollout/success_rate", safe_mean(self.ep_success_buffer))
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("time/fps", int((self.num_timesteps - self._num_timesteps_at_start) / seconds))
        self.logger.record("time/time_elapsed", int(seconds), exclude="tensorboard")
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(step=self.num_timesteps)

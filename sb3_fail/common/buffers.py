"""The rollout buffer, which records how likely each action was."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer

from sb3_fail.experience.transitions import Transitions


class PropensityBuffer(BaseBuffer):
    """The latest ``buffer_size`` transitions between encoded states, with their propensities and no rewards."""

    def __init__(self, buffer_size: int, n_states: int, action_space: spaces.Space, device: th.device | str) -> None:
        super().__init__(buffer_size, spaces.Box(-np.inf, np.inf, (n_states,)), action_space, device)
        self._storage: Transitions | None = None

    @property
    def rows(self) -> Transitions:
        """A view of all that is held, in order until the buffer first fills."""
        if self._storage is None:
            raise ValueError("The buffer is empty.")
        return self._storage.take(slice(self.size()))

    def add(self, rows: Transitions) -> None:  # type: ignore[override]
        rows = rows.take(slice(-self.buffer_size, None))
        self._reserve(min(self.size() + rows.size, self.buffer_size), rows)
        assert self._storage is not None
        n_before_end = min(rows.size, self.buffer_size - self.pos)
        for stored, column in zip(self._storage, rows, strict=True):
            stored[self.pos : self.pos + n_before_end] = column[:n_before_end]
            if n_before_end < rows.size:
                stored[: rows.size - n_before_end] = column[n_before_end:]
        self.full = self.full or self.pos + rows.size >= self.buffer_size
        self.pos = (self.pos + rows.size) % self.buffer_size

    def _reserve(self, n_rows: int, like: Transitions) -> None:
        """Memory is taken as it is needed, with room to double."""
        if self._storage is not None and self._storage.size >= n_rows:
            return
        capacity = min(2 * n_rows, self.buffer_size)
        larger = Transitions(*(c.new_empty(capacity, *c.shape[1:], device=self.device) for c in like))
        for new, old in zip(larger, self.rows, strict=True) if self._storage is not None else ():
            new[: len(old)] = old
        self._storage = larger

    def latest(self, n: int) -> Transitions:
        """A copy of the last n transitions, or of all if there are fewer, oldest first."""
        return self.rows.take(th.arange(self.pos - min(n, self.size()), self.pos) % self.buffer_size)

    def _get_samples(self, batch_inds: np.ndarray, env: Any = None) -> Any:
        return self.rows.take(th.as_tensor(batch_inds))

    def state_dict(self) -> dict[str, Any]:
        rows = {name: column.clone() for name, column in self.rows._asdict().items()} if self.size() else None
        return {"rows": rows, "position": self.pos, "capacity": self.buffer_size}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.resize(state["capacity"])
        if state["rows"] is not None:
            self.add(Transitions(**state["rows"]))
        self.pos = state["position"]

    def resize(self, buffer_size: int) -> None:
        """Empty the buffer, and give it a new capacity."""
        self.reset()
        self.buffer_size, self._storage = buffer_size, None

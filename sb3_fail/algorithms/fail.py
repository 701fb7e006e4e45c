"""FAIL: Algorithm 2 of Sun, Vemula, Boots and Bagnell (ICML 2019)."""

from typing import Any

from sb3_fail.algorithms.forward import ForwardTraining
from sb3_fail.algorithms.paper import paper_settings
from sb3_fail.algorithms.plans import Stage
from sb3_fail.experience.transitions import Episodes


class FAIL(ForwardTraining):
    """Forward Adversarial Imitation Learning, in about n H (H + 1) / 2 environment steps.

    For each step in order: roll in with the frozen earlier policies, probe with a uniformly random action, and solve
    a game that matches the next observation's distribution to the expert's. See ``ForwardTraining`` for the arguments.
    """

    @classmethod
    def paper(cls, policy: Any, env: Any, demonstrations: Any = None, **kwargs: Any) -> "FAIL":
        """With the authors' settings. Keywords override them."""
        return cls(policy, env, demonstrations, **paper_settings(1000, kwargs))

    def _train_stage(self, stage: Stage, rollouts: Episodes) -> None:
        self._learn_the_world(stage, rollouts, self.witness)
        self._solve(range(stage.step, stage.step + 1), rollouts, self.witness.expert)

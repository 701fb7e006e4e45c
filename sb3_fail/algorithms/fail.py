"""FAIL: Algorithm 2 of Sun, Vemula, Boots and Bagnell (ICML 2019)."""

from typing import Any

from sb3_fail.algorithms.forward import ForwardTraining
from sb3_fail.algorithms.paper import paper_settings
from sb3_fail.algorithms.plans import Round
from sb3_fail.experience.transitions import Episodes


class FAIL(ForwardTraining):
    """Forward Adversarial Imitation Learning: n roll-outs for each of B stages take about n H (B + 1) / 2 steps.

    For each stage in order: roll in with the frozen earlier policies, explore the stage's steps, and solve a game that
    matches the next observations' distributions to the expert's. See ``ForwardTraining`` for the arguments.
    """

    @classmethod
    def paper(cls, policy: Any, env: Any, demonstrations: Any = None, **kwargs: Any) -> FAIL:
        """With the authors' settings. Keywords override them."""
        return cls(policy, env, demonstrations, **paper_settings(1000, kwargs))

    def _train(self, current: Round, rollouts: Episodes) -> None:
        expert = self.witness.expert
        self._learn_the_world(current.steps, rollouts, expert.rows)
        self._play_the_game(current, self._games(rollouts, expert))

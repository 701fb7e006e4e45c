"""FAIL*: Algorithm 5 of Sun, Vemula, Boots and Bagnell (ICML 2019)."""

from typing import Any

from sb3_fail.algorithms import plans
from sb3_fail.algorithms.forward import ForwardTraining
from sb3_fail.algorithms.paper import paper_settings
from sb3_fail.algorithms.plans import Actor, Plan, Stage
from sb3_fail.experience.transitions import Episodes
from sb3_fail.settings import check_count

# The newest step plays this share of its iterations alone, and the rest in one batch with the earlier steps.
ALONE = 0.5


class FAILStar(ForwardTraining):
    """FAIL in which the earlier steps keep learning from the roll-ins, at no cost in environment steps.

    See ``ForwardTraining`` for the further arguments.

    :param n_rounds: a step's roll-outs are split into this many rounds, each followed by an update. The first round
        probes uniformly, and the later ones with the step's own policy.
    """

    def __init__(self, policy: Any, env: Any, demonstrations: Any = None, *, n_rounds: int = 1, **kwargs: Any) -> None:
        self.n_rounds = n_rounds
        super().__init__(policy, env, demonstrations, **kwargs)

    @classmethod
    def paper(cls, policy: Any, env: Any, demonstrations: Any = None, **kwargs: Any) -> "FAILStar":
        """With the authors' settings. Keywords override them."""
        return cls(policy, env, demonstrations, **paper_settings(100, {"n_rounds": 5} | kwargs))

    def _setup_model(self) -> None:
        self.n_rounds = check_count("n_rounds", self.n_rounds)
        super()._setup_model()

    @property
    def _actors(self) -> tuple[Actor, ...]:
        return tuple("policy" if index else "uniform" for index in range(self.n_rounds))

    def _new_plan(self, budget: int | None) -> Plan:
        if self.n_rollouts is None:
            return super()._new_plan(budget)
        return plans.even_plan(self._horizon, self._actors, max(1, self.n_rollouts // self.n_rounds))

    def _train_stage(self, stage: Stage, rollouts: Episodes) -> None:
        self._learn_the_world(stage, rollouts, self.witness)
        self._solve(
            range(stage.step, stage.step + 1),
            rollouts,
            self.witness.expert,
            ALONE,
            warm=stage.actor == "policy",
        )
        self._solve(range(stage.step + 1), rollouts, self.witness.expert, 1 - ALONE, warm=True)

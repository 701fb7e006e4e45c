"""FAIL*: Algorithm 5 of Sun, Vemula, Boots and Bagnell (ICML 2019)."""

import math
from typing import Any

from sb3_fail.algorithms.forward import ForwardTraining
from sb3_fail.algorithms.paper import paper_settings
from sb3_fail.algorithms.plans import Actor, Round, blocks
from sb3_fail.algorithms.step_games import StepGames
from sb3_fail.experience.transitions import Episodes
from sb3_fail.settings import check_count

# The newest stage plays this share of its iterations alone, and the rest in one batch with the earlier stages.
ALONE = 0.5
# A guide that learns from the roll-outs varies from stage to stage, and forgets how episodes begin. So a stage that
# follows it takes up 1 / (1 + its age) ** this of each later guide.
FOLLOWING_DECAY = 1.5


class FAILStar(ForwardTraining):
    """FAIL in which the earlier stages keep learning from the roll-ins, at no cost in environment steps.

    See ``ForwardTraining`` for the further arguments.

    :param n_rounds: a stage's roll-outs are split into at least this many rounds, each followed by an update. The
        first round probes a single step uniformly, and the later ones with the stage's own policy.
    """

    def __init__(self, policy: Any, env: Any, demonstrations: Any = None, *, n_rounds: int = 1, **kwargs: Any) -> None:
        self.n_rounds = n_rounds
        super().__init__(policy, env, demonstrations, **kwargs)

    @classmethod
    def paper(cls, policy: Any, env: Any, demonstrations: Any = None, **kwargs: Any) -> FAILStar:
        """With the authors' settings. Keywords override them."""
        return cls(policy, env, demonstrations, **paper_settings(100, {"n_rounds": 5} | kwargs))

    def _setup_model(self) -> None:
        self.n_rounds = check_count("n_rounds", self.n_rounds)
        super()._setup_model()

    def _actors(self, n_steps: int) -> list[Actor]:
        actors = super()._actors(n_steps)
        actors += ["policy"] * (self.n_rounds - len(actors))
        return actors

    def _train(self, current: Round, rollouts: Episodes) -> None:
        expert, steps = self.witness.expert, current.steps
        self._learn_the_world(steps, rollouts, expert.rows)
        games, earlier = self._games(rollouts, expert), blocks(steps.start, self.plan.stage_steps)
        self._play_the_game(current, games, ALONE)
        if not self._is_defended(steps):
            self._solve_again(games, [*earlier, steps])
        elif earlier and self.plan.ends_a_stage:
            self._challenge_again(games, earlier)

    def _solve_again(self, games: StepGames, stages: list[range]) -> None:
        """Each goes on from its solution so far. The last stage of the horizon may be shorter than the others."""
        n_iterations = math.ceil((1 - ALONE) * self.settings.n_iterations)
        for length in dict.fromkeys(map(len, stages)):
            equal = [stage for stage in stages if len(stage) == length]
            self._record(**self.stages.solve(games, equal, n_iterations, self._game_rate()))

    def _challenge_again(self, games: StepGames, earlier: list[range]) -> None:
        """The roll-ins show how the earlier stages really play. The one that loses the most ground plays again."""
        if self._guide_is_learning:
            for age, stage in enumerate(reversed(earlier), 1):
                self.stages.follow(self._acting_guide, stage, (1 + age) ** -FOLLOWING_DECAY)
        found, rate = games.compare_play(earlier), self._game_rate()
        excess = found.value - found.chance
        worst = int(excess.diff(prepend=excess.new_zeros(1)).argmax())
        if rate and self.stages.defence(games, earlier[worst]).is_open(found)[worst]:
            self.stages.challenge_on_held_out(games, earlier[worst], rate)

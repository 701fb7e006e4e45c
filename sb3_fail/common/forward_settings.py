"""The settings of FAIL, FAIL* and iFAIL. A checkpoint holds every one of them."""

from dataclasses import dataclass, replace
from typing import Any

from sb3_fail.game.solvers import SOLVERS
from sb3_fail.lookahead.settings import Settings
from sb3_fail.settings import Checked, check_choice, check_count, count, number, share

ESTIMATORS, WARM_STARTS = ("doubly_robust", "importance"), ("guide", "previous", "none")
# Games that start from the guide have less far to go, and it says better where states are heading.
GUIDED: dict[str, Any] = {"n_iterations": 60, "drift_steps": 4}
# A model that is fitted to the stages' roll-outs alone has little to learn from, and is fitted many times.
SMALL_MODEL = {
    "model_width": 96,
    "model_depth": 2,
    "inverse_width": 64,
    "model_memory": False,
    "model_span": 1,
    "model_batch": 192,
    "model_rate": 8e-3,
    "cloning_weight": 3.0,
}


@dataclass(frozen=True)
class ForwardSettings(Checked):
    """The first fields are the constructor's, and are described there."""

    estimator: str = "doubly_robust"
    solver: str = "gradient"
    n_rollouts: int | None = None
    warm_start: str | None = None
    n_iterations: int = count(100)
    stage_steps: int | None = None
    margin: float = share(0.5)
    guide_share: float = share(0.8)
    guide: Settings = Settings()  # noqa: RUF009  (it is frozen)
    """Of the model and the guide, as LookaheadFAIL has them."""

    # The plan
    default_budget: int = count(100_000)
    guided_budget: int = count(30_000)
    """``learn()`` alone gives the stages about this many steps: without a rehearsal, and after one."""
    longest_rehearsal: int = count(105_000)
    shortest_rehearsal: int = count(6000)
    """The steps of the guide's own episodes: at most with no budget, and at least with a large one."""
    plateau_horizons: int = count(60)
    """A guide that has not imitated the expert rehearses for this many horizons before it is given up on."""
    shown_share: float = share(0.1)
    most_shown: int = count(8000)
    """IFAIL's expert plays whole episodes for its guide to follow, with this share of a budget, up to so many steps."""
    early_stage_share: float = share(0.2)
    """Early stages are cheap, and spoil all that follows if they go wrong, so this share of a budget goes to them."""
    block_rounds: int = count(3, smallest=2)
    """The rounds that the roll-outs of a stage of several steps are split into."""
    most_networks: int = count(100)
    """On a longer horizon, neighbouring steps share a network."""

    # Learning from a stage's roll-outs
    steady_updates: int = count(7)
    fading_updates: int = count(45, smallest=0)
    """Of the model, after each round: a constant number, plus one that fades as what is new in each stage does."""
    steps_per_update: int = count(200)
    """A large round raises the constant number, to one for so many of its steps."""
    guide_updates: float = number(1.0)
    """A guide that has no rehearsal gets so many updates for each of the model's."""
    catch_up_updates: int = count(80, smallest=0)
    """A guide that is not yet good gets these after a game has won, in the states that the game leads to."""
    guide_rate: float = number(5e-3)
    guide_temperature: float = share(0.125)
    """The guide is trained for its greedy actions, so the stages that follow it sample close to those."""
    transitions_kept: int = count(30_000)
    """Of the roll-ins, and of the probes. This bounds the memory and the size of a checkpoint."""
    distilling_updates: int = count(300)

    # The games
    drift_steps: int = count(2, smallest=0)
    """With a model, states are compared together with this many that follow them."""
    most_points: int = count(1024)
    most_experts: int = count(512)
    """A game's cost is quadratic in its points. Probes beyond the limit still train the model."""
    challenge_pace: float = number(1.5)
    """A factor on the learning rate where the guide has been found wrong, since the game then has far to go."""
    fresh_points: int = count(256)
    """Where actions are too many to ask the model about them all, each iteration samples about this many points."""
    tightest_spread: float = share(0.1)
    """With a guide, coordinates weigh more at steps where the experts agree on them, down to this spread."""
    held_out_share: float = share(0.33)
    """Of a step's probes, where a solution has to beat the policy that it would replace."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("estimator", self.estimator, ESTIMATORS)
        check_choice("solver", self.solver, SOLVERS)
        if self.warm_start is None:
            object.__setattr__(self, "warm_start", "guide" if self.has_model else "previous")
        check_choice("warm_start", self.warm_start, WARM_STARTS)
        if self.guided and not self.has_model:
            raise ValueError('warm_start="guide" needs the model of estimator="doubly_robust".')
        if not self.guide_temperature:
            raise ValueError("guide_temperature must be above 0.")
        for name in "n_rollouts", "stage_steps":
            if getattr(self, name) is not None:
                object.__setattr__(self, name, check_count(name, getattr(self, name)))

    @classmethod
    def of(cls, own: dict[str, Any], guide: dict[str, Any]) -> ForwardSettings:
        """From values for its own fields, and for the guide's. None stands for a default."""
        settings = cls(**{name: value for name, value in own.items() if value is not None})
        if settings.guided:
            settings = replace(settings, **{name: value for name, value in GUIDED.items() if own.get(name) is None})
        if "guide" not in own and not settings.rehearses:
            guide = SMALL_MODEL | guide
        return replace(settings, guide=replace(settings.guide, **guide))

    @property
    def has_model(self) -> bool:
        return self.estimator == "doubly_robust"

    @property
    def guided(self) -> bool:
        return self.warm_start == "guide"

    @property
    def rehearses(self) -> bool:
        """Whether the guide plays whole episodes before the stages. Otherwise it learns from their roll-outs."""
        return self.guided and self.n_rollouts is None and self.guide_share > 0


class Setting:
    """An attribute of a model that reads and replaces the field of the same name in its ``settings``."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        return self if model is None else getattr(model.settings, self.name)

    def __set__(self, model: Any, value: Any) -> None:
        model.settings = replace(model.settings, **{self.name: value})

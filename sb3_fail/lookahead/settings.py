"""The settings of the learner, and of LookaheadFAIL's rounds. A checkpoint holds every one of them."""

from dataclasses import dataclass, replace
from typing import Self

from sb3_fail.nn.heads import Head
from sb3_fail.settings import Checked, count, number, share

# The defaults suit bodies with up to this many dimensions of action, whose models are this wide.
FEW_JOINTS, USUAL_WIDTH = 8, 128


def bulk(head: Head) -> float:
    """From 1 to 2, with the dimensions of an action.

    A body with many joints is harder to model. Its model is wider and trains longer, and its paths stay shorter. They
    are blurred less, since the errors are large in every coordinate and the policy would see little.
    """
    return min(max(head.n_dimensions / FEW_JOINTS, 1), 2)


@dataclass(frozen=True)
class LearnerSettings(Checked):
    """The sizes of the networks and of their batches, and the weights of the losses."""

    # The model of the environment
    model_width: int | None = count(None)
    """By default it follows from the actions, and is filled in when the model is made."""
    model_depth: int = count(3)
    model_memory: bool = True
    """Whether it sees the change that led to a state, which reveals velocities that are clipped or left out."""
    model_span: int = count(4)
    """It is trained to predict this many steps, each from its own last prediction, as it will be used."""
    model_batch: int = count(96, smallest=4)
    model_rate: float = number(1e-2)
    explaining_weight: float = number(0.3)
    """Of the error on the expert's steps, given the inferred actions. It shapes the model where play has not been."""
    inverse_width: int = count(64)
    terminal_width: int = count(32)
    action_gain: float = number(2.0)
    """Actions span a narrower range than standardised states do."""
    largest_change: float = number(8.0)
    """Networks see changes up to this many units. Beyond lie collisions, which say little about what comes next."""

    # Imagined paths
    lookahead: int = count(10)
    n_paths: int = count(64, smallest=2)
    """In each update. Half start from the learner's states, and half from the expert's."""
    disturbance: float = number(1.0)
    """Steps are disturbed by this many times the model's error, so that the policy cannot rely on its details.
    While it falls more often in reality than in the model, they are disturbed up to three times as hard."""
    blur: float = number(4.0)
    """The policy sees them blurred by this many times that error, which keeps it off unpredictable coordinates."""
    gradient_limit: float = number(1.5)
    """No path's gradient may be longer than this many times the mean. One contact could drown all the others."""
    early_share: float = share(0.1)
    """This share of the paths starts at the beginning of an episode."""
    carried_share: float = share(0.5)
    """This share of the paths goes on in the next update."""

    # The losses
    decay: float = share(0.95)
    """Later imagined steps count for less in the distance, since the model's errors add up."""
    discount: float = share(0.99)
    value_weight: float = number(8.0)
    cloning_weight: float = number(2.0)
    saturation_weight: float = number(0.01)
    effort_weight: float = number(0.1)
    """Of the actions' squares. Where the observations cannot tell, as at a joint's limit, the least force is used."""
    n_cloned: int = count(128)
    coverage: float = number(3.0)
    """The weight of the prices on the expert's states. At 0 the learner may settle for any part of a demonstration."""
    shortfall_weight: float = share(0.9)
    """How much of what nearness gains is lost by falling short as the learner usually does, as in speed."""

    # The cost-to-go
    value_width: int = count(128)
    value_rate: float = number(3e-3)
    target_rate: float = share(0.1)

    def sized_for(self, head: Head) -> Self:
        return replace(self, model_width=self.model_width or round(USUAL_WIDTH * bulk(head)))


@dataclass(frozen=True)
class Settings(LearnerSettings):
    """LookaheadFAIL's: the learner's, and how it alternates between playing and learning."""

    round_steps: int = count(250)
    """The length of the first rounds. Later ones are ``round_share`` of the steps so far, up to ``longest_round``."""
    round_share: float = number(0.12)
    longest_round: int = count(3000)
    model_updates: int = count(48)
    policy_updates: int = count(40)
    """In a round of ``round_steps``. Longer rounds have more."""
    model_growth: float = share(0.7)
    policy_growth: float = share(0.75)
    """A round that is k times as long has k to these powers times the updates."""
    settled_effort: float = share(0.5)
    """The share of those updates that are made once trials leave little to gain."""
    far_sighted_steps: int = count(40_000)
    """By then the model is accurate enough for paths of twice the lookahead. They grow as the root of the steps."""
    age_steps: int = count(1000)
    settling: int = count(8)
    """The learner's age is its steps over the first. Learning rates fall as the root of 1 + age over the second."""
    buffer_size: int = count(200_000)
    exploration: float = number(0.6)
    """The noise on the first actions, where 1 is half of an action's range. It falls as training goes on."""
    least_exploration: float = number(0.2)
    """It falls no further than this times one minus the recent score, so a learner that is failing keeps exploring."""
    restarts: bool = True
    """Whether episodes are cut short when they get stuck, or are past the part in which others get stuck."""
    skip_flaws: bool = True
    """Whether pauses, and odd episodes that the others contradict, are left out of the demonstrations."""
    patience: float = number(0.4)
    """With no budget: how long to go on without progress, as a multiple of the steps that the last progress took."""

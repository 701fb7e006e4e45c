"""The defaults that shape a policy's actions. They are saved with it, so changing one leaves saved models alone."""

from typing import NamedTuple

from torch import nn

from sb3_fail.nn.heads import MAX_LOG_STD, MIN_LOG_STD, OVERSHOOT

# Values keep their scale to about this many deviations, and grow logarithmically past it. Spikes and states far
# from the expert's then neither swamp a distance nor saturate a network.
LINEAR_RANGE = 5.0
# Images are averaged over grids of these sizes. The coarse ones make nearby positions of an object look alike.
GRIDS = (2, 4, 8, 16)
IMAGE_COMPONENTS = 32


class Encoding(NamedTuple):
    """How observations become a network's input."""

    linear_range: float = LINEAR_RANGE
    grids: tuple[int, ...] = GRIDS
    image_components: int = IMAGE_COMPONENTS


class Design(NamedTuple):
    """All that a policy's weights and ``policy_kwargs`` leave open. Those override the first two fields."""

    net_arch: tuple[int, ...]
    activation_fn: type[nn.Module]
    encoding: Encoding = Encoding()
    overshoot: float = OVERSHOOT
    log_std_limits: tuple[float, float] = (MIN_LOG_STD, MAX_LOG_STD)


def unrecorded_design(net_arch: tuple[int, ...], activation_fn: type[nn.Module]) -> Design:
    """The design of every file that holds none. These numbers are part of those formats, and never change."""
    return Design(net_arch, activation_fn, Encoding(5.0, (2, 4, 8, 16), 32), 1.1, (-6.0, 0.0))

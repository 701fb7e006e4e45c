"""Discriminators: weighted samples in, value and witness out."""

from sb3_fail.discriminators.base import Discriminator
from sb3_fail.discriminators.lipschitz import Lipschitz
from sb3_fail.discriminators.mmd import MMD
from sb3_fail.discriminators.neural import Neural
from sb3_fail.discriminators.tabular import Tabular

__all__ = ["MMD", "Discriminator", "Lipschitz", "Neural", "Tabular"]

DISCRIMINATORS: dict[str, type[Discriminator]] = {
    "mmd": MMD,
    "lipschitz": Lipschitz,
    "tabular": Tabular,
    "neural": Neural,
}

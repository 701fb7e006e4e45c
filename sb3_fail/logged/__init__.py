"""Reading the learner's own logged steps, which unlike demonstrations have actions. Rewards are never read."""

from sb3_fail.logged.log import Log
from sb3_fail.logged.sources import read

__all__ = ["Log", "read"]

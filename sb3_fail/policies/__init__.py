"""The policies, and how they encode observations and decode actions."""

from sb3_fail.policies.normalisation import Normalisation
from sb3_fail.policies.shared import SharedPolicy
from sb3_fail.policies.stepwise import StepwisePolicy

__all__ = ["Normalisation", "SharedPolicy", "StepwisePolicy"]

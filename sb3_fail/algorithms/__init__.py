"""The algorithms, one class each."""

from sb3_fail.algorithms.fail import FAIL
from sb3_fail.algorithms.fail_star import FAILStar
from sb3_fail.algorithms.ifail import IFAIL
from sb3_fail.algorithms.lookahead_fail import LookaheadFAIL

__all__ = ["FAIL", "IFAIL", "FAILStar", "LookaheadFAIL"]

"""How much noise the learner plays with."""

from sb3_fail.lookahead.settings import Settings

# Noise falls as this power of the learner's age, which is about its steps in thousands.
NOISE_DECAY = 0.65


def noise_at(settings: Settings, age: float, score: float) -> float:
    least = min(settings.least_exploration * (1 - max(score, 0)), settings.exploration)
    return max(settings.exploration / (1 + age) ** NOISE_DECAY, least)

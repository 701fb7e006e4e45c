"""How much noise the learner plays with."""

# Noise falls as this power of the learner's age, which is about its steps in thousands.
NOISE_DECAY = 0.65


def noise_at(first_noise: float, age: float) -> float:
    return first_noise / (1 + age) ** NOISE_DECAY

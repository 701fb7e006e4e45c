"""Greedy evaluation from fixed starts, and the score: (return - floor) / (expert - floor)."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.tasks import make_envs
from sb3_fail.rollouts.playing import Played, play

# Expert and floor returns on the very starts that learners are evaluated on, by task and number of episodes.
REFERENCES = Path(__file__).parent / "experts" / "references.json"
# Far from the seeds of the demonstrations and of training, so that no start is shared with them.
EVALUATION_SEED = 1_000_000
N_EVALUATION_ENVS = 10


class Reference(NamedTuple):
    expert: float
    floor: float

    def score(self, mean_return: float) -> float:
        return (mean_return - self.floor) / (self.expert - self.floor)


def bundled_reference(env_id: str, n_episodes: int) -> Reference:
    return Reference(**json.loads(REFERENCES.read_text())[env_id][str(n_episodes)])


class Evaluator:
    """Plays the same starts at every call, in environments of its own. More episodes extend the same list."""

    def __init__(self, env_id: str, reference: Reference | None = None):
        self.env_id, self.reference = env_id, reference
        self.envs = make_envs(env_id, N_EVALUATION_ENVS)

    def play(self, policy: Any, n_episodes: int) -> Played:
        return play(policy, self.envs, n_episodes, EVALUATION_SEED)

    def evaluate(self, policy: Any, n_episodes: int) -> dict[str, float | None]:
        played = self.play(policy, n_episodes)
        reference = self.reference or bundled_reference(self.env_id, n_episodes)
        mean_return = float(played.returns.mean())
        success = None if played.successes is None else float(played.successes.mean())
        return {"return": mean_return, "score": reference.score(mean_return), "success": success}

    def close(self) -> None:
        self.envs.close()

"""Record the bundled demonstrations, and measure each task's expert and floor."""

import argparse
import json
from contextlib import closing

import numpy as np

from benchmarks import experts
from benchmarks.scoring import EVALUATION_SEED, REFERENCES, Evaluator
from benchmarks.tasks import TASKS, make_envs
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.bundled import DATA
from sb3_fail.evaluation import play_floor
from sb3_fail.experience.batches import map_parts
from sb3_fail.rollouts.playing import Played

# Far from the small seeds that people train with, so that a learner does not begin from a demonstrated start.
RECORDING_SEED = 500_000
# The returns stored with the demonstrations come from this many times the episodes of a final evaluation.
PRECISION = 2


def measure(env_id: str, expert: experts.Expert) -> tuple[Played, Played]:
    """The expert's episodes and those of the better floor policy, from the evaluation's starts."""
    n_episodes = PRECISION * TASKS[env_id].final
    with closing(Evaluator(env_id)) as evaluator:
        floor = play_floor(evaluator.envs, n_episodes, EVALUATION_SEED, RECORDING_SEED)
        return evaluator.play(expert, n_episodes), floor


def save_demonstrations(env_id: str, expert: experts.Expert, facts: dict) -> None:
    with closing(make_envs(env_id, 1)) as env:
        recorded = Demonstrations.record(expert, env, TASKS[env_id].bundled, seed=RECORDING_SEED)
    episodes = [map_parts(lambda part: part.astype(np.float32), episode) for episode in recorded.episodes]
    demos = Demonstrations(episodes, recorded.terminated, recorded.metadata | facts)
    demos.save(DATA / f"{env_id.replace('/', '--')}.npz")
    print(demos, facts, sep="\n  ", flush=True)


def save_references(env_id: str, played: Played, floor: Played) -> None:
    references = json.loads(REFERENCES.read_text()) if REFERENCES.exists() else {}
    references[env_id] = {
        str(n): {"expert": played.returns[:n].mean().round(4), "floor": floor.returns[:n].mean().round(4)}
        for n in (TASKS[env_id].check, TASKS[env_id].final)
    }
    REFERENCES.write_text(json.dumps(references, indent=1, sort_keys=True) + "\n")


def summarise(expert: experts.Expert, played: Played, floor: Played) -> dict:
    facts = {
        "expert": experts.describe(expert),
        "expert_return": round(float(played.returns.mean()), 3),
        "floor_return": round(float(floor.returns.mean()), 3),
    }
    return facts if played.successes is None else facts | {"expert_success": float(played.successes.mean())}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.experts.record", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    for env_id in parser.parse_args().tasks:
        expert = experts.load(env_id)
        played, floor = measure(env_id, expert)
        save_demonstrations(env_id, expert, summarise(expert, played, floor))
        save_references(env_id, played, floor)


if __name__ == "__main__":
    main()

"""The named sets of runs."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from benchmarks.runs import Run
from benchmarks.tasks import FETCH, PAPER_TASKS, REACHER, episodes_of

# Settings are tuned on small seeds, and published on others.
TUNING_SEEDS = range(2)
SEEDS = range(100, 110)
# Two or more times what LookaheadFAIL should need, to show whether it stays at the target.
LOOKAHEAD_BUDGETS = {
    "Hopper-v5": 40_000,
    "HalfCheetah-v5": 15_000,
    "Walker2d-v5": 60_000,
    "Ant-v5": 40_000,
    "Swimmer-v5": 15_000,
    "Reacher-v5": 10_000,
}
GAIL_BUDGET = 2_000_000
PAPER_BUDGET = 1_000_000
PAPER_DEMONSTRATIONS = (6, 12, 25)
# Each changes one of baselines.Settings.
GAIL_VARIATIONS = (
    {},
    {"learning_rate": 1e-3},
    {"gamma": 0.9},
    {"steps_per_round": 1024},
    {"discriminator_updates": 32},
    {"discriminator_width": 128},
)


def cross(
    tasks: Iterable[str],
    methods: Iterable[str],
    budgets: Iterable[int | None],
    seeds: Iterable[int],
    demonstrations: Iterable[int | None] = (None,),
    **common: Any,
) -> list[Run]:
    """Every combination. A number of demonstrations of None stands for all that the task bundles."""
    return [
        Run(task, method, n or episodes_of(task).bundled, budget, seed, **common)
        for task, method, n, budget, seed in product(tasks, methods, demonstrations, budgets, seeds)
    ]


def quick_slice() -> list[Run]:
    seeds = SEEDS[:1]
    return [
        *cross([REACHER], ["FAIL", "FAILStar"], [50_000], seeds),
        *cross(["Reacher-v5"], ["LookaheadFAIL"], [LOOKAHEAD_BUDGETS["Reacher-v5"]], seeds, stop_at_target=True),
        *cross([REACHER, "Reacher-v5"], ["GAIL"], [150_000], seeds, stop_at_target=True),
    ]


def headline() -> list[Run]:
    tasks, seeds = list(LOOKAHEAD_BUDGETS), SEEDS[:5]
    return [
        *(run for task in tasks for run in cross([task], ["LookaheadFAIL"], [LOOKAHEAD_BUDGETS[task]], seeds)),
        *cross(tasks, ["GAIL"], [GAIL_BUDGET], seeds, stop_at_target=True),
        *cross(PAPER_TASKS, ["FAIL", "FAILStar"], [25_000, 50_000, 100_000], seeds),
        *cross(PAPER_TASKS, ["GAIL"], [PAPER_BUDGET], seeds, stop_at_target=True),
        *cross(tasks, ["GAIL-actions"], [GAIL_BUDGET], SEEDS[:3], stop_at_target=True),
        *cross(tasks, ["BC"], [None], SEEDS[:3]),
    ]


def gail_tuning() -> list[Run]:
    tasks = ["Hopper-v5", "HalfCheetah-v5", "Reacher-v5"]
    runs = cross(tasks, ["GAIL-SAC"], [100_000], TUNING_SEEDS[:1], stop_at_target=True)
    for options in GAIL_VARIATIONS:
        runs += cross([*tasks, *PAPER_TASKS], ["GAIL"], [300_000], TUNING_SEEDS, stop_at_target=True, options=options)
    return runs


def paper() -> list[Run]:
    runs = _figure_3(["FAIL", "FAILStar", "GAIL"], [50_000, 100_000, 250_000], SEEDS[:3])
    for task in PAPER_TASKS:
        runs += cross([task], ["FAIL.paper"], _scaled(task, [PAPER_BUDGET]), SEEDS[:3])
    return runs


def paper_full() -> list[Run]:
    methods = ["FAIL", "FAILStar", "FAIL.paper", "FAILStar.paper", "GAIL"]
    return _figure_3(methods, [250_000, 500_000, PAPER_BUDGET], SEEDS)


def _figure_3(methods: list[str], budgets: list[int], seeds: Iterable[int]) -> list[Run]:
    """All the budgets with the most demonstrations, and fewer demonstrations at the largest budget."""
    runs = []
    for task in PAPER_TASKS:
        runs += cross([task], methods, _scaled(task, budgets), seeds, PAPER_DEMONSTRATIONS[-1:])
        runs += cross([task], methods, _scaled(task, budgets[-1:]), seeds, PAPER_DEMONSTRATIONS[:-1])
    return runs


def _scaled(task: str, budgets: list[int]) -> list[int]:
    """The paper gives FetchReach half the steps."""
    return [budget // 2 for budget in budgets] if task == FETCH else budgets


GRIDS = {
    "slice": quick_slice,
    "headline": headline,
    "gail-tuning": gail_tuning,
    "paper": paper,
    "paper-full": paper_full,
}

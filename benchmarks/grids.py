"""The named sets of runs."""

from collections.abc import Iterable
from itertools import product
from typing import Any

from benchmarks.runs import Run
from benchmarks.tasks import FETCH, PAPER_TASKS, REACHER, episodes_of
from benchmarks.tuning import TRIALS

# Settings are tuned on seeds below 10, and published on these.
SEEDS = range(100, 110)
HEADLINE_TASKS = "Hopper-v5", "HalfCheetah-v5", "Walker2d-v5", "Ant-v5", "Swimmer-v5", "Reacher-v5"
# GAIL stops at the target. It gets fewer steps where it has levelled off below that.
GAIL_BUDGETS = dict.fromkeys(HEADLINE_TASKS, 1_200_000) | dict.fromkeys(["Ant-v5", "Reacher-v5"], 500_000)
# SAC takes ten times PPO's seconds a step, so it gets about ten times the steps that LookaheadFAIL needs.
SAC_BUDGETS = {
    "Hopper-v5": 120_000,
    "HalfCheetah-v5": 100_000,
    "Walker2d-v5": 250_000,
    "Ant-v5": 250_000,
    "Swimmer-v5": 40_000,
    "Reacher-v5": 40_000,
}
# Where it reaches the target on its first seed, and so gets the others.
SAC_LEARNS = ("Hopper-v5", "HalfCheetah-v5", "Swimmer-v5")
SHORT_TASKS = ("CartPole-v1", "Pendulum-v1", *PAPER_TASKS)
# On the paper's tasks. The headline runs FAIL and FAILStar at the first two, and GAIL at the last.
SMALL_BUDGETS = [7000, 25_000, 50_000, 250_000]
PAPER_BUDGET = 1_000_000
PAPER_DEMONSTRATIONS = (6, 12, 25)
VARIANTS = (
    {"learning_rate": 0},
    *(
        part | start
        for part in ({}, {"solver": "ftrl"}, {"discriminator": "lipschitz"}, {"discriminator": "neural"})
        for start in ({}, {"warm_start": "previous"})
    ),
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
        *cross(["Reacher-v5"], ["LookaheadFAIL"], [10_000], seeds, stop_at_target=True),
        *cross([REACHER, "Reacher-v5"], ["GAIL"], [150_000], seeds, stop_at_target=True),
    ]


def headline() -> list[Run]:
    seeds, few = SEEDS[:5], SEEDS[:3]
    runs = []
    for task in HEADLINE_TASKS:
        # It stops by itself, so one run shows both when it gets there and what a user is left with.
        runs += cross([task], ["LookaheadFAIL"], [None], seeds)
        runs += cross([task], ["GAIL"], [GAIL_BUDGETS[task]], seeds, stop_at_target=True)
        sac_seeds = seeds if task in SAC_LEARNS else seeds[:1]
        runs += cross([task], ["GAIL-SAC"], [SAC_BUDGETS[task]], sac_seeds, stop_at_target=True)
        runs += cross([task], ["GAIL-actions"], [GAIL_BUDGETS[task]], few, stop_at_target=True)
        runs += cross([task], ["BC"], [None], few)
    # There it may stop short of the target.
    runs += cross(["Ant-v5"], ["LookaheadFAIL"], [50_000], seeds, stop_at_target=True)
    for task in PAPER_TASKS:
        *smaller, _, largest = _scaled(task, SMALL_BUDGETS)
        runs += cross([task], ["FAIL", "FAILStar"], smaller, few) + cross([task], ["GAIL"], [largest], seeds)
    return runs + cross(SHORT_TASKS, ["LookaheadFAIL"], [12_000], few, stop_at_target=True)


def gail_tuning() -> list[Run]:
    return [
        run
        for seed, trials in enumerate(TRIALS)
        for task, method, budget, options in trials
        for run in cross([task], [method], [budget], [seed], stop_at_target=True, options=options)
    ]


def defaults() -> list[Run]:
    return cross(["CartPole-v1", "Reacher-v5", "FetchReach-v4"], ["FAIL"], [None], SEEDS[:1])


def variants() -> list[Run]:
    runs = [run for options in VARIANTS for run in cross([REACHER], ["FAIL"], [100_000], SEEDS[:1], options=options)]
    return runs + cross([REACHER], ["FAIL", "FAILStar"], [50_000], SEEDS[:5], options={"estimator": "importance"})


def paper() -> list[Run]:
    runs = _figure_3(["FAIL", "FAILStar", "GAIL"], SMALL_BUDGETS[1:], SMALL_BUDGETS[2], SEEDS[:3])
    for task in PAPER_TASKS:
        runs += cross([task], ["FAIL.paper"], _scaled(task, [PAPER_BUDGET]), SEEDS[:1])
    return runs


def paper_full() -> list[Run]:
    methods = ["FAIL", "FAILStar", "FAIL.paper", "FAILStar.paper", "GAIL"]
    return _figure_3(methods, [250_000, 500_000, PAPER_BUDGET], PAPER_BUDGET, SEEDS)


def _figure_3(methods: list[str], budgets: list[int], with_fewer: int, seeds: Iterable[int]) -> list[Run]:
    """All the budgets with the most demonstrations, and one budget with fewer demonstrations."""
    runs = []
    for task in PAPER_TASKS:
        runs += cross([task], methods, _scaled(task, budgets), seeds, PAPER_DEMONSTRATIONS[-1:])
        runs += cross([task], methods, _scaled(task, [with_fewer]), seeds, PAPER_DEMONSTRATIONS[:-1])
    return runs


def _scaled(task: str, budgets: list[int]) -> list[int]:
    """The paper gives FetchReach half the steps."""
    return [budget // 2 for budget in budgets] if task == FETCH else budgets


GRIDS = {
    "slice": quick_slice,
    "headline": headline,
    "gail-tuning": gail_tuning,
    "defaults": defaults,
    "variants": variants,
    "paper": paper,
    "paper-full": paper_full,
}

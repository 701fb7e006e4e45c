"""Run a named grid, or task x method x demonstrations x budget x seed. Runs that have a result are skipped."""

import argparse
import json
import subprocess
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import joblib

from benchmarks import runs
from benchmarks.execute import execute
from benchmarks.grids import GRIDS, cross
from benchmarks.methods import METHODS
from benchmarks.runs import Result, Run

ROOT = Path(__file__).parent.parent
# Kept apart from the published comparison: the slice is there to be rerun, and the others ask questions of their own.
OWN_FOLDERS = {name: runs.RESULTS / name for name in ("gail-tuning", "defaults", "variants")}
OWN_FOLDERS["slice"] = ROOT / "runs" / "slice"
AXES = {"tasks": "task", "methods": "method", "demos": "n_demonstrations", "budgets": "budget", "seeds": "seed"}


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    parser.add_argument("grid", nargs="?", choices=GRIDS, help="with a grid, the five axes only select from it")
    parser.add_argument("--tasks", nargs="+", metavar="ENV_ID")
    parser.add_argument("--methods", nargs="+", choices=METHODS)
    parser.add_argument("--demos", nargs="+", type=int, help="numbers of demonstrations (default: as many as bundled)")
    parser.add_argument("--budgets", nargs="+", type=int, help="environment steps (default: the method's choice)")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: 0")
    parser.add_argument("--options", type=json.loads, default={}, help='constructor keywords, as JSON; also "n_envs"')
    parser.add_argument("--stop", action="store_true", help="stop at two evaluations in a row of 0.9 or more")
    parser.add_argument("--file", help="demonstrations of your own; needs the next two")
    parser.add_argument("--expert-return", type=float)
    parser.add_argument("--floor-return", type=float)
    parser.add_argument("--results", type=Path, help="folder for the raw results (default: benchmarks/results)")
    parser.add_argument("--threads", type=int, default=1, help="threads per run (default: 1)")
    parser.add_argument("--jobs", type=int, help="runs at once (default: cores / threads)")
    parser.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")
    parser.add_argument("--list", action="store_true", help="only print the runs that are left")
    options = parser.parse_args(arguments)
    if not options.grid and not (options.tasks and options.methods):
        parser.error("name a grid, or give --tasks and --methods")
    if len({value is None for value in (options.file, options.expert_return, options.floor_return)}) > 1:
        parser.error("--file, --expert-return and --floor-return go together")
    return options


def plan(options: argparse.Namespace) -> list[Run]:
    """The runs asked for, seed by seed, so that a grid stopped early still covers every comparison."""
    if options.grid:
        chosen = [run for run in GRIDS[options.grid]() if _is_selected(run, options)]
    else:
        axes = options.budgets or [None], options.seeds or [0], options.demos or [None]
        chosen = cross(options.tasks, options.methods, *axes)
    return sorted((_customise(run, options) for run in chosen), key=lambda run: run.seed)


def _is_selected(run: Run, options: argparse.Namespace) -> bool:
    return all(getattr(run, name) in values for axis, name in AXES.items() if (values := getattr(options, axis)))


def _customise(run: Run, options: argparse.Namespace) -> Run:
    given = {name: getattr(options, name) for name in ("threads", "file", "expert_return", "floor_return")}
    stop = run.stop_at_target or options.stop
    return replace(run, stop_at_target=stop, options=run.options | options.options, **given)


def attempt(run: Run, commit: str | None) -> Result | str:
    """The result, or what went wrong: one failure should not end hours of other runs."""
    try:
        return execute(run, commit)
    except Exception:
        return f"Failed: {run.key}\n{traceback.format_exc()}"


def execute_all(pending: list[Run], options: argparse.Namespace) -> Iterator[Result | str]:
    commit = _commit()
    if options.ray:
        from benchmarks.cluster import ray_backend

        backend, cores = ray_backend(options.ray, options.threads)
    else:
        backend, cores = joblib.parallel_config("loky", inner_max_num_threads=options.threads), joblib.cpu_count()
    jobs = options.jobs or max(1, cores // options.threads)
    # pre_dispatch is what limits the runs. With n_jobs=1 joblib would use this process and not limit BLAS's threads.
    with backend:
        pool = joblib.Parallel(max(jobs, 2), return_as="generator_unordered", batch_size=1, pre_dispatch=jobs)
        yield from pool(joblib.delayed(attempt)(run, commit) for run in pending)


def _commit() -> str | None:
    """The commit, marked if the code has changed since. None outside a git checkout."""

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        changed = git("status", "--porcelain", "--", "sb3_fail", "benchmarks", ":!benchmarks/results")
        return git("rev-parse", "--short", "HEAD") + ("-dirty" if changed else "")
    except OSError, subprocess.CalledProcessError:
        return None


def summary(result: Result) -> str:
    run, final, reached = result.run, result.final, result.reached
    when = "not reached" if reached is None else f"reached at {reached['steps']:,} steps, {reached['seconds']:.1f} s"
    return (
        f"{run.task} {run.method} {run.options or ''} seed {run.seed}: score {final['score']:.2f} "
        f"after {final['steps']:,} steps, {final['seconds']:.1f} s; {runs.TARGET_SCORE} {when}"
    )


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)
    folder = options.results or OWN_FOLDERS.get(options.grid, runs.RESULTS)
    done, planned = {result.run.key for result in runs.read(folder)}, plan(options)
    pending = [run for run in planned if run.key not in done]
    print(f"{len(pending)} of {len(planned)} runs to do; results in {folder}", flush=True)
    if options.list:
        print(*(run.key for run in pending), sep="\n")
        return 0
    failed = False
    for outcome in execute_all(pending, options):
        if isinstance(outcome, str):
            failed = True
            print(outcome, file=sys.stderr, flush=True)
        else:
            runs.append(folder, outcome)
            print(summary(outcome), flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

"""Carry out one run."""

import os
import platform
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.methods import METHODS
from benchmarks.progress import Progress
from benchmarks.runs import Result, Run
from benchmarks.scoring import Evaluator, Reference
from benchmarks.tasks import episodes_of
from sb3_fail.algorithms.forward import ForwardTraining
from sb3_fail.demonstrations import Demonstrations
from sb3_fail.demonstrations.bundled import bundled
from sb3_fail.demonstrations.recording import installed_versions


def execute(run: Run, commit: str | None) -> Result:
    train, episodes = METHODS[run.method].load(), episodes_of(run.task)
    reference = None if run.file is None else Reference(run.expert_return, run.floor_return)
    _prepare_torch(run.threads)
    with closing(Evaluator(run.task, reference)) as evaluator:
        demos = _demonstrations(run, evaluator)
        progress = Progress(evaluator, episodes.check, run.stop_at_target)
        model = train(run, demos, progress)
        cost = {"steps": int(getattr(model, "num_timesteps", 0))} | progress.stopwatch.read()
        final = cost | evaluator.evaluate(model, episodes.final)
    if isinstance(model, ForwardTraining):
        # At 0 the policy is the guide, and the games have cost no score.
        final["own_share"] = model.stages.own_share
    return Result(run, progress.curve, final, {"commit": commit, "hardware": _hardware(), "versions": _versions()})


def _prepare_torch(threads: int) -> None:
    torch.set_num_threads(threads)
    # A process's first optimiser imports much of torch, which would be charged to whichever run came first.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()


def _demonstrations(run: Run, evaluator: Evaluator) -> Demonstrations:
    demos = bundled(evaluator.envs.get_attr("spec", 0)[0]) if run.file is None else Demonstrations.load(run.file)
    if len(demos) < run.n_demonstrations:
        raise ValueError(f"{run.n_demonstrations} demonstrations were asked for, but there are only {len(demos)}.")
    return demos[: run.n_demonstrations]


def _hardware() -> dict:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    info = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
    # Virtual machines give one name to several generations of processor.
    cpu = "{model name} (family {cpu family}, model {model})".format(**info) if "cpu family" in info else None
    return {"cpu": cpu or platform.machine(), "cores": os.cpu_count(), "system": platform.system()}


def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **dict(installed_versions("torch", "imitation"))}

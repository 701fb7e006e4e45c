"""``sb3-fail train``."""

import re
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from gymnasium import spaces

import sb3_fail
from sb3_fail.cli import INTERRUPTED, inputs
from sb3_fail.cli.evaluate import summarise
from sb3_fail.cli.experts import load_expert
from sb3_fail.cli.runs import Run
from sb3_fail.cli.watching import Watcher
from sb3_fail.common.task import choose_horizon
from sb3_fail.demonstrations import Demonstrations

# Up to this horizon FAIL's quadratic cost is small, and its policies, one per step, can follow a timetable.
SHORT_HORIZON = 30
# Options of the command that are keywords of the algorithm, as those in --options are.
KEYWORDS = "horizon", "seed", "dt", "check_resets", "device"
# The settings that a resumed run may be given anew. The rest either stay, or go to ``load``.
RENEWABLE = "n_envs", "steps", "expert", "vec_normalize"


def run(args: Namespace) -> int:
    folder = Run(args.out or Path("runs") / re.sub(r"[^\w.-]", "_", args.env))
    if args.resume:
        with folder.held():
            return _train(folder, *_resume(folder, args), args)
    _refuse_if_taken(folder, args.overwrite)
    settings, model = _begin(args)
    with folder.held():
        # Setting up takes a while, in which another run may have come and gone.
        _refuse_if_taken(folder, args.overwrite)
        return _train(folder, settings, model, args)


def _refuse_if_taken(folder: Run, overwrite: bool) -> None:
    if folder.is_taken and not overwrite:
        raise ValueError(f"{folder.folder} already holds a run. Pass --resume, --overwrite or another --out.")


def _train(folder: Run, settings: dict[str, Any], model: Any, args: Namespace) -> int:
    try:
        _add_experience(model, settings, args)
    except TypeError as error:
        raise ValueError(f"{args.experience}: {error}") from error
    print(f"Training {type(model).__name__} on {settings['env']}, with a horizon of {model.horizon}.")
    watcher = Watcher(folder, settings, args.checkpoint_seconds, folder.is_taken and not args.resume, args.quiet)
    started = time.monotonic()
    watcher.learn(model, settings["steps"] and max(settings["steps"] - model.num_timesteps, 0), args.resume)
    if watcher.has_saved:
        print(f"Saved {folder.checkpoint} after {model.num_timesteps:,} steps ({time.monotonic() - started:.0f} s).")
    elif not watcher.interrupted:
        raise ValueError(f"The new run ended before it had trained, so the one in {folder.folder} is kept.")
    if watcher.interrupted:
        advice = f"To go on, run the same command with --resume{' in place of --overwrite' * args.overwrite}."
        print("Interrupted.", advice if watcher.has_saved else "The older run is kept.")
        return INTERRUPTED
    env = inputs.make_env(settings["env"], settings["env_kwargs"], horizon=model.horizon)
    return summarise(model, env, None, args, folder.plot)


def _begin(args: Namespace) -> tuple[dict[str, Any], Any]:
    demos, options = inputs.read_demonstrations(args.demonstrations, args), {"seed": 0} | _keywords(args)
    settings = {"env": args.env, "env_kwargs": inputs.rendering(args.env_kwargs, inputs.is_video(demos))}
    settings |= dict.fromkeys(RENEWABLE) | {"n_envs": 1} | _renewed(args)
    settings |= {"options": options, "demonstrations": demos and _identity(demos), "experience": []}
    env = inputs.make_env(args.env, settings["env_kwargs"], settings["n_envs"])
    name = args.algorithm or _suitable(
        choose_horizon(options.get("horizon"), env, demos, options.get("dt")), demos, args
    )
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    expert = _expert(name, settings, args.allow_pickle)
    try:
        return settings, getattr(sb3_fail, name)(policy, env, demos, **options, **expert)
    except TypeError as error:
        raise ValueError(f"--options do not suit {name}: {error}") from error
    except AssertionError as error:  # As SB3 refuses an environment's spaces.
        raise ValueError(f"{name} cannot train on {args.env}: {error}") from error


def _resume(folder: Run, args: Namespace) -> tuple[dict[str, Any], Any]:
    """Whatever is as it was changes nothing. What differs takes effect, or is refused if the run cannot follow it."""
    settings, file = folder.settings() | _renewed(args), inputs.open_checkpoint(folder.folder)
    options = _keywords(args)
    fixed = {"ENV": (settings["env"], args.env), "--algorithm": (file.algorithm, args.algorithm)}
    fixed |= {"--horizon": (file.plain_attributes()["horizon"], options.get("horizon"))}
    public = {name: value for name, value in args.env_kwargs.items() if name not in settings["secrets"]}
    fixed |= {"--env-kwargs": (settings["env_kwargs"], settings["env_kwargs"] | public)}
    for name, (own, given) in fixed.items():
        if given is not None and given != own:
            raise ValueError(f"The run in {folder.folder} has {name} {own}, not {given}. Resuming cannot change that.")
    changes = {name: value for name, value in options.items() if (name, value) not in settings["options"].items()}
    settings |= {"options": settings["options"] | options, "env_kwargs": folder.env_kwargs(args.env_kwargs)}
    demos = inputs.read_demonstrations(args.demonstrations, args)
    if demos is not None and (_identity(demos) != settings["demonstrations"] or not file.has_demonstrations):
        print(f"Going on with the demonstrations in {args.demonstrations}.")
        settings["demonstrations"], changes["demonstrations"] = _identity(demos), demos
    changes |= {"device": options.get("device", "cpu")} | _expert(file.algorithm, settings, args.allow_pickle)
    env = inputs.make_env(settings["env"], settings["env_kwargs"], settings["n_envs"])
    try:
        return settings, inputs.load_model(folder.folder, args.allow_pickle, env=env, **changes)
    except TypeError as error:
        raise ValueError(f"--options do not suit the run: {error}") from error


def _keywords(args: Namespace) -> dict[str, Any]:
    named = {name: value for name in KEYWORDS if (value := getattr(args, name)) is not None}
    if twice := [name for name, value in named.items() if args.options.get(name, value) != value]:
        raise ValueError(f"{twice[0]} is given twice: by its own option, and in --options.")
    return named | args.options


def _renewed(args: Namespace) -> dict[str, Any]:
    return {name: value for name in RENEWABLE if (value := getattr(args, name)) is not None}


def _identity(demos: Demonstrations) -> str:
    """Tells the run's own demonstrations, given again, from new ones."""
    return f"{demos}, checksum {demos.checksum():08x}"


def _add_experience(model: Any, settings: dict[str, Any], args: Namespace) -> None:
    """A log that the run already has is passed over, so that the command that began it can be repeated."""
    if args.experience is not None and args.experience not in settings["experience"]:
        print(f"Learning from the logged steps in {args.experience}.")
        model.add_experience(args.experience, allow_pickle=args.allow_pickle)
        settings["experience"] = [*settings["experience"], args.experience]


def _suitable(horizon: int | None, demos: Demonstrations | None, args: Namespace) -> str:
    if args.expert is not None:
        return "IFAIL"
    whole_states = demos is None or not (demos.clips or demos.video)
    is_short = horizon is not None and horizon <= SHORT_HORIZON
    return "FAIL" if whole_states and is_short and args.experience is None else "LookaheadFAIL"


def _expert(algorithm: str, settings: dict[str, Any], allow_pickle: bool) -> dict[str, Any]:
    if (algorithm == "IFAIL") != (settings["expert"] is not None):
        raise ValueError("IFAIL needs --expert, and no other algorithm takes one. `sb3-fail record` records an expert.")
    if settings["expert"] is not None:
        return {"expert": load_expert(settings["expert"], settings["vec_normalize"], allow_pickle)}
    if settings["vec_normalize"] is not None:
        raise ValueError("--vec-normalize is for an --expert. Training itself uses raw observations.")
    return {}

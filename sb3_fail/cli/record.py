"""``sb3-fail record``."""

from argparse import Namespace

from sb3_fail.cli import inputs
from sb3_fail.cli.experts import load_expert
from sb3_fail.demonstrations import Demonstrations


def run(args: Namespace) -> None:
    inputs.refuse_to_replace(args.out, args.overwrite)
    expert = load_expert(args.expert, args.vec_normalize, args.allow_pickle)
    limit = {} if args.horizon is None else {"max_episode_steps": args.horizon}
    env = inputs.make_env(args.env, args.env_kwargs | limit)
    demos = Demonstrations.record(expert, env, args.episodes, args.seed or 0)
    demos.save(args.out)
    print(f"Saved {demos} to {args.out}. Mean return: {demos.metadata['expert_return']:.2f}")

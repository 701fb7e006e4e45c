"""``sb3-fail record``."""

from argparse import Namespace

from sb3_fail.cli import inputs
from sb3_fail.demonstrations import Demonstrations


def run(args: Namespace) -> None:
    inputs.refuse_to_replace(args.out, args.overwrite)
    expert, env = inputs.load_expert(args.expert, args.vec_normalize), inputs.make_env(args.env, args.env_kwargs)
    demos = Demonstrations.record(expert, env, args.episodes, args.seed)
    demos.save(args.out)
    print(f"Saved {demos} to {args.out}. Mean return: {demos.metadata['expert_return']:.2f}")

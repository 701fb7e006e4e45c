"""``sb3-fail export``."""

from argparse import Namespace

from sb3_fail.cli import inputs
from sb3_fail.export import to_onnx


def run(args: Namespace) -> None:
    if args.out.suffix.lower() != ".onnx":
        raise ValueError(f"The policy is written as ONNX, so end --out in .onnx, unlike {args.out}.")
    inputs.refuse_to_replace(args.out, args.overwrite)
    to_onnx(inputs.load_model(args.run, args.allow_pickle), args.out)
    print(f"Saved {args.out}. It takes a batch of raw observations, and gives the greedy actions.")

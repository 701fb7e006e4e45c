"""One ONNX file from raw observation to greedy action."""

import logging
import os
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_fail.experience.batches import parts
from sb3_fail.export.source import raw_policy
from sb3_fail.files import atomic_write
from sb3_fail.policies import SharedPolicy, StepwisePolicy

if TYPE_CHECKING:
    from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto

# The oldest that PyTorch's exporter writes directly, so that old runtimes can read the file.
OPSET = 18
OBSERVATION, CLOCK, ACTION, BATCH = "observation", "clock", "action", "batch"
# Keeps the exporter's names apart from the keys of a Dict.
INNER = "sb3_fail/"
# The exporter takes a batch of one for a fixed size.
EXAMPLE_ROWS = 2


class _Greedy(th.nn.Module):
    """A policy as a function of a list of tensors: the observation's parts, then any clock."""

    def __init__(self, policy: SharedPolicy) -> None:
        super().__init__()
        self.policy, self.keys = policy, list(parts(policy.observation_space))

    def forward(self, inputs: list[th.Tensor]) -> th.Tensor:
        by_key = dict(zip(self.keys, inputs, strict=False))
        clock = inputs[-1] if len(inputs) > len(self.keys) else None
        return self.policy(by_key.get(None, by_key), deterministic=True, clock=clock)


def to_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model or policy as one file that ONNX Runtime can run without PyTorch or this package.

    Its input is "observation", or one for each key of a Dict: a batch of any size, in the space's dtype, and raw even
    if the model was trained under ``VecNormalize``. Its output is "action", which is ``predict``'s greedy one.
    Per-step policies also have the optional input "clock": the steps already taken in each episode, as int64.
    """
    policy = raw_policy(model)
    if not (find_spec("onnx") and find_spec("onnxscript")):
        raise ImportError("Exporting needs ONNX: pip install 'sb3_fail[onnx]'.")
    exported = _export(policy)
    _name_the_interface(exported.graph, policy)
    with atomic_write(path) as file:
        file.write(exported.SerializeToString())


def _export(policy: SharedPolicy) -> ModelProto:
    spaces = parts(policy.observation_space).values()
    inputs = [th.as_tensor(np.array([space.sample() for _ in range(EXAMPLE_ROWS)], space.dtype)) for space in spaces]
    if isinstance(policy, StepwisePolicy):
        inputs.append(th.zeros(EXAMPLE_ROWS, dtype=th.int64))
    batch = th.export.Dim(BATCH)
    # It would warn of each of torchvision's operators, which no policy here needs.
    logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about the exporter's own insides.
        program = th.onnx.export(
            _Greedy(policy).eval().requires_grad_(False),
            (inputs,),
            dynamo=True,
            dynamic_shapes=([{0: batch} for _ in inputs],),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    exported = program.model_proto
    # These hold stack traces, with the paths of the machine that exported.
    for item in exported.graph, *exported.graph.node, *exported.graph.initializer:
        del item.metadata_props[:]
    del exported.graph.value_info[:]
    return exported


def _name_the_interface(graph: GraphProto, policy: SharedPolicy) -> None:
    """Give the graph its documented inputs and output, joined by a few nodes to those that the exporter made."""
    from onnx import compose, helper

    compose.add_prefix_graph(graph, INNER, inplace=True)
    inner, spaces = [value.name for value in graph.input], parts(policy.observation_space)
    names = [
        OBSERVATION if key is None else f"{OBSERVATION}.{key}" if key in (ACTION, CLOCK) else key for key in spaces
    ]
    nodes = list(graph.node)
    for field in graph.input, graph.node:
        del field[:]
    for name, target, space in zip(names, inner, spaces.values(), strict=False):
        _add_observation(graph, name, target, space)
    if isinstance(policy, StepwisePolicy):
        _add_clock(graph, inner[-1], names[0])
    graph.node.extend([*nodes, helper.make_node("Identity", [graph.output.pop().name], [ACTION])])
    graph.output.append(_describe(ACTION, policy.action_space.dtype, [BATCH, *policy.action_space.shape]))  # type: ignore[misc]


def _add_observation(graph: GraphProto, name: str, target: str, space: Any) -> None:
    from onnx import helper

    if is_image_space(space) and is_image_space_channels_first(space):
        graph.input.append(_describe(name, space.dtype, [BATCH, None, None, None]))
        graph.node.extend(_channels_to_the_front(name, target, space))
    else:
        graph.input.append(_describe(name, space.dtype, [BATCH, *space.shape]))
        graph.node.append(helper.make_node("Identity", [name], [target]))


def _channels_to_the_front(name: str, target: str, space: Any) -> list[NodeProto]:
    """SB3 moves an environment's channels there unseen, so like ``predict``, the file takes them first or last."""
    from onnx import helper

    def branch(operator: str, **options: Any) -> GraphProto:
        result = f"{target}/{operator}"
        node = helper.make_node(operator, [name], [result], **options)
        return helper.make_graph([node], operator, [], [_describe(result, space.dtype, [None] * 4)])

    size, channels, first = (f"{target}/{word}" for word in ("size", "channels", "first"))
    branches = {"then_branch": branch("Identity"), "else_branch": branch("Transpose", perm=[0, 3, 1, 2])}
    return [
        helper.make_node("Shape", [name], [size], start=1, end=2),
        helper.make_node("Constant", [], [channels], value_ints=[space.shape[0]]),
        helper.make_node("Equal", [size, channels], [first]),
        helper.make_node("If", [first], [target], **branches),  # type: ignore[arg-type]
    ]


def _add_clock(graph: GraphProto, target: str, observation: str) -> None:
    """ONNX makes an input optional by giving it a default, and a negative clock is no clock."""
    from onnx import helper, numpy_helper

    n_rows = f"{target}/n_rows"
    graph.input.append(_describe(CLOCK, np.int64, [None]))
    graph.initializer.append(numpy_helper.from_array(np.array([-1], np.int64), CLOCK))
    graph.node.append(helper.make_node("Shape", [observation], [n_rows], end=1))
    graph.node.append(helper.make_node("Expand", [CLOCK, n_rows], [target]))


def _describe(name: str, dtype: Any, shape: list[Any]) -> ValueInfoProto:
    from onnx import helper

    sizes = [int(size) if isinstance(size, np.integer) else size for size in shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), sizes)

"""A model's attributes as JSON, which is read back without running anyone's code.

A value that JSON lacks becomes ``{":kind:": ..., "value": ...}``. What is neither data nor of a known class is the
user's own code: it is pickled, and unpickled only on request.
"""

import base64
import dataclasses
import io
import pickle
from collections import deque
from collections.abc import Callable
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any

import cloudpickle
import numpy as np
import torch as th

KIND = ":kind:"
# Networks that a checkpoint may name as classes, besides our own.
NETWORK_MODULES = "torch.nn.modules.activation", "torch.nn.modules.linear", "stable_baselines3.common.torch_layers"
# Other libraries' classes whose instances are nothing but their attributes.
RECORDS = {
    "gymnasium.spaces.box.Box",
    "gymnasium.spaces.dict.Dict",
    "gymnasium.spaces.discrete.Discrete",
    "gymnasium.spaces.multi_binary.MultiBinary",
    "gymnasium.spaces.multi_discrete.MultiDiscrete",
    "gymnasium.spaces.tuple.Tuple",
    "stable_baselines3.common.running_mean_std.RunningMeanStd",
    "stable_baselines3.common.utils.ConstantSchedule",
    "stable_baselines3.common.utils.FloatSchedule",
    "stable_baselines3.common.utils.LinearSchedule",
}
BIT_GENERATORS = {name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")}


@dataclasses.dataclass(frozen=True)
class Withheld:
    """Stands for a piece of the user's own code that was not unpickled."""

    description: str


def full_name(cls: Any) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def known_network(name: str) -> type | None:
    """The policy, activation or extractor class of this name, if it is ours, PyTorch's or SB3's."""
    cls = _find(name) if _is_ours(name) or name.rpartition(".")[0] in NETWORK_MODULES else None
    return cls if cls is not None and issubclass(cls, th.nn.Module) else None


def known_record(name: str) -> type | None:
    """The class of this name, if it is among ``RECORDS`` or is one of our dataclasses or named tuples."""
    cls = _find(name) if _is_ours(name) or name in RECORDS else None
    return cls if name in RECORDS or dataclasses.is_dataclass(cls) or hasattr(cls, "_fields") else None


def _is_ours(name: str) -> bool:
    return name.startswith("sb3_fail.") and "__" not in name


def _find(name: str) -> type | None:
    module, _, attribute = name.rpartition(".")
    try:
        cls = getattr(import_module(module), attribute)
    except ImportError, AttributeError:
        return None
    # Not a class that the module has merely imported.
    return cls if isinstance(cls, type) and full_name(cls) == name else None


def build_record(cls: Any, state: dict[str, Any]) -> Any:
    """Our own classes go through their constructors, which check the values."""
    if hasattr(cls, "_fields"):
        return cls(**state)
    if dataclasses.is_dataclass(cls):
        derived = {field.name for field in dataclasses.fields(cls) if not field.init}
        record = cls(**{name: value for name, value in state.items() if name not in derived})  # type: ignore[operator]
        vars(record).update({name: state[name] for name in derived & state.keys()})
        return record
    record = cls.__new__(cls)
    getattr(record, "__setstate__", vars(record).update)(state)
    return record


def build_generator(state: dict[str, Any]) -> np.random.Generator:
    bits = BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return np.random.Generator(bits)


def encode(value: Any) -> Any:
    """What ``json.dumps`` can write, and ``Decoder`` turns back into the value."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is list:
        return [encode(item) for item in value]
    if type(value) is dict and all(type(key) is str and key != KIND for key in value):
        return {key: encode(item) for key, item in value.items()}
    kind, content = _as_container(value) or _as_numbers(value) or _as_known(value) or _as_pickle(value)
    return {KIND: kind, "value": encode(content)}


def _as_container(value: Any) -> tuple[str, Any] | None:
    if type(value) in (tuple, set, frozenset):
        return type(value).__name__, list(value)
    if type(value) in (range, slice):
        return type(value).__name__, [value.start, value.stop, value.step]
    if isinstance(value, dict) and type(value).__name__ in ("dict", "OrderedDict"):
        return "dict", [list(pair) for pair in value.items()]
    if type(value) is deque:
        return "deque", [list(value), value.maxlen]
    return ("path", str(value)) if isinstance(value, PurePath) else None


def _as_numbers(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        np.save(file := io.BytesIO(), value)
        return "array" if isinstance(value, np.ndarray) else "scalar", base64.b64encode(file.getvalue()).decode()
    if type(value) is th.Tensor:
        return "tensor", value.detach().cpu().numpy()
    if isinstance(value, np.dtype):
        return "dtype", value.str
    return ("generator", value.bit_generator.state) if isinstance(value, np.random.Generator) else None


def _as_known(value: Any) -> tuple[str, Any] | None:
    if isinstance(value, type):
        return ("class", full_name(value)) if known_network(full_name(value)) is value else None
    if known_record(name := full_name(type(value))) is not type(value):
        return None
    if dataclasses.is_dataclass(value):
        return "record", [name, {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}]
    fields = getattr(value, "_fields", None) or vars(value)
    return "record", [name, {field: getattr(value, field) for field in fields}]


def _as_pickle(value: Any) -> tuple[str, Any]:
    description = full_name(value if hasattr(value, "__qualname__") and hasattr(value, "__module__") else type(value))
    return "pickle", [description, base64.b64encode(cloudpickle.dumps(value)).decode()]


def _read_array(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


def _require(cls: type | None, name: str) -> type:
    if cls is None:
        raise ValueError(f"{name} is not a class that sb3_fail knows on this stack")
    return cls


BUILDERS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "dict": dict,
    "range": lambda bounds: range(*bounds),
    "slice": lambda bounds: slice(*bounds),
    "deque": lambda content: deque(*content),
    "path": Path,
    "array": _read_array,
    "scalar": lambda text: _read_array(text)[()],
    "tensor": th.as_tensor,
    "dtype": np.dtype,
    "generator": build_generator,
    "class": lambda name: _require(known_network(name), name),
    "record": lambda content: build_record(_require(known_record(content[0]), content[0]), content[1]),
}


class Decoder:
    """Reads what ``encode`` wrote, and lists in ``withheld`` the code that it left out."""

    def __init__(self, allow_pickle: bool, same_python: bool = True) -> None:
        self.allow_pickle, self.same_python = allow_pickle, same_python
        self.withheld: list[str] = []

    def decode(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self.decode(part) for part in item]
        if not isinstance(item, dict):
            return item
        if KIND not in item:
            return {key: self.decode(part) for key, part in item.items()}
        if item[KIND] != "pickle":
            return BUILDERS[item[KIND]](self.decode(item["value"]))
        description, text = item["value"]
        return self.unpickle(base64.b64decode(text)) if self.allow_pickle else self.withhold(description)

    def unpickle(self, content: bytes) -> Any:
        """cloudpickle stores what cannot be imported as bytecode, which would crash another version of Python."""
        if not self.same_python and b"CodeType" in content:
            raise ValueError("its code was compiled by another version of Python")
        return pickle.loads(content)

    def withhold(self, description: str) -> Withheld:
        self.withheld.append(description)
        return Withheld(description)

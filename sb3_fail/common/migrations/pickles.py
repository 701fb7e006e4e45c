"""The attributes of formats 1 and 2, which SB3 pickled, read without running what the pickles name."""

import base64
import io
import pickle
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sb3_fail import policies
from sb3_fail.common.serialisation import Decoder, build_generator, build_record, full_name, known_network, known_record

PICKLED = ":serialized:"
# These were defined in a module that is now a package, which exports them.
MOVED = {f"sb3_fail.policies.{name}": name for name in ("SharedPolicy", "StepwisePolicy", "Normalisation")}


class _Call:
    """What a pickle asked for: a call of ``name``, then a state to set and items to add. Nothing is done."""

    name: str
    arguments: tuple[Any, ...]
    state: Any
    items: list[Any]

    def __new__(cls, *arguments: Any, **_: Any) -> _Call:
        call = super().__new__(cls)
        call.arguments, call.state, call.items = arguments, None, []
        return call

    def __call__(self, *arguments: Any) -> _Call:
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items.append((key, value))

    def extend(self, items: list[Any]) -> None:
        self.items.extend(items)


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing: each name becomes a class that only takes notes."""

    def find_class(self, module: str, name: str) -> type[_Call]:
        path = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        return type("Call", (_Call,), {"name": full_name(getattr(policies, MOVED[path])) if path in MOVED else path})


def _array(content: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(content, dtype).reshape(shape, order=order).copy()


# Each builds a value from a call's arguments, state and items, which have been built already.
BUILDERS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "collections.deque": lambda arguments, _, items: deque(items, *arguments[1:]),
    "collections.OrderedDict": lambda _, __, items: dict(items),
    "pathlib.PosixPath": lambda parts, *_: Path(*parts),
    "pathlib.WindowsPath": lambda parts, *_: Path(*parts),
    "numpy.dtype": lambda arguments, state, _: np.dtype(state[1] + arguments[0]),
    "numpy._core.numeric._frombuffer": lambda arguments, *_: _array(*arguments),
    "numpy._core.multiarray.scalar": lambda arguments, *_: _array(arguments[1], arguments[0], (), "C")[()],
}


class PickleDecoder(Decoder):
    """Builds the values that a default model held. Anything else in a pickle is the user's own code."""

    def decode(self, item: Any) -> Any:
        if not (isinstance(item, dict) and PICKLED in item):
            return item
        content = base64.b64decode(item[PICKLED])
        value = self._build(_InertUnpickler(io.BytesIO(content)).load())
        if self.withheld and self.allow_pickle:
            self.withheld.clear()
            return self.unpickle(content)
        return value

    def _build(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(self._build(item) for item in value)
        if isinstance(value, dict):
            return {self._build(key): self._build(item) for key, item in value.items()}
        if isinstance(value, type) and issubclass(value, _Call):
            return known_network(value.name) or self.withhold(value.name)
        return self._build_call(value) if isinstance(value, _Call) else value

    def _build_call(self, call: _Call) -> Any:
        if call.name == "numpy.random._pickle.__generator_ctor":
            # NumPy 1 kept the state with the generator, and NumPy 2 keeps it with the bit generator.
            return build_generator(self._build(call.state or call.arguments[0].state[0]))
        if call.name == "numpy._core.multiarray._reconstruct":
            _, shape, dtype, fortran, content = self._build(call.state)
            return _array(content, dtype, shape, "F" if fortran else "C")
        if call.name in BUILDERS:
            return BUILDERS[call.name](*self._build((call.arguments, call.state, call.items)))
        if (cls := known_record(call.name)) is not None:
            return cls(*self._build(call.arguments)) if call.arguments else build_record(cls, self._build(call.state))
        return self.withhold("a function or class of its own" if call.name.startswith("cloudpickle.") else call.name)

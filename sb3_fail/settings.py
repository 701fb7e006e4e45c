"""Checking the values of settings, and the base of the frozen dataclasses that hold them."""

import math
from collections.abc import Callable
from dataclasses import field, fields
from functools import partial
from numbers import Integral, Real
from typing import Any


def check_count(name: str, value: Any, smallest: int = 1) -> int:
    """Accept whole numbers, 1e5 included."""
    whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not whole or value < smallest:
        raise ValueError(f"{name} must be a whole number of at least {smallest}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, largest: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= largest or value == math.inf:
        limits = "of at least 0" if largest == math.inf else f"from 0 to {largest:g}"
        raise ValueError(f"{name} must be a number {limits}, not {value!r}.")
    return float(value)


def check_choice(name: str, value: Any, choices: Any) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def _checked(default: Any, check: Callable[[str, Any], Any]) -> Any:
    return field(default=default, metadata={"check": check})


def count(default: int | None, smallest: int = 1) -> Any:
    """A field that holds a whole number, or None if that is its default."""
    return _checked(default, partial(check_count, smallest=smallest))


def number(default: float) -> Any:
    """A field that holds a number of at least 0."""
    return _checked(default, check_number)


def share(default: float) -> Any:
    """A field that holds a number from 0 to 1."""
    return _checked(default, partial(check_number, largest=1))


class Checked:
    """A frozen dataclass whose fields are checked, and made plain Python numbers, on construction."""

    def __post_init__(self) -> None:
        for each in fields(self):  # type: ignore[arg-type]
            check, value = each.metadata.get("check"), getattr(self, each.name)
            if check and value is not each.default:
                object.__setattr__(self, each.name, check(each.name, value))

    @classmethod
    def take(cls, keywords: dict[str, Any]) -> dict[str, Any]:
        """Remove the keywords that name fields, and return them."""
        return {each.name: keywords.pop(each.name) for each in fields(cls) if each.name in keywords}  # type: ignore[arg-type]

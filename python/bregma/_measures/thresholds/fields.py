"""The checks of a threshold's fields, each of which returns a plain Python value."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def number(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"expected a number for {name}, got {value!r}")
    if math.isnan(value):
        raise ValueError(f"expected a number for {name}, got NaN")
    return float(value)


def share(value: Any, name: str) -> float:
    if not 0 < number(value, name) <= 1:
        raise ValueError(f"expected {name} above 0 and at most 1, got {value}: for 90%, write 0.9")
    return float(str(value) if isinstance(value, np.floating) else value)  # float32(0.9) means 0.9


def risk(value: Any, name: str) -> float:
    if not 0 < number(value, name) < 1:
        raise ValueError(f"expected {name} above 0 and below 1, got {value}: for 3%, write 0.03")
    return share(value, name)


def positive(value: Any, name: str) -> float:
    if not 0 < number(value, name) < math.inf:
        raise ValueError(f"expected a finite {name} above 0, got {value}")
    return float(value)


def count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"expected a whole number of {name}, got {value!r}")
    if int(value) < 1:
        raise ValueError(f"expected a positive number of {name}, got {value}")
    return int(value)


def weights(value: Iterable[Any], name: str) -> tuple[float, ...]:
    given = tuple(number(weight, "weight") for weight in value)
    if not math.isclose(sum(given), 1) or min(given) < 0:
        raise ValueError(f"expected non-negative {name} that sum to 1, got {given}")
    return given


def names(value: Any, name: str) -> tuple[str, ...]:
    if not (isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value)):
        raise TypeError(f"expected a list of text for {name}, got {value!r}")
    return tuple(value)


def cut_offs(value: Any, name: str) -> float | dict[Any, float]:
    """One number, or one for each group in the order of the groups."""
    if not isinstance(value, Mapping):
        return number(value, name)
    cuts = {k.item() if isinstance(k, np.generic) else k: number(v, name) for k, v in value.items()}
    finite = all(isinstance(group, int | float) and math.isfinite(group) for group in cuts)
    if not (cuts and (finite or all(isinstance(group, str) for group in cuts))):
        raise ValueError(f"expected groups that are all text or all finite numbers in {name}")
    return dict(sorted(cuts.items()))


def check_choice(value: Any, name: str, *choices: str | None) -> None:
    if not (isinstance(value, str | None) and value in choices):
        listed = " or ".join(f'"{choice}"' for choice in choices if choice)
        raise ValueError(f"expected {name}={listed}, got {value!r}")

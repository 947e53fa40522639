"""How scores were made. A threshold holds only for scores that were made in the same way."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bregma._measures.uncertainty import Reduction, Uncertainty
from bregma._support.options import option

_RECORDED = ("members", "classes", "weights", "temperature", "reduced")
_SAME = 1e-6  # weights that were once float32 are still the same weights


def record(
    members: int | None,
    classes: int | None,
    shares: Iterable[float] | None,
    temperature: float = 1.0,
    reduced: Reduction | None = None,
) -> dict[str, Any]:
    """Those fields of a threshold. Without `shares`, the members have equal weights."""
    if shares is None and members:
        shares = [1 / members] * members
    weights = None if shares is None else tuple(filter(None, shares))
    values = members, classes, weights, temperature, reduced or "none"
    return dict(zip(_RECORDED, values, strict=True))


def record_of(result: Uncertainty) -> dict[str, Any]:
    return record(*(getattr(result, name) for name in _RECORDED))


def check_alike(
    fitted: Mapping[str, Any], given: Mapping[str, Any], name: str = "the threshold was fitted on"
) -> None:
    """Raise if two records differ in anything that both know. `name` introduces the first."""
    for field in _RECORDED:
        ours, theirs = fitted.get(field), given.get(field)
        if ours is None or theirs is None or ours == theirs:
            continue
        close = field in ("weights", "temperature") and np.shape(ours) == np.shape(theirs)
        if not (close and np.allclose(ours, theirs, rtol=_SAME, atol=0)):
            raise ValueError(
                f"{name} {_in_words(field, ours)} and the input has {_in_words(field, theirs)}, "
                f"whose scores are on another scale: {_cure(field, ours)}"
            )


def per_example_option() -> str:
    """It is a method in one place and a keyword in another, so only its name is given."""
    return option("per_example").rstrip("=")


def _in_words(field: str, value: Any) -> str:
    if field == "weights":
        return "equal weights" if len(set(value)) == 1 else f"the weights {_listed(value)}"
    if field == "reduced":
        return "a score for each instance" if value == "none" else f"the {value} of each example"
    return f"a temperature of {value:g}" if field == "temperature" else f"{value:,} {field}"


def _cure(field: str, value: Any) -> str:
    again = "calibrate again on scores like these"
    if field == "weights":
        equal = len(set(value)) == 1
        return f"{'leave out' if equal else 'pass those as'} {option('weights')}, or {again}"
    if field == "reduced":
        how = "leave out" if value == "none" else f"take the {value} with"
        return f"{how} {per_example_option()}, or {again}"
    return again


def _listed(weights: tuple[float, ...]) -> str:
    return ",".join(f"{weight:.8g}" for weight in weights)

"""How scores were made. A threshold holds only for scores that were made in the same way."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bregma._boundary.names import clash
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
    weights = None if shares is None else tuple(shares)
    values = members, classes, weights, temperature, reduced or "none"
    return dict(zip(_RECORDED, values, strict=True))


def record_of(result: Uncertainty) -> dict[str, Any]:
    return record(*(getattr(result, name) for name in _RECORDED))


def check_alike(
    fitted: Mapping[str, Any],
    given: Mapping[str, Any],
    name: str = "the threshold was fitted on",
    stored_classes: int = 0,
) -> None:
    """Raise if two records differ in anything that both know. `name` introduces the first.

    Files have `stored_classes`, of which an option can take the first so many.
    """
    ours, theirs = fitted.get("class_names"), given.get("class_names")
    if ours and theirs and len(ours) == len(theirs) and clash(ours, theirs):
        old, new = next(pair for pair in zip(ours, theirs, strict=True) if pair[0] != pair[1])
        raise ValueError(
            f"the threshold has a cut-off for each class, and the input has {new!r} where it was "
            f"fitted on {old!r}: take the columns in the order of its class_names"
        )
    if fitted.get("weights") and given.get("weights"):
        weights = _lined_up(fitted["weights"], given["weights"])
        if len(weights) == len(given["weights"]):  # then the weights say which members count
            fitted = {**fitted, "members": None, "weights": weights}
    for field in _RECORDED:
        ours, theirs = fitted.get(field), given.get(field)
        if ours is None or theirs is None or ours == theirs:
            continue
        close = field in ("weights", "temperature") and np.shape(ours) == np.shape(theirs)
        if not (close and np.allclose(ours, theirs, rtol=_SAME, atol=0)):
            raise ValueError(
                f"{name} {_in_words(field, ours)} and the input has {_in_words(field, theirs)}, "
                f"whose scores are on another scale: {_cure(field, ours, stored_classes)}"
            )


def _lined_up(ours: tuple[float, ...], theirs: tuple[float, ...]) -> tuple[float, ...]:
    """Our weights with their zeros, if the two differ in length only by members of weight 0."""
    if len(ours) == len(theirs) or np.count_nonzero(ours) != np.count_nonzero(theirs):
        return ours
    counted = filter(None, ours)
    return tuple(weight and next(counted) for weight in theirs)


def per_example_option() -> str:
    """It is a method in one place and a keyword in another, so only its name is given."""
    return option("per_example").rstrip("=")


def _in_words(field: str, value: Any) -> str:
    if field == "weights":
        return "equal weights" if len(set(value)) == 1 else f"the weights {_listed(value)}"
    if field == "reduced":
        return "a score for each instance" if value == "none" else f"the {value} of each example"
    if field == "temperature":
        return f"a temperature of {value:g}"
    return f"{value:,} {field}" if value > 1 else "one member"


def _cure(field: str, value: Any, stored_classes: int) -> str:
    again = "calibrate again on scores like these"
    if field in ("members", "classes"):
        padded = field == "classes" and value <= stored_classes
        cut = f"pass {option('classes', value)} if any others are padding, " if padded else ""
        return f"check the axes and {option('binary')}, {cut}or {again}"
    if field == "weights":
        equal = len(set(value)) == 1
        return f"{'leave out' if equal else 'pass those as'} {option('weights')}, or {again}"
    if field == "reduced":
        how = "leave out" if value == "none" else f"take the {value} with"
        return f"{how} {per_example_option()}, or {again}"
    return again


def _listed(weights: tuple[float, ...]) -> str:
    return ",".join(f"{weight:.8g}" for weight in weights)

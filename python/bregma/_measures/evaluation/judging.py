"""The columns by which measures are judged, for arrays and for blocks of files alike."""

import dataclasses
from collections.abc import Iterable

from bregma._backends.dispatch import reduce
from bregma._backends.outputs import OUTPUTS, SCORES, measure_names
from bregma._boundary.description import Ensemble
from bregma._boundary.labels import not_ignored
from bregma._boundary.native import Array, side_by_side
from bregma._measures.thresholds import fields
from bregma._support.options import option


@dataclasses.dataclass(frozen=True)
class Judge:
    """Computes measures and, with labels, whether each instance is `right` and is `counted`."""

    measures: tuple[str, ...]
    predictor: int | None = None
    """The member whose top class is judged, in place of the arithmetic pool's."""

    def __call__(self, members: Ensemble) -> dict[str, Array]:
        pooled = members.labels is not None and self.predictor is None
        names = list(dict.fromkeys([*self.measures, *["prediction"] * pooled]))
        found = dict(zip(names, reduce(members, names), strict=True))
        columns = {name: found[name] for name in self.measures}
        if members.labels is None:
            return columns
        if self.predictor is not None:
            [found["prediction"]] = reduce(members.member(self.predictor), ["prediction"])
        top, labels = side_by_side(found["prediction"], members.labels)
        return columns | {"right": top == labels, "counted": not_ignored(members)}


def check_request(judged_by: bool, keep: float) -> None:
    if not judged_by:
        raise ValueError(
            "nothing to judge the measures by: pass "
            f"{option('shifted')}, {option('labels')} or both"
        )
    fields.share(keep, "keep")


def check_predictor(predictor: int | None, members: int) -> None:
    if predictor is not None and predictor not in range(members):
        raise ValueError(f"expected a {option('predictor')} below {members}, got {predictor}")


def score_names(measures: str | Iterable[str] | None, members: int) -> tuple[str, ...]:
    """The measures asked for, or else all that so many members allow, without `prediction`."""
    possible = [name for name in SCORES if members >= OUTPUTS[name].least_members]
    asked = possible if measures is None else measure_names(measures)
    if not (names := tuple(name for name in asked if name in SCORES)):
        raise ValueError(
            f"a prediction is no score: choose {option('measures')} among {', '.join(possible)}"
        )
    return names

"""What `score=` stands for."""

from typing import Any

from bregma._theory.families.base import Family
from bregma._theory.generators.named import Squared
from bregma._theory.generators.spaces import LogitSpace, space_of

from .base import ScoringRule
from .classes import KERNELS, ClassScore
from .crps import Crps
from .parametric import LogLikelihood, SquaredError

_NAMED: dict[str, ScoringRule] = {
    **{name: ClassScore(name) for name in KERNELS},
    "squared": SquaredError("squared", Squared()),
    "crps": Crps(),
}


def resolve(score: Any) -> ScoringRule:
    if isinstance(score, ScoringRule):
        return score
    if isinstance(score, Family):
        of_classes = isinstance(space_of(score), LogitSpace)
        return ClassScore("log", score) if of_classes else LogLikelihood(repr(score), score)
    if isinstance(score, str) and score in _NAMED:
        return _NAMED[score]
    raise (ValueError if isinstance(score, str) else TypeError)(
        f"expected a scoring rule among {', '.join(map(repr, _NAMED))}, a family such as "
        f"bg.families.Normal(), or one of bg.scores; got {score!r}"
    )

"""A scorer that sees abstentions."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.metadata_routing import MetadataRequest

from .calibration import check_known

_ABSTAINED = object()


@dataclasses.dataclass(frozen=True)
class AbstentionScorer:
    """For `scoring=`: 1 for a right answer, 0 for a wrong one, and `1 - cost` for none.

    Plain accuracy takes an answer for every row, so it cannot tune `keep` or `measure`. This scorer
    can. It takes an `AbstainingClassifier`, a pipeline that ends in one, or a search over either.

    Args:
        cost: What an abstention costs, as a share of what a mistake does.

    Examples:
        >>> import bregma as bg
        >>> X, y = [[i / 50 + 3 * (i % 2)] for i in range(100)], [0, 1] * 50
        >>> model = bg.sklearn.AbstainingClassifier(random_state=0).fit(X, y)
        >>> bg.sklearn.AbstentionScorer(cost=0.25)(model, [[0], [2.5]], [0, 0])
        0.875
    """

    cost: float

    def __post_init__(self) -> None:
        if not 0 <= self.cost <= 1:
            raise ValueError(f"expected a cost from 0 to 1, that of a mistake, got {self.cost}")

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        while hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        answers, y = estimator.predict(X, abstain=_ABSTAINED), column_or_1d(y)
        check_consistent_length(answers, y)
        check_known(y, estimator.classes_)
        abstained = np.array([answer is _ABSTAINED for answer in answers])
        earned = np.where(abstained, 1 - self.cost, answers == y)
        return float(np.average(earned, weights=sample_weight))

    def get_metadata_routing(self) -> MetadataRequest:
        """It takes `sample_weight` wherever that is routed."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=True)
        return request

"""From a scikit-learn classifier to one that can say "I don't know"."""

from ._support.extras import require

require("sklearn", "sklearn")

from ._frontends.sklearn.classifier import AbstainingClassifier  # noqa: E402
from ._frontends.sklearn.scorer import AbstentionScorer  # noqa: E402

__all__ = ["AbstainingClassifier", "AbstentionScorer"]

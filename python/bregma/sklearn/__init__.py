"""From a scikit-learn classifier to one that can say "I don't know"."""

from .._extras import require

require("sklearn", "sklearn")

from .classifier import AbstainingClassifier  # noqa: E402

__all__ = ["AbstainingClassifier"]

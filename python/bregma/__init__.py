"""How far to trust an ensemble's predictions. `import bregma as bg`; all results are in nats."""

import importlib
from typing import TYPE_CHECKING, Any

from ._core import __version__
from ._dispatch import bregman_information, kl_divergence
from ._measures.ensembles import Uncertainty, pool, uncertainty
from ._measures.predictions import confidence, cross_entropy, entropy, js_divergence, logsumexp
from ._support.threads import get_threads, instruction_set, set_threads

if TYPE_CHECKING:
    from . import beliefs, families, metrics, scores
    from . import plot as plot
    from . import sklearn as sklearn
    from . import torch as torch
    from ._frontends.files.scoring import score_files
    from ._measures.accumulator.accumulator import Accumulator
    from ._measures.comparison import compare
    from ._measures.thresholds.quantiles import quantile
    from ._measures.thresholds.threshold import Threshold
    from ._theory.approximation.estimates import point_estimate, rank_approximations
    from ._theory.approximation.projection import approximate
    from ._theory.approximation.update import update_belief
    from ._theory.decomposition.curve import ensemble_curve
    from ._theory.decomposition.terms import decompose
    from ._theory.decomposition.total import total_information
    from ._theory.generators.convex import ConvexFunction
    from ._theory.generators.divergence import bregman_divergence
    from ._theory.regions import confidence_region

# Imported on first use, so that `import bregma` costs little more than `import numpy`.
_SUBMODULES = (
    *("approximation", "beliefs", "comparison", "decomposition", "families", "metrics"),
    *("plot", "regions", "scores", "sklearn", "torch"),
)
_HOMES = {
    "Accumulator": "_measures.accumulator.accumulator",
    "ConvexFunction": "_theory.generators.convex",
    "Threshold": "_measures.thresholds.threshold",
    "approximate": "_theory.approximation.projection",
    "bregman_divergence": "_theory.generators.divergence",
    "compare": "_measures.comparison",
    "confidence_region": "_theory.regions",
    "decompose": "_theory.decomposition.terms",
    "ensemble_curve": "_theory.decomposition.curve",
    "point_estimate": "_theory.approximation.estimates",
    "quantile": "_measures.thresholds.quantiles",
    "rank_approximations": "_theory.approximation.estimates",
    "score_files": "_frontends.files.scoring",
    "total_information": "_theory.decomposition.total",
    "update_belief": "_theory.approximation.update",
}

__all__ = [
    "Accumulator",
    "ConvexFunction",
    "Threshold",
    "Uncertainty",
    "__version__",
    "approximate",
    "beliefs",
    "bregman_divergence",
    "bregman_information",
    "compare",
    "confidence",
    "confidence_region",
    "cross_entropy",
    "decompose",
    "ensemble_curve",
    "entropy",
    "families",
    "get_threads",
    "instruction_set",
    "js_divergence",
    "kl_divergence",
    "logsumexp",
    "metrics",
    "point_estimate",
    "pool",
    "quantile",
    "rank_approximations",
    "score_files",
    "scores",
    "set_threads",
    "total_information",
    "uncertainty",
    "update_belief",
]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f".{name}", __name__)
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_SUBMODULES})

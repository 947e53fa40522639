"""How far to trust an ensemble's predictions. `import bregma as bg`; all results are in nats."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from ._core import __version__
from ._dispatch import bregman_information, kl_divergence
from ._measures.ensembles import pool, uncertainty
from ._measures.predictions import confidence, cross_entropy, entropy, js_divergence, logsumexp
from ._measures.uncertainty import Uncertainty
from ._support.threads import get_threads, instruction_set, set_threads

if TYPE_CHECKING:
    from . import beliefs, families, metrics, scores
    from . import plot as plot
    from . import sklearn as sklearn
    from . import torch as torch
    from ._frontends.files.jobs.scoring import score_files as score_files
    from ._measures.accumulator.accumulator import Accumulator as Accumulator
    from ._measures.comparison.comparison import Comparison as Comparison
    from ._measures.comparison.comparison import compare as compare
    from ._measures.comparison.top_k import TopK as TopK
    from ._measures.evaluation.evaluate import evaluate as evaluate
    from ._measures.thresholds.quantiles import quantile as quantile
    from ._measures.thresholds.threshold import Threshold as Threshold
    from ._theory.approximation.estimates import point_estimate as point_estimate
    from ._theory.approximation.estimates import rank_approximations as rank_approximations
    from ._theory.approximation.projection import approximate as approximate
    from ._theory.approximation.update import update_belief as update_belief
    from ._theory.decomposition.curve import ensemble_curve as ensemble_curve
    from ._theory.decomposition.terms import decompose as decompose
    from ._theory.decomposition.total import total_information as total_information
    from ._theory.generators.convex import ConvexFunction as ConvexFunction
    from ._theory.generators.divergence import bregman_divergence as bregman_divergence
    from ._theory.regions import confidence_region as confidence_region

# Imported on first use, so that `import bregma` costs little more than `import numpy`.
_HOMES = {
    "Accumulator": "_measures.accumulator.accumulator",
    "Comparison": "_measures.comparison.comparison",
    "ConvexFunction": "_theory.generators.convex",
    "Threshold": "_measures.thresholds.threshold",
    "TopK": "_measures.comparison.top_k",
    "approximate": "_theory.approximation.projection",
    "bregman_divergence": "_theory.generators.divergence",
    "compare": "_measures.comparison.comparison",
    "confidence_region": "_theory.regions",
    "decompose": "_theory.decomposition.terms",
    "ensemble_curve": "_theory.decomposition.curve",
    "evaluate": "_measures.evaluation.evaluate",
    "point_estimate": "_theory.approximation.estimates",
    "quantile": "_measures.thresholds.quantiles",
    "rank_approximations": "_theory.approximation.estimates",
    "score_files": "_frontends.files.jobs.scoring",
    "total_information": "_theory.decomposition.total",
    "update_belief": "_theory.approximation.update",
}

__all__ = [
    "Uncertainty",
    "__version__",
    "beliefs",
    "bregman_information",
    "confidence",
    "cross_entropy",
    "entropy",
    "families",
    "get_threads",
    "instruction_set",
    "js_divergence",
    "kl_divergence",
    "logsumexp",
    "metrics",
    "pool",
    "scores",
    "set_threads",
    "uncertainty",
]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        globals()[name] = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return globals()[name]
    if name in __dir__():
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    public = (module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")
    return sorted({*__all__, *public})

"""How far to trust an ensemble's predictions. `import bregma as bg`; all results are in nats."""

import importlib
from typing import TYPE_CHECKING, Any

from ._core import __version__
from .ensembles import Uncertainty, bregman_information, pool, uncertainty
from .predictions import (
    confidence,
    cross_entropy,
    entropy,
    js_divergence,
    kl_divergence,
    logsumexp,
)
from .runtime import get_threads, instruction_set, set_threads

if TYPE_CHECKING:
    from . import beliefs, families, metrics, scores
    from . import plot as plot
    from . import sklearn as sklearn
    from . import torch as torch
    from .accumulator import Accumulator
    from .approximation import approximate, point_estimate, rank_approximations, update_belief
    from .comparison import compare
    from .decomposition import decompose, ensemble_curve, total_information
    from .files import score_files
    from .generators import ConvexFunction, bregman_divergence
    from .regions import confidence_region
    from .thresholds import Threshold, quantile

# Imported on first use, so that `import bregma` costs little more than `import numpy`.
_SUBMODULES = ("beliefs", "families", "metrics", "plot", "scores", "sklearn", "torch")
_HOMES = {
    "Accumulator": "accumulator",
    "ConvexFunction": "generators",
    "Threshold": "thresholds",
    "approximate": "approximation",
    "bregman_divergence": "generators",
    "compare": "comparison",
    "confidence_region": "regions",
    "decompose": "decomposition",
    "ensemble_curve": "decomposition",
    "point_estimate": "approximation",
    "quantile": "thresholds",
    "rank_approximations": "approximation",
    "score_files": "files",
    "total_information": "decomposition",
    "update_belief": "approximation",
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

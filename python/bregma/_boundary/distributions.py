"""Telling distributions from arrays."""

from .tracing import framework_of

_HOMES = ("scipy.stats", "bregma._theory.beliefs", "bregma._theory.approximation")


def is_distribution(value: object) -> bool:
    """Decided by name, so that arrays never pay for importing SciPy."""
    if framework_of(value):  # some versions of `torch.compile` cannot follow the next line
        return False
    return any(base.__module__.startswith(_HOMES) for base in type(value).__mro__)


def is_top_k(value: object) -> bool:
    """Whether this is a `TopK`, whose module arrays need not import either."""
    return type(value).__module__ == "bregma._measures.comparison.top_k"

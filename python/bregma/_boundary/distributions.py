"""Telling distributions from arrays."""

_HOMES = ("scipy.stats", "bregma._theory.beliefs", "bregma._theory.approximation")


def is_distribution(value: object) -> bool:
    """Decided by name, so that arrays never pay for importing SciPy."""
    return any(base.__module__.startswith(_HOMES) for base in type(value).__mro__)


def is_top_k(value: object) -> bool:
    """Whether this is a `TopK`, whose module arrays need not import either."""
    return type(value).__module__ == "bregma._measures.comparison.top_k"

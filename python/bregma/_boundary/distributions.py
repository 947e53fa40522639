"""Telling distributions from arrays."""

_HOMES = ("scipy.stats", "bregma._theory.beliefs", "bregma._theory.approximation")


def is_distribution(value: object) -> bool:
    """Decided by name, so that arrays never pay for importing SciPy."""
    return any(base.__module__.startswith(_HOMES) for base in type(value).__mro__)

"""Optimal approximation of a belief p, by KL(p‖q) with the belief first (Leike and Enßlin)."""

from .estimates import point_estimate, rank_approximations
from .losses import divergence
from .projection import Approximation, approximate
from .update import update_belief

__all__ = [
    "Approximation",
    "approximate",
    "divergence",
    "point_estimate",
    "rank_approximations",
    "update_belief",
]

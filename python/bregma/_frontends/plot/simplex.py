"""Confidence regions on the triangle of three classes' probabilities."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from bregma._boundary.description import Input
from bregma._boundary.native import Array
from bregma._measures.ensembles import pool
from bregma._theory import regions
from bregma._theory.numerics.solvers import boundary

from .canvas import Axes, axes, legend, numbers

_CORNERS = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
_RAYS = 720


def confidence_region(
    logits: Array,
    alpha: float | Sequence[float] = (0.05, 0.2, 0.5),
    *,
    classes: Sequence[str] = ("0", "1", "2"),
    estimator: Literal["jackknife", "plugin"] = "jackknife",
    input: Input = None,
    ax: Axes | None = None,
) -> Axes:
    """One instance's confidence regions on the simplex, with its members and their centre.

    Args:
        logits: `(members, 3)`: each member's prediction for one instance of three classes.
        alpha: One share that may fall outside, or several.
        classes: The names of the corners: lower left, lower right and top.
        estimator: As for `bg.confidence_region`.
        input: `"logits"` or `"probs"`.

    Examples:
        >>> import bregma as bg
        >>> members = [[1, 0, 0], [1.2, 0, 0.1], [0.9, 0.2, 0], [1, -0.1, 0.2], [1.1, 0, -0.2]]
        >>> bg.plot.confidence_region(members, 0.05).get_legend_handles_labels()[1]
        ['95% region', 'members', 'centre']
    """
    members = numbers(logits, "logits")
    if members.ndim != 2 or members.shape[1] != 3 or len(classes) != 3:
        raise ValueError(
            f"expected (members, 3) and 3 class names, got shape {members.shape} and {len(classes)}"
            ": pass one instance, as logits[:, i]; for more classes, use the region's bounds()"
        )
    found = [
        regions.confidence_region(members, each, member_axis=0, estimator=estimator, input=input)
        for each in np.sort(alpha, axis=None).tolist()
    ]
    centre = np.exp(pool(members, "geometric", member_axis=0, input=input), dtype=np.float64)
    if np.isnan(centre).any():
        raise ValueError("these members have no centre: they hold NaN or share no class")

    ax = axes(ax)
    for depth, region in enumerate(found):
        shade = 0.55 * (depth + 1) / len(found)
        ax.fill(
            *(_outline(region, centre) @ _CORNERS).T,
            facecolor=(1 - shade, 1 - 0.6 * shade, 1 - 0.3 * shade),
            edgecolor="C0",
            linewidth=0.6,
            label=f"{100 * (1 - region.alpha):g}% region",
        )
    points = np.exp(pool(members[None], input=input)) @ _CORNERS
    ax.plot(*points.T, ".", color="black", markersize=3, label="members")
    ax.plot(*centre @ _CORNERS, "+", color="C3", markersize=9, label="centre")
    ax.plot(*_CORNERS[[0, 1, 2, 0]].T, color="0.3", linewidth=0.8)
    for name, (x, y), side in zip(classes, _CORNERS, ("left", "right", "center"), strict=True):
        ax.text(x, y + (0.04 if y else -0.05), name, ha=side, va="center", parse_math=False)
    ax.set(aspect="equal", xlim=(-0.03, 1.03), ylim=(-0.1, 0.96))
    ax.set_axis_off()
    legend(ax, loc="upper left", frameon=False)
    return ax


def _outline(region: regions.ConfidenceRegion, centre: np.ndarray) -> np.ndarray:
    """Probabilities on the region's edge. It is convex, so each ray from the centre leaves once."""
    corners = np.arctan2(*(_CORNERS - centre @ _CORNERS).T[::-1])
    angles = np.sort(np.r_[np.linspace(-np.pi, np.pi, _RAYS, endpoint=False), corners])
    rays = np.stack([np.cos(angles), np.sin(angles)], axis=-1) @ (_CORNERS - _CORNERS.mean(0)).T

    def inside(distance: np.ndarray) -> np.ndarray:
        points = centre + distance * rays
        possible = (points >= 0).all(axis=1, keepdims=True)
        inside = region.contains(np.where(possible, points, centre), input="probs")
        return possible & inside[:, None]

    return centre + boundary(inside, np.zeros((len(rays), 1)), 2.0)[0] * rays

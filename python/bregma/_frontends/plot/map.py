"""A score over the plane of two features."""

from typing import Any

import numpy as np

from bregma._boundary.native import Array

from .canvas import Axes, axes, numbers


def uncertainty_map(
    model: Any,
    X: Array,
    y: Array = None,
    *,
    margin: float = 0.25,
    resolution: int = 100,
    colorbar: bool = True,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The uncertainty around data with two features, and the data on top.

    Args:
        model: A fitted `bg.sklearn.AbstainingClassifier`, whose threshold is drawn as a line; or a
            function from points `(n, 2)` to one score each. The points are float64 in a NumPy
            array, or in a data frame if `X` is one.
        X: `(instances, 2)`.
        y: Their classes, which colour them.
        margin: How far the map reaches past the data, as a share of their extent.
        resolution: The number of points along each side.
        colorbar: Whether to add one.
        **style: For `imshow`, such as `cmap=`, `vmax=` and `norm=`.

    Examples:
        >>> import bregma as bg
        >>> ax = bg.plot.uncertainty_map(lambda points: points[:, 0] ** 2, [[0, 0], [1, 1]])
        >>> ax.images[0].get_array().shape
        (100, 100)
    """
    score = getattr(model, "uncertainty", model)
    if not callable(score):
        raise TypeError(
            f"expected an AbstainingClassifier or a function of points, got {type(model).__name__}"
        )
    data = numbers(X, "X").astype(np.float64)
    if data.ndim != 2 or data.shape[1] != 2 or not len(data) or not np.isfinite(data).all():
        raise ValueError(f"expected finite X of shape (instances, 2), got shape {data.shape}")
    low, high = data.min(axis=0), data.max(axis=0)
    reach = np.where(high > low, margin * (high - low), 1.0)
    low, high = low - reach, high + reach
    across, up = np.linspace(low, high, 2 * resolution + 1)[1::2].T  # the centres of the pixels
    points: Any = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    names = list(getattr(X, "columns", ()))
    if names:
        points = type(X)(dict(zip(names, points.T, strict=True)))
    values = numbers(score(points), "scores")
    if values.shape != (resolution**2,):
        raise ValueError(f"expected one score for each of {len(points)} points, got {values.shape}")
    values = values.reshape(resolution, resolution)

    ax = axes(ax)
    finite = values[np.isfinite(values)]
    if finite.size:  # matplotlib would leave the most uncertain places blank
        values = values.clip(finite.min(), finite.max())
    image = ax.imshow(
        values,
        origin="lower",
        extent=(low[0], high[0], low[1], high[1]),
        **{"cmap": "Purples", "aspect": "auto", **style},
    )
    threshold = getattr(model, "threshold_", None)
    cut = getattr(threshold, "value", None)
    # A model with a cut-off for each class has no one line to draw.
    if isinstance(cut, float) and finite.size and finite.min() <= cut < finite.max():
        ax.contour(across, up, values, [cut], colors="black", linewidths=0.8)
    classes = np.zeros(len(data), int) if y is None else np.unique(y, return_inverse=True)[1]
    colours = [f"C{number}" for number in classes.ravel()]
    ax.scatter(data[:, 0], data[:, 1], s=9, c=colours, edgecolors="white", linewidths=0.3)
    for axis, name in zip((ax.xaxis, ax.yaxis), names, strict=False):
        axis.set_label_text(str(name), parse_math=False)
    if colorbar:
        ax.figure.colorbar(image, ax=ax, label=getattr(threshold, "measure", ""))
    return ax

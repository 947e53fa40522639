"""R(z) = log Γ(z) - z log z + z, the slowly varying part of the log-gamma function.

The gamma, beta, Dirichlet and Poisson formulas subtract terms of size z log z from each other.
Written with R, those terms cancel on paper, and a shape of 1e12 is as accurate as a shape of 1.
"""

import math

import numpy as np
from scipy import special

from bregma._boundary.native import Array

from .remainders import polynomial

_LARGE = 12
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B_2, B_4, ...
_VALUE = [b / ((2 * k + 2) * (2 * k + 1)) for k, b in enumerate(_BERNOULLI)]
_SLOPE = [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)]
_NODES, _WEIGHTS = (part.tolist() for part in np.polynomial.legendre.leggauss(5))


def value(z: Array) -> Array:
    """R(z)."""
    series = 0.5 * (math.log(2 * math.pi) - np.log(z)) + polynomial(1 / (z * z), _VALUE) / z
    return np.where(z < _LARGE, special.gammaln(z) - z * np.log(z) + z, series)


def slope(z: Array) -> Array:
    """R'(z) = ψ(z) - log z."""
    square = 1 / (z * z)
    series = -0.5 / z - square * polynomial(square, _SLOPE)
    return np.where(z < _LARGE, special.psi(z) - np.log(z), series)


def curvature(z: Array) -> Array:
    """z² R''(z) = z² ψ'(z) - z, which falls from 1 to 1/2, as a sum of positive terms."""
    far = z + _LARGE
    total = (z / far) ** 2 * (0.5 + polynomial(1 / (far * far), _BERNOULLI) / far)
    for shift in range(_LARGE):
        total = total + (z / (z + shift)) ** 2 / (z + (shift + 1))
    return total


def divergence(x: Array, y: Array, step: Array) -> Array:
    """The Bregman divergence of R, for `step = y - x`. Close points integrate the curvature."""
    if not np.ndim(step):
        return divergence(np.atleast_1d(x), y, np.atleast_1d(step))[0]
    result = value(y) - value(x) - slope(x) * step
    close = np.abs(step) < 0.05 * x
    if close.any():
        start, step = np.broadcast_to(x, close.shape)[close], step[close]
        total = 0.0
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            z = start + (node + 1) / 2 * step
            total = total + weight * (1 - node) / 4 * curvature(z) * (step / z) ** 2
        result[close] = total
    return result

"""Expectations under a density of one variable.

Adaptive quadrature finds only the mass that it is pointed at. So each belief supplies breakpoints
that bracket its mass at every scale, and the pieces between them are all mapped onto [0, 1] and
added. One call of SciPy's `cubature` then serves every piece and every member of a batch. Tails
are followed in the logarithm of the distance, and what lies beyond is extrapolated as a power law,
which also tells an infinite expectation from a slow one.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np
from scipy import integrate

from bregma._support.shapes import Shape

from .breakpoints import distinct
from .sums import Breakdowns, Function, LogRatio, aligned, chunks, not_converged, weighted

_AIM, _ACCEPTED = 1e-10, 1e-7  # relative to the mean of |function|
_COARSEST = 1e-3  # float spacing over the belief's width
_REACH = 1e60  # of an infinite tail, in widths of the belief
_MASS_ERROR = 1e-6  # by which a density's integral may miss 1
_NEGLIGIBLE_TAIL = 1e-15  # as a share of the integral of |function|
_FLAT = 1e-5  # the power below which a tail counts as not falling
_PROBE_NODES, _PROBE_WEIGHTS = np.polynomial.legendre.leggauss(7)


class _Tail(NamedTuple):
    """`x = anchor + sign * width * exp(direction * s)`, for s from 0 to `length`."""

    anchor: np.ndarray
    sign: np.ndarray
    width: np.ndarray
    direction: np.ndarray
    length: np.ndarray

    def at(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self.anchor + self.sign * self.width * np.exp(self.direction * s)
        return x, np.abs(x - self.anchor)


class _Pieces:
    def __init__(self, breaks: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        span = breaks[-1] - breaks[0]
        # How near a finite end x can go and still say how far from it it is.
        margins = [
            np.where(np.isfinite(end), np.minimum(64 * _spacing(end), 1e-3 * span), 0.0)
            for end in (low, high)
        ]
        breaks = np.clip(breaks, low + 2 * margins[0], high - 2 * margins[1])
        self.starts, self.widths = breaks[:-1], np.diff(breaks, axis=0)
        # Where pieces grow steadily, as in a heavy tail, nodes are spread in the same proportion.
        growth = np.nan_to_num(np.diff(np.log(self.widths), axis=0), posinf=0, neginf=0)
        if len(growth):
            growth = np.concatenate([growth[:1], growth, growth[-1:]])
            steady = np.minimum(np.abs(growth[:-1]), np.abs(growth[1:]))
            self.grading = np.where(growth[:-1] * growth[1:] > 0, np.sign(growth[1:]) * steady, 0.0)
        else:
            self.grading = np.zeros_like(self.widths)
        self.grading = np.where(np.abs(self.grading) < 1e-3, 1e-3, np.clip(self.grading, -40, 40))
        self.tails = [
            _tail(breaks[0], low, span, margins[0], -1),
            _tail(breaks[-1], high, span, margins[1], 1),
        ]

    def __len__(self) -> int:
        return len(self.widths) + 2

    def at(self, t: np.ndarray, part: slice) -> tuple[np.ndarray, np.ndarray]:
        """x and dx/dt `(pieces, len(t), *batch)` for some pieces; the tails come last."""
        grading = self.grading[part, None]
        unit = self.widths[part, None] / np.expm1(grading)
        grown = np.expm1(grading * t)
        xs, slopes = [self.starts[part, None] + unit * grown], [unit * grading * (grown + 1)]
        for index, tail in enumerate(self.tails, len(self.widths)):
            if part.start <= index < part.stop:
                rate = np.log1p(tail.length)
                s = np.expm1(rate * t)
                x, distance = tail.at(s)
                xs.append(x[None])
                slopes.append((distance * rate * (s + 1))[None])
        return np.concatenate(xs), np.concatenate(slopes)


def _spacing(x: np.ndarray) -> np.ndarray:
    return np.maximum(np.spacing(np.abs(x)), 1e-290)


def _tail(
    edge: np.ndarray, end: np.ndarray, span: np.ndarray, margin: np.ndarray, side: int
) -> _Tail:
    finite = np.isfinite(end)
    width = np.where(finite, np.abs(end - edge), span / 8)
    length = np.log(np.where(finite, width / margin, np.minimum(_REACH, 1e300 / span)))
    anchor = np.where(finite, end, edge - side * width)
    return _Tail(anchor, np.where(finite, -side, side), width, np.where(finite, -1, 1), length)


class _Integrand:
    """`t -> Σ over pieces of density * (1, *function)`, as `(len(t), *batch, 1 + outputs)`."""

    def __init__(self, log_density: Function, function: Function, pieces: _Pieces, batch: Shape):
        self.log_density, self.function = log_density, function
        self.pieces, self.batch, self.breakdowns = pieces, batch, Breakdowns()
        self.shape: Shape = ()
        self.unbounded = np.zeros(())
        """The sum of the infinite and NaN terms so far, which are kept out of the quadrature."""
        self._last = np.full(1, np.inf), np.empty(1)

    def terms(self, x: np.ndarray, slope: np.ndarray) -> np.ndarray:
        own, function = self.log_density(x), self.function
        weights = np.exp(own + np.log(slope))
        known = isinstance(function, LogRatio) and function.first == self.log_density
        values = cast(LogRatio, function)(x, own) if known else function(x)
        self.shape = values.shape[x.ndim :]
        values = values.reshape(*values.shape[: x.ndim], -1)
        terms = np.empty((*x.shape, 1 + math.prod(self.shape)))
        terms[..., 0] = weights
        terms[..., 1:] = self.breakdowns.without(~np.isfinite(values), weights, values)
        finite = np.isfinite(terms)
        if not finite.all():
            counts = ~finite & ~np.isnan(weights)[..., None]  # the total mass vouches for those
            self.unbounded = self.unbounded + np.where(counts, terms, 0.0).sum(axis=0)
            terms[~finite] = 0.0
        return terms

    def by_piece(self, t: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for part in chunks(len(self.pieces), len(t) * math.prod(self.batch)):
            x, slope = self.pieces.at(aligned(t, self.batch), part)
            flat = (-1, *self.batch)
            terms = self.terms(x.reshape(flat), slope.reshape(flat))
            yield x, slope, terms.reshape(*x.shape, -1)

    def __call__(self, t: np.ndarray) -> np.ndarray:
        # `cubature` asks for a region's nodes again, and for some of them a third time.
        nodes, values = self._last
        nearest = np.abs(t - nodes).argmin(axis=1)
        if (np.abs(t[:, 0] - nodes[nearest]) <= 1e-15 * t[:, 0]).all():
            return values[nearest]
        values = np.zeros(())
        for _, _, terms in self.by_piece(t[:, 0]):
            values = values + terms.sum(axis=0)
        self._last = t[:, 0], values
        return values

    def probe(self) -> tuple[np.ndarray, np.ndarray]:
        """Roughly: the integrals of absolute values, and float spacing over the belief's width."""
        size = relative_spacing = np.zeros(())
        rule = aligned(_PROBE_WEIGHTS / 2, (*self.batch, 1))
        for x, slope, terms in self.by_piece((_PROBE_NODES + 1) / 2):
            terms = np.abs(terms) * rule
            size = size + terms.sum(axis=(0, 1))
            relative_spacing = relative_spacing + (
                terms[..., 0] * np.fmin(np.spacing(np.abs(x)) / slope, 1)
            ).sum((0, 1))
        return size, relative_spacing[..., None] / size[..., :1]

    def beyond(self, tail: _Tail, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What lies past the end of a tail, the error of that, and the rounding noise up to it."""
        x, distance = tail.at(tail.length - aligned(np.arange(3), self.batch))
        terms = self.terms(x, distance)
        steps = np.abs(np.diff(np.log(distance), axis=0))[..., None]
        rate, earlier = np.log(terms[1:] / terms[:-1]) / steps
        matters = np.abs(terms[0]) > _NEGLIGIBLE_TAIL * size
        self.unbounded = self.unbounded + np.where(matters & (rate <= _FLAT), terms[0] * np.inf, 0)
        # A logarithmic factor makes the rate drift. Two terms of a series allow for that.
        drift = np.nan_to_num(rate - earlier, posinf=0, neginf=0)
        rate = rate + drift / 2
        curvature = np.clip(drift / rate**2, -1, 1)
        rest = np.where(matters & (rate > _FLAT), terms[0] / rate * (1 - curvature), 0.0)
        error = np.nan_to_num(np.abs(rest) * np.minimum(2 * np.abs(curvature) ** 1.5, 1))
        relative_spacing = np.nan_to_num(np.spacing(np.abs(x[0])) / distance[0])[..., None]
        return rest, error, np.abs(terms[0]) * relative_spacing


def expectation(
    log_density: Function,
    function: Function,
    breaks: np.ndarray,
    ends: tuple[np.ndarray, np.ndarray],
    *,
    noise: float = 0.0,
    unit: float = 0.0,
    normalised: bool = True,
    poles: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `function` under the normalised density, and the density's integral.

    Args:
        log_density: With an integral near 1, unless not `normalised`.
        function: What to average. An expectation that diverges is `inf`, `-inf` or NaN.
        breaks: `(count, *batch)`, sorted.
        ends: Those of the support.
        noise: The rounding error of `log_density`, if it is known to be large.
        unit: The size of the terms that `function` is a difference of, if it is one.
        normalised: Whether an integral other than 1 means that mass was missed.
        poles: Which of `breaks` lie inside the support and have an infinite density.
    """
    batch = breaks.shape[1:]
    if poles is not None and poles.any():
        # A density is followed to a pole only at an end, so the two sides are integrated apart.
        at = np.where(
            poles.any(axis=0), poles.argmax(axis=0), (breaks < breaks[-1]).sum(axis=0) // 2
        )
        cut = np.take_along_axis(breaks, at[None], 0)[0]
        sides = [
            (distinct(np.clip(breaks, *side)), side) for side in ((ends[0], cut), (cut, ends[1]))
        ]
        (left, share), (right, rest_share) = (
            expectation(log_density, function, *side, noise=noise, unit=unit, normalised=False)
            for side in sides
        )
        if not (np.abs(share + rest_share - 1) <= _MASS_ERROR).all():
            raise not_converged("its density is infinite inside its support")
        return weighted(share, left) + weighted(rest_share, right), share + rest_share
    pieces = _Pieces(breaks, *(np.broadcast_to(end, batch).astype(np.float64) for end in ends))
    integrand = _Integrand(log_density, function, pieces, batch)
    size, relative_spacing = integrand.probe()
    if not (relative_spacing < _COARSEST).all():
        raise ValueError(
            f"the belief is too narrow for float64 to resolve near {np.median(breaks):.6g}: "
            "subtract its location from the variable"
        )
    ends_of_tails = [integrand.beyond(tail, size) for tail in pieces.tails]
    rest, error, coarse = (left + right for left, right in zip(*ends_of_tails, strict=True))
    floor = (
        (relative_spacing / 2 + 4 * noise + 4e-15) * (size + unit * size[..., :1])
        + coarse / 8
        + 1e-300
    )
    # A batch is refined wherever any member needs it, so large ones go straight to the lesser aim.
    most = max(10, 100_000 // len(pieces))
    aims = [(_AIM, min(most, 100))] * (math.prod(batch) < 256) + [(_ACCEPTED, min(most, 4000))]
    for aim, most in aims:
        scale = np.where(integrand.unbounded == 0, 1 / (aim * size + floor), 0.0)
        result = integrate.cubature(
            lambda t, scale=scale: integrand(t) * scale,
            [0],
            [1],
            rtol=0,
            atol=1,
            max_subdivisions=most,
        )
        bounded = np.broadcast_to(integrand.unbounded == 0, size.shape)
        allowed = (_ACCEPTED * size + 50 * floor)[bounded]
        if ((result.error / scale)[bounded] <= allowed).all():
            break
    else:
        raise not_converged("its density or the function is too rough")
    if (error[bounded] > 100 * allowed).any():
        raise not_converged("too much of it lies in a tail or against an end of its support")
    totals = np.where(bounded, result.estimate / scale + rest, integrand.unbounded)
    mass = totals[..., 0]
    missed = ~(np.abs(mass - 1) <= _MASS_ERROR + 100 * floor[..., 0] + error[..., 0])
    if normalised and missed.any():
        raise not_converged(f"its density integrates to {mass[missed][0]:.7g}")
    means = totals[..., 1:] / totals[..., :1] + integrand.breakdowns.verdict(size[..., 1:])
    return means.reshape(batch + integrand.shape), mass

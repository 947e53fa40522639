"""Expectations under a density of one variable.

Adaptive quadrature finds only the mass that it is pointed at. So each belief supplies breakpoints
that bracket its mass at every scale, and the pieces between them are all mapped onto [0, 1] and
added. One call of SciPy's `cubature` then serves every piece and every member of a batch. Tails
are followed in the logarithm of the distance, and what lies beyond is extrapolated, which also
tells an infinite expectation from a slow one.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from bregma._support.shapes import Shape

from .breakpoints import distinct
from .sums import Breakdowns, Ends, Function, LogRatio, aligned, chunks, not_converged, weighted

_AIM, _ACCEPTED = 1e-10, 1e-7  # relative to the mean of |function|
_TAIL_ERROR = 1e-5  # likewise, for what is extrapolated
_COARSEST = 1e-3  # the largest gap between floats that will do, as a share of the belief's width
_REACH = 1e60  # how far an infinite tail is followed, in widths of the belief
_NEGLIGIBLE_TAIL = 1e-15  # as a share of the integral of |function|
_FLAT = 1e-5  # the power below which a tail counts as not falling
_LOG_RANGE = 1500  # the width of float64's range, in nats
_PROBE_NODES, _PROBE_WEIGHTS = np.polynomial.legendre.leggauss(7)


class _Tail(NamedTuple):
    """`x = anchor + width * exp(direction * s)`, for s from 0 to `length`."""

    anchor: np.ndarray
    width: np.ndarray
    direction: np.ndarray
    length: np.ndarray
    step: np.ndarray
    """In s, between the last terms, from which the rest is extrapolated."""

    def at(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self.anchor + self.width * np.exp(self.direction * s)
        return x, np.abs(x - self.anchor)


class _Pieces:
    """The stretches between breakpoints and the two tails, each as a map from [0, 1]."""

    def __init__(self, breaks: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        span = breaks[-1] - breaks[0]
        ends, sides = np.stack([low, high]), aligned(np.array([-1, 1]), span.shape)
        finite = np.isfinite(ends)
        # How near a finite end x can go and still say how far from it it is.
        spacing = np.maximum(np.spacing(np.abs(ends)), 1e-290)
        margins = np.where(finite, np.minimum(64 * spacing, 1e-3 * span), 0.0)
        breaks = np.clip(breaks, *(ends - 2 * sides * margins))
        self.starts, self.widths = breaks[:-1], np.diff(breaks, axis=0)
        # Where pieces grow steadily, as in a heavy tail, nodes are spread in the same proportion.
        growth = np.nan_to_num(np.diff(np.log(self.widths), axis=0), posinf=0, neginf=0)
        growth = np.concatenate([growth[:1], growth, growth[-1:]]) if len(growth) else 0 * breaks
        before, after = growth[:-1], growth[1:]
        steady = np.minimum(np.abs(before), np.abs(after)).clip(max=40)
        graded = (before * after > 0) & (steady >= 1e-3)
        self.grading = np.where(graded, np.sign(after) * steady, 1e-3)
        # A tail runs out toward infinity, or else in toward its finite end.
        edges = breaks[[0, -1]]
        width = np.where(finite, np.abs(ends - edges), span / 8)
        length = np.log(np.where(finite, width / margins, np.minimum(_REACH, 1e300 / span)))
        anchor, direction = np.where(finite, ends, edges - sides * width), np.where(finite, -1, 1)
        # Powers of two keep distances exact. Long steps damp rounding, if there is room for them.
        step = np.log(np.where(margins < 1e-9 * span, 8, 2))
        self.tails = list(map(_Tail, anchor, sides * direction * width, direction, length, step))
        self.count = len(self.widths) + 2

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
        values = function(x, own) if isinstance(function, LogRatio) else function(x)
        self.shape = values.shape[x.ndim :]
        values = values.reshape(*values.shape[: x.ndim], -1)
        terms = np.empty((*x.shape, 1 + math.prod(self.shape)))
        terms[..., 0] = weights
        # An infinite log-ratio is confirmed. Any other infinity may be an overflow.
        broken = np.isnan(values) if isinstance(function, LogRatio) else ~np.isfinite(values)
        terms[..., 1:] = self.breakdowns.without(broken, weights, values)
        finite = np.isfinite(terms)
        if not finite.all():
            counts = ~finite & ~np.isnan(weights)[..., None]  # a NaN weight shows as missing mass
            self.unbounded = self.unbounded + np.where(counts, terms, 0.0).sum(axis=0)
            terms[~finite] = 0.0
        return terms

    def by_piece(self, t: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for part in chunks(self.pieces.count, len(t) * math.prod(self.batch)):
            x, slope = self.pieces.at(aligned(t, self.batch), part)
            flat = (-1, *self.batch)
            terms = self.terms(x.reshape(flat), slope.reshape(flat))
            yield x, slope, terms.reshape(*x.shape, -1)

    def __call__(self, t: np.ndarray, scale: np.ndarray) -> np.ndarray:
        # `cubature` asks for a region's nodes again, and for some of them a third time.
        nodes, values = self._last
        nearest = np.abs(t - nodes).argmin(axis=1)
        if (np.abs(t[:, 0] - nodes[nearest]) <= 1e-15 * t[:, 0]).all():
            return values[nearest] * scale
        values = sum((terms.sum(axis=0) for *_, terms in self.by_piece(t[:, 0])), np.zeros(()))
        self._last = t[:, 0], values
        return values * scale

    def probe(self) -> tuple[np.ndarray, np.ndarray]:
        """Roughly: the integrals of absolute values, and float spacing over the belief's width."""
        size = spacing = np.zeros(())
        rule = aligned(_PROBE_WEIGHTS / 2, (*self.batch, 1))
        for x, slope, terms in self.by_piece((_PROBE_NODES + 1) / 2):
            terms, step = np.abs(terms) * rule, np.fmin(np.spacing(np.abs(x)) / slope, 1)
            size, spacing = size + terms.sum((0, 1)), spacing + (terms[..., 0] * step).sum((0, 1))
        return size, np.nan_to_num(spacing[..., None] / size[..., :1])

    def beyond(self, tail: _Tail, size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """What lies past the end of a tail, the error of that, and the rounding noise up to it.

        The last three terms fix `(1 + growth s) exp(-rate s)`, which is a power law times a
        logarithm, and a fourth tests it.
        """
        x, distance = tail.at(tail.length - tail.step * aligned(np.arange(4), self.batch))
        last, *earlier = self.terms(x, distance)
        (first, second, third), step = np.array(earlier) / last, tail.step[..., None]
        ratio = first + np.sqrt(np.maximum(first**2 - second, 0))
        rate, growth = np.log(ratio) / step, (1 - first / ratio) / step
        misfit = np.abs((1 - 3 * step * growth) * ratio**3 / third - 1)
        matters = np.abs(last) > _NEGLIGIBLE_TAIL * size
        rest = np.where(matters & (rate > _FLAT), last / rate * (1 + growth / rate), 0.0)
        error = np.abs(rest) * np.fmin(misfit / np.minimum(step * rate, 1) ** 3, 1)
        # Terms that do not fall may yet do so, unless their slope changes too slowly.
        level = matters & (rate <= _FLAT)
        diverges = level & (rate + _LOG_RANGE * growth**2 <= _FLAT)
        self.unbounded = self.unbounded + np.where(diverges, last * np.inf, 0)
        spacing = np.nan_to_num(np.spacing(np.abs(x[0])) / distance[0])[..., None]
        return np.nan_to_num(rest), np.where(level, np.inf, error), np.abs(last) * spacing


class Integral(NamedTuple):
    mean: np.ndarray
    """That of the function under the normalised density: `inf`, `-inf` or NaN if it diverges."""
    mass: np.ndarray
    """The integral of the density."""
    mass_error: np.ndarray


def expectation(
    log_density: Function,
    function: Function,
    breaks: np.ndarray,
    ends: Ends,
    noise: float = 0.0,
    unit: float = 0.0,
) -> Integral:
    """The mean of `function` under a density, and the density's integral.

    Args:
        log_density: It need not be normalised.
        function: What to average.
        breaks: `(count, *batch)`, sorted. They include every pole, where the density is infinite.
        ends: Those of the support.
        noise: The rounding error of `log_density`, if it is known to be large.
        unit: The size of the terms that `function` is a difference of, if it is one.
    """
    batch = breaks.shape[1:]
    poles = (log_density(breaks) == np.inf) & (breaks > ends[0]) & (breaks < ends[1])
    if (poles[1:] & poles[:-1] & (breaks[1:] > breaks[:-1])).any():
        raise not_converged("its density overflows")
    if poles.any():
        # A density is followed to a pole only at an end, so the two sides are integrated apart.
        # A member of a batch that has no pole is cut in its middle.
        at = np.where(poles.any(axis=0), poles.argmax(axis=0), (breaks < breaks[-1]).sum(0) // 2)
        pole = np.take_along_axis(breaks, at[None], 0)[0]
        left, right = (
            expectation(log_density, function, _short_of(pole, breaks, end), part, noise, unit)
            for end, part in zip(ends, [(ends[0], pole), (pole, ends[1])], strict=True)
        )
        mass = left.mass + right.mass
        mean = weighted(left.mass / mass, left.mean) + weighted(right.mass / mass, right.mean)
        return Integral(mean, mass, left.mass_error + right.mass_error)
    pieces = _Pieces(breaks, *(np.broadcast_to(end, batch).astype(np.float64) for end in ends))
    integrand = _Integrand(log_density, function, pieces, batch)
    size, relative_spacing = integrand.probe()
    if not (relative_spacing < _COARSEST).all():
        raise ValueError(
            f"the belief is too narrow for float64 to resolve near {np.median(breaks):.6g}: "
            "subtract its location from the variable"
        )
    remainders = [integrand.beyond(tail, size) for tail in pieces.tails]
    rest, error, tail_noise = (left + right for left, right in zip(*remainders, strict=True))
    rounding = relative_spacing / 2 + 4 * noise + 4e-15
    floor = rounding * (size + unit * size[..., :1]) + tail_noise / 8 + 1e-300  # the least error
    # A batch is refined wherever any member needs it, so large ones go straight to the lesser aim.
    most = max(10, 100_000 // pieces.count)
    aims = [(_AIM, min(most, 100))] * (math.prod(batch) < 256) + [(_ACCEPTED, min(most, 4000))]
    for aim, most in aims:
        scale = np.where(integrand.unbounded == 0, 1 / (aim * size + floor), 0.0)
        scaled = functools.partial(integrand, scale=scale)
        result = scipy.integrate.cubature(scaled, [0], [1], rtol=0, atol=1, max_subdivisions=most)
        bounded = np.broadcast_to(integrand.unbounded == 0, size.shape)
        allowed = (_ACCEPTED * size + 50 * floor)[bounded]
        if ((result.error / scale)[bounded] <= allowed).all():
            break
    else:
        raise not_converged("its density or the function is too rough")
    if (bounded & (error > (_TAIL_ERROR + 4 * rounding) * size + _AIM * unit)).any():
        raise not_converged("too much of it lies in a tail or against an end of its support")
    totals = np.where(bounded, result.estimate / scale + rest, integrand.unbounded)
    mean = totals[..., 1:] / totals[..., :1] + integrand.breakdowns.verdict(size[..., 1:])
    mass_error = 100 * floor[..., 0] + np.where(bounded, error, 0.0)[..., 0]
    return Integral(mean.reshape(batch + integrand.shape), totals[..., 0], mass_error)


def _short_of(pole: np.ndarray, breaks: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The breakpoints between a pole and an end, and two more that stop short of the pole."""
    side = np.sign(end - pole)
    distances = np.where(side * (breaks - pole) > 0, np.abs(breaks - pole), np.inf)
    gap = np.minimum(distances.min(axis=0), np.minimum(np.abs(end - pole), np.ptp(breaks, axis=0)))
    kept = np.where(distances < np.inf, breaks, pole + side * gap / 2)
    return distinct(np.concatenate([kept, [pole + side * gap / 4]]))

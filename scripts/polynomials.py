"""Prints the polynomial tables of `rust/simd/real.rs`: `python scripts/polynomials.py`.

Coefficients run from the highest power down. A table's error is relative, and is that of the
coefficients as its type stores them, in exact arithmetic.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import mpmath
import numpy as np

mp = mpmath.mp.clone()
mp.dps = 40
Real: TypeAlias = Any
Function: TypeAlias = Callable[[Real], Real]

POINTS = 1024
"""Errors are taken at so many points, which lie closer together towards the ends of a range."""
TYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}


class Target(NamedTuple):
    """A function to fit on a range. An error of the fit counts as a share of `size`."""

    function: Function
    size: Function
    low: Real
    high: Real

    def samples(self) -> list[tuple[Real, Real, Real]]:
        """Points in ascending order, each with the function's value and size."""
        shares = ((1 - mp.cospi(mp.mpf(i) / (POINTS - 1))) / 2 for i in range(POINTS))
        points = (self.low + (self.high - self.low) * share for share in shares)
        return [(x, self.function(x), self.size(x)) for x in points]


def remainder(r: Real) -> Real:
    """(eʳ - 1 - r) / r², which as a series does not cancel."""
    return mp.hyp1f1(1, 3, r) / 2


def atanh_tail(z: Real) -> Real:
    """2 (atanh(s) / s - 1) / s² for z = s², likewise."""
    return mp.hyp2f1(1, 1.5, 2.5, z) * 2 / 3


def jensen_shannon(t: Real) -> Real:
    """The term of `rust/kernels/jensen_shannon.rs` over s², where s = x / (x + 5) = t + 0.4."""
    s = t + mp.mpf(0.4)
    if not s:
        return mp.mpf(25) / 8
    w = mp.exp(-(x := 5 * s / (1 - s)))
    return ((1 + w) * mp.log(2 / (1 + w)) - w * x) / (2 * s**2)


def jensen_shannon_up_to(x: int) -> Target:
    return Target(jensen_shannon, jensen_shannon, -mp.mpf(0.4), mp.mpf(x) / (x + 5) - mp.mpf(0.4))


# These are ln(2) / 2 and (3 - 2√2)², rounded up.
REACH, SQUARED_REACH = mp.mpf("0.34665"), mp.mpf("0.02944")
# What counts in a fit of (eʳ - 1) / r is the error of eʳ.
EXP = Target(lambda r: mp.expm1(r) / r, lambda r: mp.exp(r) / abs(r), -REACH, REACH)
REMAINDER = Target(remainder, remainder, -REACH, REACH)
POWER = Target(lambda r: 2**r, lambda r: 2**r, -0.5, 0.5)
LOG = Target(atanh_tail, atanh_tail, 0, SQUARED_REACH)


def chebyshev(target: Target, terms: int) -> list[float]:
    """The polynomial that meets the function at the Chebyshev nodes."""
    return [float(c) for c in mp.chebyfit(target.function, [target.low, target.high], terms)]


def minimax(target: Target, terms: int) -> list[Real]:
    """The polynomial of least worst error, by Remez's algorithm.

    It makes the error equal in size and alternating in sign at `terms + 1` points, and moves those
    to the peaks of the error until they stay.
    """
    samples = target.samples()
    chosen = [i * (POINTS - 1) // terms for i in range(terms + 1)]
    while True:
        rows = [samples[i] for i in chosen]
        matrix = [
            [*(x**power for power in reversed(range(terms))), (-1) ** i * size]
            for i, (x, _, size) in enumerate(rows)
        ]
        *coefficients, _ = mp.lu_solve(matrix, [value for _, value, _ in rows])
        errors = [(mp.polyval(coefficients, x) - value) / size for x, value, size in samples]
        previous, chosen = chosen, peaks(errors)
        while len(chosen) > terms + 1:
            chosen.pop(0 if abs(errors[chosen[0]]) < abs(errors[chosen[-1]]) else -1)
        if chosen == previous:
            return coefficients


def peaks(errors: list[Real]) -> list[int]:
    """Where each run of errors of one sign is largest."""
    found = [0]
    for i, error in enumerate(errors):
        if (error < 0) != (errors[found[-1]] < 0):
            found.append(i)
        elif abs(error) > abs(errors[found[-1]]):
            found[-1] = i
    return found


class Table(NamedTuple):
    """A polynomial for the Rust type `kind`."""

    kind: str
    name: str
    target: Target
    coefficients: list[float]
    unit: float = 1
    """What the polynomial is multiplied by. If not 1, its highest coefficient is 1."""

    def errors(self) -> np.ndarray:
        stored = [mp.mpf(float(TYPES[self.kind](c))) * self.unit for c in self.coefficients]
        samples = self.target.samples()
        return np.array([(mp.polyval(stored, x) - y) / size for x, y, size in samples], float)

    def worst_error(self) -> float:
        return float(abs(self.errors()).max())

    def polished(self) -> "Table":
        """The best of the tables whose lowest coefficients are within a step of the nearest."""
        x, _, size = np.array(self.target.samples(), float).T
        nearest = np.array(self.coefficients, TYPES[self.kind])
        moves = np.array([*itertools.product([0, -1, 1], repeat=min(len(nearest) - 1, 5))])
        steps = np.pad(moves, [(0, 0), (len(nearest) - moves.shape[1], 0)]) * np.spacing(nearest)
        errors = self.errors() + np.polyval(steps.T[..., None], x) * self.unit / size
        return self._replace(coefficients=(nearest + steps[abs(errors).max(1).argmin()]).tolist())


def tables() -> Iterator[Table]:
    def by_remez(kind: str, name: str, target: Target, terms: int) -> Table:
        fit = minimax(target, terms)
        unit = fit[0] if target is POWER else 1
        return Table(kind, name, target, [float(c / unit) for c in fit], float(unit)).polished()

    yield by_remez("f32", "EXP", EXP, 5)
    yield by_remez("f32", "ROUGH", EXP, 4)
    yield Table("f32", "REMAINDER", REMAINDER, chebyshev(REMAINDER, 5))
    yield by_remez("f32", "ROUGH_REMAINDER", REMAINDER, 4)
    yield by_remez("f32", "POWER", POWER, 6)
    yield Table("f32", "LOG", LOG, chebyshev(LOG, 3))
    yield by_remez("f32", "JS", jensen_shannon_up_to(16), 11)
    # Without its last coefficient, this one is the remainder's as well.
    yield Table("f64", "EXP", EXP, [*chebyshev(REMAINDER, 10), 1.0])
    yield by_remez("f64", "ROUGH", EXP, 9)
    yield by_remez("f64", "ROUGH_REMAINDER", REMAINDER, 8)
    yield by_remez("f64", "POWER", POWER, 10)
    yield Table("f64", "LOG", LOG, chebyshev(LOG, 7))
    yield Table("f64", "JS", target := jensen_shannon_up_to(30), chebyshev(target, 29))


def constants(table: Table) -> str:
    """The table in Rust."""
    if table.unit == 1:
        return f"const {table.name}_POLYNOMIAL: &[f64] = &{table.coefficients};"
    return (
        f"const {table.name}_POLYNOMIAL: &[f64] = &{table.coefficients[1:]};\n"
        f"const {table.name}_UNIT: f64 = {table.unit};"
    )


if __name__ == "__main__":
    for each in tables():
        error = each.worst_error()
        print(f"// {each.kind}: the worst error is {error:.3g}.\n{constants(each)}")

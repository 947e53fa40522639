//! Divergences as differences of sums, where those keep enough digits.
//!
//! These are the textbook formulas, but every term is measured from the row's top class, so that
//! confidence alone costs no digits. What does is members that nearly agree. Each function returns
//! NaN where its error may exceed the promised accuracy. `docs/error-bounds.md` derives the estimates.

use super::ensemble_stats::EnsembleStats;
use super::sum;
use crate::layout::{Job, Tile};
use crate::simd::{Real, Vector};

/// The share of the tolerance that an estimate of the error may take.
const BUDGET: f64 = 0.7;

/// `value` if `roundings` of them, and `underflow`, are within the tolerance.
#[inline(always)]
fn nan_unless_accurate<V: Vector>(value: V, roundings: V, underflow: V) -> V {
    let allowed = value.mul_add(BUDGET * V::Real::TOLERANCE, 1e-31);
    let error = roundings.mul_add(V::Real::ROUNDING, underflow);
    V::select(error.le(allowed) & value.lt(f64::INFINITY), value.abs(), f64::NAN)
}

/// An upper bound on the mean distance below the top of the classes that make up `mass`, times that mass.
#[inline(always)]
fn depth<V: Vector>(mass: V, classes: usize) -> V {
    // The exponent stands in for a logarithm: the bound is ln(classes / mass).
    let mass = mass.min(1.0);
    let log_classes = f64::from(classes.ilog2() + 1);
    (V::from(log_classes) - mass.max(V::Real::SMALLEST).split().0) * std::f64::consts::LN_2 * mass
}

/// `mean LSE(zᵢ) - LSE(mean zᵢ)`, from logits that are measured from a top class: the `mean` of the
/// members' log-sum-exps, and the centre's as `log_sum` above its `top`.
#[inline(always)]
pub fn information<V: Vector>(job: &Job, mean: V, log_sum: V, top: V) -> V {
    // Each logit is rounded at its own size, and so is their sum over members.
    let summing = sum::roundings(job.members.len());
    let roundings = depth(mean, job.classes)
        .mul_add(2.0, depth(log_sum, job.classes) * (1.0 + summing))
        + (mean + log_sum - top) * (4.0 + V::Real::POWER_ROUNDINGS + summing);
    nan_unless_accurate(
        (mean - log_sum) - top,
        roundings,
        V::from(job.classes as f64 * V::Real::SMALLEST),
    )
}

/// [`information`] from statistics that include the centre's.
#[inline(always)]
pub fn information_from_stats<V: Vector>(tile: &Tile<V>, stats: &EnsembleStats<V>) -> V {
    let mean = stats.mean(
        tile,
        #[inline(always)]
        |row| row.log_sum,
    );
    information(tile.job, mean, stats.centre.log_sum, stats.centre.max)
}

/// The pool's `entropy`, less the members' mean entropy.
#[inline(always)]
pub fn mutual_information<V: Vector>(tile: &Tile<V>, stats: &EnsembleStats<V>, entropy: V) -> V {
    let expected = stats.mean_entropy(tile);
    // The rounding of u moves both entropies alike, but the pool's long sum is its own.
    let roundings = entropy * (24.0 + 2.0 * sum::roundings(stats.members.len()));
    nan_unless_accurate(entropy - expected, roundings, V::from(0.0))
}

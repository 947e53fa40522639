//! KL and Bregman Information from the steps between members, with an estimate of their error.
//!
//! Let g be the first member's distribution, and d the steps from its logits to another member's. The
//! plain formula for the divergence of that member is `KL = ln Σ g eᵈ - Σ g d`. For small steps both
//! terms are of the size of d and KL is of the size of d², so it cancels. This form does not:
//!
//! ```text
//! A = Σ g d     R = Σ g (eᵈ - 1 - d)     KL = ln(1 + A + R) - A = R - (u - ln(1 + u)),  u = A + R
//! ```
//!
//! Adding a constant to all steps changes nothing. They are measured from a pivot that keeps A small,
//! and at which the top class of a confident row adds exactly nothing to either sum.
//!
//! Each block is treated as a distribution of its own, and blocks merge by the chain rule, so memory is
//! read once. Where the estimate is too large the result is NaN. `docs/error-bounds.md` derives it.

mod ensemble;
mod pair;
mod parts;
mod steps;

pub use pair::Pair;
pub use parts::{Parts, step};

use crate::layout::Job;
use crate::simd::{Real, Vector};

/// How far a step may be off. It is rounded at the size of the `drift`, and `1 - p` at the size of 1.
#[inline(always)]
fn step_rounding<V: Vector>(job: &Job, drift: V) -> V {
    drift.mul_add(2.5, if job.binary && job.probs { 1.0 } else { 0.0 }) * V::Real::ROUNDING
}

/// Steps that are off by `step` move KL by at most `step (√(2 KL rest) + min(KL, 2)) + step² rest`, where
/// `rest` is the mass off the top class. The root and the square are below this plus a quarter of the
/// tolerance.
#[inline(always)]
fn drift_error<V: Vector>(step: V, rest: V) -> V {
    step * step * rest * (2.0 / V::Real::TOLERANCE)
}

/// `value`, or NaN where it may miss the promised accuracy. `error` is that of its sums, and `rest` is
/// at least the mass off the top class.
#[inline(always)]
fn nan_unless_accurate<V: Vector>(job: &Job, parts: &Parts<V>, value: V, error: V, rest: V) -> V {
    let step = step_rounding(job, parts.drift);
    let drifted = step.mul_add(value.min(2.0), drift_error(step, rest.min(1.0)));
    // What remains of the tolerance is for the rounding of g and of large steps.
    let allowed = value.mul_add(0.45 * V::Real::TOLERANCE, 0.5e-30);
    // A step that is off by more than 1 could hide a class whose mass is too small to show in `rest`.
    let accurate =
        (error + drifted).le(allowed) & step.le(1.0) & parts.top.0.abs().lt(f64::INFINITY);
    V::select(accurate, value.abs(), f64::NAN)
}

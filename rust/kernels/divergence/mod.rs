//! Bregman Information and KL at one exponential per logit, with a bound on their error.
//!
//! Both are KL(g‖pᵢ) for a centre g: the geometric pool, or the first argument. With the steps
//! `d = zᵢ - centre`, less their mean or the step of the centre's top class,
//!
//! ```text
//! A = Σ g d     R = Σ g (eᵈ - 1 - d)     KL = ln(1 + A + R) - A
//! ```
//!
//! R has no cancellation and is of the size of KL, and the top class of a confident row adds exactly
//! nothing to either sum. Each block is treated as a distribution of its own, and blocks merge by
//! the chain rule, so memory is read once. Where the bound is too large the result is NaN.

mod centred;
mod members;
mod pair;
mod parts;

pub use parts::Parts;

use crate::Stop;
use crate::layout::{Block, Job, Tile};
use crate::simd::{Real, Vector};

/// How far a step may be off: it is rounded at the size of the `drift`, and `1 - p` at the size of 1.
#[inline(always)]
fn step_rounding<V: Vector>(job: &Job, drift: V) -> V {
    drift.mul_add(2.5, if job.binary && job.probs { 1.0 } else { 0.0 }) * V::Real::ROUNDING
}

/// Steps that are off by `step` move KL by at most `step (√(2 KL rest) + min(KL, 2)) + step² rest`, where
/// `rest` is the mass off the top class. The root and the square are below this plus a quarter of the tolerance.
#[inline(always)]
fn drift_error<V: Vector>(step: V, rest: V) -> V {
    step * step * rest * (2.0 / V::Real::TOLERANCE)
}

/// `kl`, or NaN where it may miss the promised accuracy. `error` is that of its sums.
#[inline(always)]
fn vouched<V: Vector>(job: &Job, parts: &Parts<V>, kl: V, error: V) -> V {
    let tolerance = V::Real::TOLERANCE;
    let step = step_rounding(job, parts.drift);
    let drifted = step.mul_add(kl.min(2.0), drift_error(step, parts.log_mass.abs().min(1.0)));
    // What remains of the tolerance is for the rounding of g and of large steps.
    let allowed = kl.mul_add(0.45 * tolerance, 0.5e-30);
    let sound = (error + parts.faint + drifted).le(allowed) & parts.top.0.abs().lt(f64::INFINITY);
    V::select(sound, kl.abs(), f64::NAN)
}

/// Leaves in `parts` what `sweep` makes of all the tile's blocks.
#[inline(always)]
fn gather<'a, V: Vector>(
    tile: &mut Tile<'a, V>,
    parts: &mut Parts<V>,
    sweep: impl Fn(&mut Block<'a, V>, &mut Parts<V>) + Sync,
) -> Result<(), Stop> {
    parts.fit(tile.weights().len())?;
    tile.stream(
        parts,
        sweep,
        #[inline(always)]
        |total, other| parts::merge(total, other),
    )
}

/// KL of the first member from the second.
pub fn kl<V: Vector>(tile: &mut Tile<V>, parts: &mut Parts<V>) -> Result<V, Stop> {
    V::enter(
        #[inline(always)]
        || {
            gather(
                tile,
                parts,
                #[inline(always)]
                |block, parts| pair::sweep(block, parts),
            )?;
            Ok(vouched(tile.job, parts, parts.members[1].kl, parts.members[1].error))
        },
    )
}

/// Bregman Information of the members, or with `left_out` of the means that each leave one out.
pub fn information<V: Vector>(
    tile: &mut Tile<V>,
    parts: &mut Parts<V>,
    left_out: bool,
) -> Result<V, Stop> {
    V::enter(
        #[inline(always)]
        || {
            gather(
                tile,
                parts,
                #[inline(always)]
                |block, parts| members::sweep(block, parts, left_out),
            )?;
            let (mut kl, mut error) = (V::from(0.0), V::from(0.0));
            for (part, &weight) in parts.members.iter().zip(tile.weights()) {
                kl = part.kl.mul_add(V::splat(weight), kl);
                error = part.error.mul_add(V::splat(weight), error);
            }
            Ok(vouched(tile.job, parts, kl, error))
        },
    )
}

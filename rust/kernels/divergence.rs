//! Bregman Information and KL at one exponential per logit, with a bound on their error.
//!
//! Both are KL(g‖pᵢ) for a centre g: the geometric pool, or the first argument. With the steps
//! `d = zᵢ - centre`, less the step of the centre's top class,
//!
//! ```text
//! A = Σ g d     R = Σ g (eᵈ - 1 - d)     KL = ln(1 + A + R) - A
//! ```
//!
//! R has no cancellation and is of the size of KL, and the top class of a confident row adds exactly
//! nothing to either sum. Each block is treated as a distribution of its own, and blocks merge by
//! the chain rule, so memory is read once. Where the bound is too large the result is NaN.

use std::f64::consts::LN_2;

use crate::Stop;
use crate::layout::Output::*;
use crate::layout::{Block, Tile};
use crate::simd::math::{exp, exp_in_range, log_in_range, log_or_nan, log1p, remainder};
use crate::simd::{Mask, Real, Vector};

/// g is held times 2^BOOST, so that classes far below the top still count, and are not subnormal.
const BOOST: f64 = 40.0;
/// The roundings that R and A may be off by, between the remainder and its sum.
const SUM_ROUNDINGS: f64 = 16.0;

/// What is compared with which centre.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Each member with their mean.
    Members,
    /// Each mean of all members but one, with their mean.
    LeftOut,
    /// The second member with the first.
    Pair,
}

/// One member's divergence from the centre, within a range of classes.
#[derive(Clone, Copy)]
struct Part<V> {
    kl: V,
    /// A bound on the error of `kl`, apart from what drift adds.
    error: V,
    /// The step of the top class.
    drift: V,
    /// `ln Σ g eᵈ`.
    shift: V,
}

/// All members within a range of classes.
#[derive(Clone)]
pub struct Parts<V> {
    /// The centre's top logit is the sum of these two: the first member's, and the mean step from it.
    top: (V, V),
    /// The centre's log-sum-exp, less its top logit.
    log_mass: V,
    /// The most that classes too faint for g add to any error. NaN if the range is beyond this kernel.
    faint: V,
    /// The largest step of a top class.
    drift: V,
    members: Vec<Part<V>>,
}

impl<V: Vector> Parts<V> {
    pub fn new(members: usize) -> Result<Self, Stop> {
        let zero = V::from(0.0);
        let members =
            crate::filled(members, Part { kl: zero, error: zero, drift: zero, shift: zero })?;
        Ok(Parts { top: (zero, zero), log_mass: zero, faint: zero, drift: zero, members })
    }
}

impl<V: Vector> Part<V> {
    /// From the sums A and R.
    #[inline(always)]
    fn new(linear: V, curved: V, drift: V) -> Self {
        let u = linear + curved;
        let log = log_in_range(u + 1.0, u);
        // The sums' errors reach KL through the logarithm. This is also huge or NaN wherever that is
        // out of range.
        let reach = (linear.abs() + curved) / (u + 1.0).max(V::Real::SMALLEST) + linear.abs();
        Part {
            kl: V::select(log.near_one, curved - log.gap, log.value - linear),
            error: V::select(log.near_one, curved, reach) * (SUM_ROUNDINGS * V::Real::ROUNDING),
            drift,
            shift: log.value,
        }
    }
}

/// Replaces the values by their steps from the first member, which are exact for close members.
/// Leaves that member's logits in `per_class[0]` and the mean step in `per_class[1]`. Returns NaN
/// where only some members mask a class that the first masks, and else 0.
#[inline(always)]
fn take_steps<V: Vector, const PROBS: bool>(block: &mut Block<V>, mode: Mode) -> V {
    let mut doubt = V::from(0.0);
    let [firsts, means] = &mut block.per_class;
    for (j, (base, mean)) in firsts[..block.len].iter_mut().zip(means).enumerate() {
        let first = block.values.row(0)[j];
        let masked = first.eq(if PROBS { 0.0 } else { f64::NEG_INFINITY });
        if masked.any() {
            for z in block.values.column(j) {
                doubt = V::select(masked & !z.eq(first), f64::NAN, doubt);
            }
        }
        let inverse = if PROBS { V::from(1.0) / first } else { first };
        let mut sum = V::from(0.0);
        for (z, &weight) in block.values.column_mut(j).zip(&block.weights).skip(1) {
            *z = if PROBS {
                log_or_nan(*z * inverse, (*z - first) * inverse).value
            } else {
                *z - first
            };
            sum = z.mul_add(V::splat(weight), sum);
        }
        block.values.row_mut(0)[j] = V::from(0.0);
        *base = if PROBS { crate::simd::math::ln(first) } else { first };
        *mean = if mode == Mode::Pair { V::from(0.0) } else { V::select(masked, 0.0, sum) };
    }
    block.spoil();
    block.lanes.sum(doubt)
}

/// Finds the centre's top class, and turns `per_class` into g, with 0 at the top, and the mean steps
/// less that of the top. Returns the sum of g.
#[inline(always)]
fn find_centre<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>) -> V {
    let lanes = block.lanes;
    let [bases, means] = &mut block.per_class;
    let (bases, means) = (&mut bases[..block.len], &mut means[..block.len]);
    let (_, top) = lanes.top(
        block.len,
        #[inline(always)]
        |j| bases[j] + means[j],
    );
    parts.top = (lanes.pick(bases, top), lanes.pick(means, top));
    let (top_base, top_mean) = parts.top;
    let all_masked = top_base.eq(f64::NEG_INFINITY);
    for (i, part) in parts.members.iter_mut().enumerate() {
        part.drift = V::select(all_masked, 0.0, lanes.pick(block.values.row(i), top));
    }
    let (mut k, step) = lanes.numbering::<V>();
    let mut rest = V::from(0.0);
    for (j, (base, mean)) in bases.iter_mut().zip(means).enumerate() {
        let masked = base.eq(f64::NEG_INFINITY);
        *mean = *mean - top_mean;
        let gap = (*base - top_base) + *mean;
        let g = exp_in_range(V::select(gap.gt(-depth::<V>()), gap, -depth::<V>()), BOOST);
        *base = V::select(k.eq(top), 0.0, g);
        (rest, k) = (rest + *base, k + step);
        if masked.any() {
            // A masked class takes the top class's steps, and so adds nothing.
            *mean = V::select(masked, 0.0, *mean);
            for (v, part) in block.values.column_mut(j).zip(&parts.members) {
                *v = V::select(masked, part.drift, *v);
            }
        }
    }
    let rest = lanes.sum(rest);
    parts.log_mass = log1p(rest * (-BOOST).exp2());
    rest + BOOST.exp2()
}

/// Classes further below the top than this are taken to be this far.
#[inline(always)]
fn depth<V: Vector>() -> f64 {
    V::Real::EXP_RANGE + BOOST * LN_2 - 8.0
}

#[inline(always)]
fn sweep<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>, mode: Mode) {
    let doubt = match block.job.probs {
        true => take_steps::<V, true>(block, mode),
        false => take_steps::<V, false>(block, mode),
    };
    let unit = V::from(1.0) / find_centre(block, parts);
    let (lanes, len, members) = (block.lanes, block.len, parts.members.len());
    let [g, means] = &mut block.per_class;
    let mut top_mean = parts.top.1;
    if mode == Mode::LeftOut {
        // Leaving a member out moves the mean by its step, times this.
        let factor = -1.0 / (members - 1) as f64;
        for (i, part) in parts.members.iter_mut().enumerate() {
            part.drift = part.drift * factor;
            for v in block.values.row_mut(i) {
                *v = *v * factor;
            }
        }
        for mean in &mut means[..len] {
            *mean = *mean * factor;
        }
        top_mean = top_mean * factor;
    }
    let (mut largest, mut drift) = (V::from(0.0), V::from(0.0));
    for (i, part) in parts.members.iter_mut().enumerate().skip(usize::from(mode == Mode::Pair)) {
        let (mut linear, mut curved, pivot) = (V::from(0.0), V::from(0.0), part.drift);
        let (mut ahead, mut first_ahead) = (block.ahead[i], block.ahead[0]);
        for ((&v, &g), &mean) in block.values.row(i).iter().zip(&g[..len]).zip(&means[..len]) {
            ahead.fetch::<V>();
            if mode == Mode::Pair {
                first_ahead.fetch::<V>();
            }
            let d = (v - pivot) - mean;
            largest = largest.max(d.abs());
            (linear, curved) = (d.mul_add(g, linear), remainder(d).mul_add(g, curved));
        }
        drift = drift.max(pivot.abs());
        *part = Part::new(lanes.sum(linear) * unit, lanes.sum(curved) * unit, pivot - top_mean);
    }
    let largest = lanes.max(largest);
    let faint = exp((largest - depth::<V>()).max(-V::Real::EXP_RANGE)) * block.classes.len() as f64;
    parts.faint = V::select(largest.lt(V::Real::EXP_RANGE), faint, f64::NAN) + doubt;
    parts.drift = drift;
}

/// The chain rule: the divergence over two ranges is the mean of those within them, plus that of a
/// two-class distribution with a class for each range.
#[inline(always)]
fn merge<V: Vector>(total: &mut Parts<V>, other: &Parts<V>) {
    let lead = (other.top.0 - total.top.0)
        + (other.top.1 - total.top.1)
        + (other.log_mass - total.log_mass);
    let swap = lead.gt(0.0);
    // The lighter range's mass over the heavier's. The lead is NaN if both are wholly masked.
    let counts = lead.abs().lt(V::Real::EXP_RANGE - 1.0);
    let ratio = V::select(counts, exp(-lead.abs()), 0.0);
    let share = ratio / (ratio + 1.0);
    let uncounted = V::select(counts | !lead.abs().lt(f64::INFINITY), 0.0, 8.0 * V::Real::SMALLEST);
    for (a, b) in total.members.iter_mut().zip(&other.members) {
        let (kl, shift, drift) = (
            V::swap_if(swap, a.kl, b.kl),
            V::swap_if(swap, a.shift, b.shift),
            V::swap_if(swap, a.drift, b.drift),
        );
        let error = V::swap_if(swap, a.error + total.faint, b.error + other.faint);
        let d = (drift.1 - drift.0) + (shift.1 - shift.0);
        let d = V::select(lead.abs().lt(f64::INFINITY), d, 0.0);
        let curved = V::select(d.abs().lt(V::Real::EXP_RANGE), remainder(d), f64::NAN);
        let between = Part::new(share * d, share * curved, drift.0);
        // A range's error counts by the larger of its shares in the centre and in the member.
        let (ratio, heavy) = (curved + d + 1.0, V::from(1.0) - share);
        let light_weight = ((share + uncounted) * ratio.max(1.0)).min(1.0);
        let heavy_weight = heavy / ratio.min(1.0).mul_add(share, heavy);
        *a = Part {
            kl: (kl.0 * heavy + kl.1 * share) + between.kl,
            error: error.0 * heavy_weight
                + error.1 * light_weight
                + between.error
                + uncounted * (curved + kl.1),
            drift: drift.0,
            shift: shift.0 + between.shift,
        };
    }
    total.top = (
        V::swap_if(swap, total.top.0, other.top.0).0,
        V::swap_if(swap, total.top.1, other.top.1).0,
    );
    total.log_mass = V::swap_if(swap, total.log_mass, other.log_mass).0 + log1p(ratio);
    total.faint = V::from(0.0);
    total.drift = total.drift.max(other.drift);
}

/// The mean divergence, or NaN where it may miss the promised accuracy.
fn divergence<V: Vector>(tile: &mut Tile<V>, parts: &mut Parts<V>, mode: Mode) -> Result<V, Stop> {
    V::enter(
        #[inline(always)]
        || {
            tile.scan(
                parts,
                #[inline(always)]
                |block, parts| sweep(block, parts, mode),
                #[inline(always)]
                |total, other| merge(total, other),
            )?;
            let (mut kl, mut error) = (V::from(0.0), V::from(0.0));
            if mode == Mode::Pair {
                (kl, error) = (parts.members[1].kl, parts.members[1].error);
            } else {
                for (part, &weight) in parts.members.iter().zip(tile.weights()) {
                    kl = part.kl.mul_add(V::splat(weight), kl);
                    error = part.error.mul_add(V::splat(weight), error);
                }
            }
            // Steps are rounded at the size of the drift, and 1 - p at the size of 1. A change of
            // the steps moves KL by at most that times Σ|p - g| off the top class.
            let complement = if tile.job.binary && tile.job.probs { 1.0 } else { 0.0 };
            let rounding = parts.drift.mul_add(3.0, complement) * V::Real::ROUNDING;
            let off_top = (kl * 2.0).abs().sqrt() * parts.log_mass.min(1.0).sqrt() + kl.min(2.0);
            let error = rounding.mul_add(off_top, error + parts.faint);
            // The other half of the tolerance is for the rounding of g and of large steps.
            let allowed = kl.mul_add(0.5 * V::Real::TOLERANCE, 0.5e-30);
            let sound = error.le(allowed) & parts.top.0.abs().lt(f64::INFINITY);
            Ok(V::select(sound, kl.max(0.0), f64::NAN))
        },
    )
}

#[inline(always)]
pub fn measure<V: Vector>(tile: &mut Tile<V>, parts: &mut Parts<V>) -> Result<(), Stop> {
    if tile.wants(&[KlDivergence]) {
        let kl = divergence(tile, parts, Mode::Pair)?;
        tile.emit_or_doubt(KlDivergence, kl);
        return Ok(());
    }
    let information = divergence(tile, parts, Mode::Members)?;
    tile.emit_or_doubt(BregmanInformation, information);
    if tile.wants(&[Jackknife]) {
        let left_out = divergence(tile, parts, Mode::LeftOut)?;
        tile.emit_or_doubt(Jackknife, super::jackknife(information, left_out, parts.members.len()));
    }
    Ok(())
}

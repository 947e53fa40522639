//! Divergences within a range of classes, and how ranges combine.

use std::f64::consts::LN_2;

use crate::Stop;
use crate::kernels::gradient::Normaliser;
use crate::layout::{PerMember, State, Tile};
use crate::simd::math::{
    NEAR_ONE, NEAR_ZERO, ROUGHNESS, Reduced, boosted, exp, log_gap, log_in_range, log_or_nan,
    log1p, remainder, remainder_near_zero, vanishing,
};
use crate::simd::{Mask, Real, Vector};

/// g is held times 2^BOOST, so that classes far below the top still count, and are not subnormal.
pub const BOOST: f64 = 40.0;
/// The roundings that R and A may be off by, between the remainder and its sum.
const SUM_ROUNDINGS: f64 = 16.0;

/// Classes further below the top than this are taken to be this far.
#[inline(always)]
pub fn depth<V: Vector>() -> f64 {
    V::Real::EXP_RANGE + BOOST * LN_2 - 8.0
}

/// From `p` to `q`. A class that both mask has no step.
#[inline(always)]
pub fn step<V: Vector, const PROBS: bool>(p: V, q: V) -> V {
    let step = if PROBS { log_or_nan(q / p, (q - p) / p).value } else { q - p };
    step.unless(p.eq(q))
}

/// g for a class whose logit is `gap` from the top's.
#[inline(always)]
pub fn boosted_weight<V: Vector>(gap: V) -> V {
    Reduced::new(gap.at_least(-depth::<V>()), boosted(BOOST)).rough_exp()
}

/// The most that `classes` too far down for g add to an error, given the `largest` step. NaN if that is
/// beyond the remainder's range.
#[inline(always)]
pub fn underflow_bound<V: Vector>(largest: V, classes: usize) -> V {
    // The power of two is near enough.
    let power = Reduced::new((largest - depth::<V>()).max(vanishing::<V>()), boosted(1.0));
    let bound = power.scale * classes as f64;
    V::select(largest.lt(V::Real::EXP_RANGE), bound, f64::NAN)
}

/// One member's divergence from the reference g, within a range of classes.
#[derive(Clone, Copy)]
pub struct Part<V> {
    pub kl: V,
    /// A bound on the error of `kl`, apart from what the rounding of steps adds.
    pub error: V,
    /// What the steps are measured from: the top class's, or their mean. No factor applies to it.
    pub pivot: V,
    /// `ln Σ g eᵈ`.
    pub shift: V,
}

/// The divergences of several rows from one reference, within a range of classes.
pub struct Parts<V> {
    /// The reference's top logit, as a sum of two so that a high level costs no digits.
    pub top: (V, V),
    /// Its log-sum-exp, less its top logit.
    pub log_mass: V,
    /// The most that classes too far down for g add to any error. NaN if the range is beyond this kernel.
    pub underflow: V,
    /// The largest of the members' pivots times the factor, at whose size steps are rounded.
    pub drift: V,
    pub members: PerMember<Part<V>>,
}

impl<V: Vector> State for Parts<V> {
    fn duplicate(&self) -> Result<Self, Stop> {
        Ok(Parts { members: self.members.duplicate()?, ..*self })
    }
}

impl<V: Vector> Parts<V> {
    pub fn empty() -> Self {
        let zero = V::from(0.0);
        Parts {
            top: (zero, zero),
            log_mass: zero,
            underflow: zero,
            drift: zero,
            members: PerMember::NONE,
        }
    }

    /// That of the member with this `part`, or else that of the reference, whose `log_sum` is given.
    #[inline(always)]
    pub fn normaliser(&self, tile: &Tile<V>, log_sum: V, part: Option<Part<V>>) -> Normaliser<V> {
        let reference = Normaliser { level: self.top.0, log_sum, shift: V::from(0.0) };
        match part {
            Some(part) => reference.moved(tile, part.pivot, part.shift),
            None => reference,
        }
    }

    #[inline(always)]
    pub fn fit(&mut self, members: usize) -> Result<(), Stop> {
        let zero = V::from(0.0);
        self.members.fit(members, Part { kl: zero, error: zero, pivot: zero, shift: zero })
    }
}

impl<V: Vector> Part<V> {
    /// Where only one class has a step `d`. Its weight is `g`, and `unit` is 1 over the sum of all.
    #[inline(always)]
    pub fn of_one_class(d: V, g: V, unit: V) -> Self {
        let curved = match d.abs().lt(NEAR_ZERO).all() {
            true => remainder_near_zero::<V, false>(d),
            false => remainder::<V, false>(d),
        };
        Self::new::<false>(d * g * unit, curved * g * unit, V::from(0.0))
    }

    /// From the sums A and R, of which R is of remainders that are `ROUGH` or not.
    #[inline(always)]
    pub fn new<const ROUGH: bool>(linear: V, curved: V, pivot: V) -> Self {
        let roughness = if ROUGH { ROUGHNESS * V::Real::TOLERANCE } else { 0.0 };
        let (u, relative) = (linear + curved, SUM_ROUNDINGS * V::Real::ROUNDING + roughness);
        if u.abs().lt(NEAR_ONE).all() {
            // The same bits as below, in half the time.
            let gap = log_gap(u);
            return Part {
                kl: curved - gap,
                error: (curved + gap) * relative,
                pivot,
                shift: u - gap,
            };
        }
        let log = log_in_range(u + 1.0, u);
        // The sums' errors reach KL through the logarithm. This is also huge or NaN wherever that is
        // out of range.
        let reach = (linear.abs() + curved) / (u + 1.0).max(V::Real::SMALLEST) + linear.abs();
        // A is rounded at the size of `Σ g |d|`, though it may be 0, and the logarithm bounds that size.
        let rounding = log.value.abs() * (2.5 * SUM_ROUNDINGS * V::Real::ROUNDING);
        Part {
            kl: V::select(log.near_one, curved - log.gap, log.value - linear),
            error: V::select(
                log.near_one,
                (curved + log.gap) * relative,
                reach.mul_add(relative, rounding),
            ),
            pivot,
            shift: log.value,
        }
    }
}

/// The chain rule: the divergence over two ranges is the mean of those within them, plus that of a
/// two-class distribution with a class for each range. `factor` is what steps were multiplied by.
#[inline(always)]
pub fn merge<V: Vector>(
    total: &mut Parts<V>,
    other: &Parts<V>,
    inverse_temperature: f64,
    factor: f64,
) {
    let lead = ((other.top.0 - total.top.0) + (other.top.1 - total.top.1)) * inverse_temperature
        + (other.log_mass - total.log_mass);
    let swap = lead.gt(0.0);
    // The lighter range's mass over the heavier's. The lead is NaN if both are wholly masked.
    let counts = lead.abs().lt(V::Real::EXP_RANGE - 1.0);
    let ratio = V::select(counts, exp(-lead.abs()), 0.0);
    let share = ratio / (ratio + 1.0);
    let uncounted = V::select(counts | !lead.abs().lt(f64::INFINITY), 0.0, 8.0 * V::Real::SMALLEST);
    for (a, b) in total.members.iter_mut().zip(other.members.iter()) {
        let (kl, shift, pivot) = (
            V::swap_if(swap, a.kl, b.kl),
            V::swap_if(swap, a.shift, b.shift),
            V::swap_if(swap, a.pivot, b.pivot),
        );
        let error = V::swap_if(swap, a.error + total.underflow, b.error + other.underflow);
        let d = (pivot.1 - pivot.0) * factor + (shift.1 - shift.0);
        let d = V::select(lead.abs().lt(f64::INFINITY), d, 0.0);
        let curved = V::select(d.abs().lt(V::Real::EXP_RANGE), remainder::<V, false>(d), f64::NAN);
        let between = Part::new::<false>(share * d, share * curved, pivot.0);
        // A range's error counts by the larger of its shares in the reference and in the member.
        let (ratio, heavy) = (curved + d + 1.0, V::from(1.0) - share);
        let light_weight = ((share + uncounted) * ratio.max(1.0)).min(1.0);
        let heavy_weight = heavy / ratio.min(1.0).mul_add(share, heavy);
        let joint = (kl.0 * heavy + kl.1 * share) + between.kl;
        *a = Part {
            kl: joint,
            error: joint * V::Real::ROUNDING
                + error.0 * heavy_weight
                + error.1 * light_weight
                + between.error
                + uncounted * (curved + kl.1),
            pivot: pivot.0,
            shift: shift.0 + between.shift,
        };
    }
    total.top = (
        V::swap_if(swap, total.top.0, other.top.0).0,
        V::swap_if(swap, total.top.1, other.top.1).0,
    );
    total.log_mass = V::swap_if(swap, total.log_mass, other.log_mass).0 + log1p(ratio);
    total.underflow = V::from(0.0);
    total.drift = total.drift.max(other.drift);
}

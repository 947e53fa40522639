//! The sums A and R of one member, with its steps measured from their mean.
//!
//! In a confident row that mean rounds to the top class's own step, so that class adds exactly nothing.
//! Elsewhere A is only what rounding left, so nothing cancels and a rough remainder will do.

use super::step_rounding;
use crate::layout::{Ahead, Job, Lanes};
use crate::simd::math::{NEAR_ZERO, remainder, remainder_near_zero};
use crate::simd::{Mask, Real, Vector};

/// What a first loop over the steps found.
pub struct Steps<V> {
    /// Their mean under g.
    pub pivot: V,
    /// Each lane's least and largest.
    pub range: [V; 2],
}

pub struct Centred<V: Vector> {
    /// A and R, times the sum of g.
    pub linear: V,
    pub curved: V,
    /// Each lane's largest `|d|`.
    pub largest: V,
    /// Where R is so small, or the pivot so large, that its roundings matter.
    pub delicate: V::Mask,
}

/// A range with nothing in it yet.
#[inline(always)]
pub fn no_range<V: Vector>() -> [V; 2] {
    [V::from(f64::INFINITY), V::from(f64::NEG_INFINITY)]
}

#[inline(always)]
pub fn widened<V: Vector>([least, most]: [V; 2], step: V) -> [V; 2] {
    [least.min(step), most.max(step)]
}

#[inline(always)]
fn curve<V: Vector, const SMALL: bool>(g: &[V], d: impl Fn(usize) -> V, mut ahead: Ahead) -> V {
    let mut curved = V::from(0.0);
    for (j, &g) in g.iter().enumerate() {
        ahead.fetch::<V>();
        let d = d(j);
        let rest = if SMALL { remainder_near_zero::<V, true>(d) } else { remainder::<V, true>(d) };
        curved = rest.mul_add(g, curved);
    }
    curved
}

impl<V: Vector> Centred<V> {
    /// For the steps `step(j)` of the classes with weights `g`, which sum to `mass`.
    #[inline(always)]
    pub fn new(
        (job, lanes): (&Job, Lanes),
        (g, mass): (&[V], V),
        step: impl Fn(usize) -> V,
        Steps { pivot, range: [least, most] }: Steps<V>,
        ahead: Ahead,
    ) -> Self {
        let largest = (most - pivot).max(pivot - least);
        macro_rules! curve {
            ($small:literal) => {
                curve::<V, $small>(
                    g,
                    #[inline(always)]
                    |j| step(j) - pivot,
                    ahead,
                )
            };
        }
        let curved =
            lanes.sum(if largest.lt(NEAR_ZERO).all() { curve!(true) } else { curve!(false) });
        // The most that A can be. Leaving it out moves KL by A (A / 2 + R).
        let left = step_rounding(job, pivot.abs()) * (g.len() + 4) as f64;
        let delicate = (curved * (0.1 * V::Real::TOLERANCE)).lt(left * left.mul_add(mass, curved));
        let mut linear = V::from(0.0);
        if delicate.any() {
            for (j, &g) in g.iter().enumerate() {
                linear = (step(j) - pivot).mul_add(g, linear);
            }
            linear = lanes.sum(linear).unless(!delicate);
        }
        Centred { linear, curved, largest, delicate }
    }
}

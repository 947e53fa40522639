//! The sums A and R of one member, with its steps measured from their mean.
//!
//! In a confident row that mean rounds to the top class's own step, so that class adds exactly nothing.
//! Elsewhere A is only what rounding left, so nothing cancels and a rough remainder will do.

use crate::layout::{Ahead, Lanes};
use crate::simd::math::{NEAR_ZERO, remainder, remainder_near_zero};
use crate::simd::{Mask, Vector};

/// The steps, and what a first loop over them found.
pub struct Steps<'a, V> {
    pub steps: &'a [V],
    /// Their mean under g.
    pub pivot: V,
    /// Each lane's least and largest.
    pub range: [V; 2],
}

pub struct Centred<V> {
    /// A and R, times the sum of g.
    pub linear: V,
    pub curved: V,
    /// Each lane's largest `|d|`.
    pub largest: V,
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
fn sums<V: Vector, const SMALL: bool>(g: &[V], steps: &[V], pivot: V, mut ahead: Ahead) -> (V, V) {
    let (mut linear, mut curved) = (V::from(0.0), V::from(0.0));
    for (&g, &step) in g.iter().zip(steps) {
        ahead.fetch::<V>();
        let d = step - pivot;
        let rest = if SMALL { remainder_near_zero::<V, true>(d) } else { remainder::<V, true>(d) };
        (linear, curved) = (d.mul_add(g, linear), rest.mul_add(g, curved));
    }
    (linear, curved)
}

impl<V: Vector> Centred<V> {
    /// For classes with weights `g`.
    #[inline(always)]
    pub fn new(lanes: Lanes, g: &[V], steps: Steps<V>, ahead: Ahead) -> Self {
        let Steps { steps, pivot, range: [least, most] } = steps;
        let largest = (most - pivot).max(pivot - least);
        let (linear, curved) = match largest.lt(NEAR_ZERO).all() {
            true => sums::<V, true>(g, steps, pivot, ahead),
            false => sums::<V, false>(g, steps, pivot, ahead),
        };
        Centred { linear: lanes.sum(linear), curved: lanes.sum(curved), largest }
    }
}

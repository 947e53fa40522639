//! One member's divergence from the reference, within a block.
//!
//! The pivot is the mean of the steps under g. In a confident row that rounds to the top class's own
//! step, and elsewhere it leaves in A only what rounding left. So one loop finds the mean, and a second
//! sums A and R. Short loops also keep the CPU busier than one long chain of dependent operations.

use super::parts::{BOOST, Part, depth, step};
use crate::kernels::sum;
use crate::layout::{Lanes, Prefetcher, RowView};
use crate::simd::math::{NEAR_ZERO, Reduced, add_remainder, add_remainder_near_zero, boosted};
use crate::simd::{Mask, Real, Vector, pipeline};

/// Fills `g` with `exp((z - top) / temperature)` times 2^BOOST, where `top` is the largest of the `logits`.
#[inline(always)]
pub fn weigh<V: Vector>(
    (logits, inverse_temperature): (RowView<V>, V),
    top: V,
    g: &mut [V],
    mut prefetcher: Prefetcher,
) {
    // What g is measured from stays finite in a block that is wholly masked.
    let base = top.max(-V::Real::LARGEST);
    pipeline(
        g.len(),
        #[inline(always)]
        |j| {
            prefetcher.fetch::<V>();
            ((logits.get(j) - base) * inverse_temperature).at_least(-depth::<V>())
        },
        #[inline(always)]
        |_, gap| Reduced::new(gap, boosted(BOOST)),
        #[inline(always)]
        |j, gap| g[j] = gap.rough_exp(),
    );
}

/// The sum of `g` off one top class, whose value in `row` is `top`. `mass` is the whole sum.
#[inline(always)]
pub fn mass_off_top<V: Vector>(lanes: Lanes, row: RowView<V>, top: V, g: &[V], mass: V) -> V {
    let mut lower = V::from(0.0);
    for run in sum::runs(g.len()) {
        let mut sum = V::from(0.0);
        for j in run {
            sum += g[j].unless(row.get(j).eq(top));
        }
        lower += sum;
    }
    // That has left out every class that ties for the top. With a tie, subtracting cannot cancel.
    let rest = mass - BOOST.exp2();
    V::select(rest.abs().lt(BOOST.exp2() / 2.0), lanes.sum(lower), rest)
}

/// The steps from one row to another.
pub struct Steps<'s, V> {
    pub row: &'s mut [V],
    /// The sum of g.
    pub mass: V,
    pub pivot: V,
    /// What is yet to be subtracted from `row`: the pivot, or 0.
    pub origin: V,
    /// Each lane's largest distance from the pivot.
    pub largest: V,
}

impl<'s, V: Vector> Steps<'s, V> {
    #[inline(always)]
    pub fn take<const PROBS: bool>(
        lanes: Lanes,
        [from, to]: [RowView<V>; 2],
        g: &[V],
        row: &'s mut [V],
        mut prefetcher: Prefetcher,
    ) -> Self {
        // Only the last vector is likely to hold masks. If another does, the mean is NaN.
        let (row, mut masks_from) = (&mut row[..g.len()], if PROBS { 0 } else { g.len() - 1 });
        loop {
            let (mut mass, mut mean) = (V::from(0.0), V::from(0.0));
            let (mut least, mut most) = (V::from(f64::INFINITY), V::from(f64::NEG_INFINITY));
            macro_rules! each {
                ($range:expr, |$j:ident| $step:expr) => {
                    for $j in $range {
                        prefetcher.fetch::<V>();
                        row[$j] = $step;
                        (mass, mean) = (mass + g[$j], row[$j].mul_add(g[$j], mean));
                        (least, most) = (least.min(row[$j]), most.max(row[$j]));
                    }
                };
            }
            each!(0..masks_from.min(g.len()), |j| to.get(j) - from.get(j));
            each!(masks_from..g.len(), |j| step::<V, PROBS>(from.get(j), to.get(j)));
            if masks_from == 0 || !mean.is_nan().any() {
                let mass = lanes.sum(mass);
                let pivot = lanes.sum(mean) / mass;
                let largest = (most - pivot).max(pivot - least);
                return Steps { row, mass, pivot, origin: pivot, largest };
            }
            masks_from = 0;
        }
    }

    /// Multiplies every step from the pivot by `factor`. The pivot itself stays in the logits' units.
    #[inline(always)]
    pub fn scale(&mut self, factor: f64) {
        if factor == 1.0 {
            return;
        }
        for step in &mut *self.row {
            *step = (*step - self.origin) * factor;
        }
        (self.origin, self.largest) = (V::from(0.0), self.largest * factor.abs());
    }

    /// The divergence, from remainders that are `ROUGH` or not. On the way it shows each vector's index
    /// and its steps from the pivot to `visit`.
    #[inline(always)]
    pub fn divergence<const ROUGH: bool>(
        &self,
        lanes: Lanes,
        g: &[V],
        mut prefetcher: Prefetcher,
        mut visit: impl FnMut(usize, V),
    ) -> Part<V> {
        let (row, origin) = (&self.row[..g.len()], self.origin);
        let (mut linear, mut curved) = (V::from(0.0), V::from(0.0));
        macro_rules! each {
            ($add_remainder:ident) => {
                for run in sum::runs(g.len()) {
                    let mut sums = (V::from(0.0), V::from(0.0));
                    for j in run {
                        prefetcher.fetch::<V>();
                        let d = row[j] - origin;
                        visit(j, d);
                        sums.0 = d.mul_add(g[j], sums.0);
                        sums.1 = $add_remainder::<V, ROUGH>(sums.1, g[j], d);
                    }
                    (linear, curved) = (linear + sums.0, curved + sums.1);
                }
            };
        }
        // Both give the same bits, but the first needs no exponential.
        match self.largest.lt(NEAR_ZERO).all() {
            true => each!(add_remainder_near_zero),
            false => each!(add_remainder),
        }
        let unit = V::from(1.0) / self.mass;
        Part::new::<ROUGH>(lanes.sum(linear) * unit, lanes.sum(curved) * unit, self.pivot)
    }
}

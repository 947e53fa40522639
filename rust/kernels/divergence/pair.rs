//! KL of a pair.
//!
//! The pivot is the mean of the steps under g. In a confident row that rounds to the top class's own
//! step. Elsewhere it leaves in A only what rounding left, so nothing cancels, and rough exponentials
//! will do.

use super::parts::{self, BOOST, Part, Parts, boosted_weight, depth, step, underflow_bound};
use super::{drift_error, nan_unless_accurate, step_rounding};
use crate::Stop;
use crate::kernels::comparison::Comparison;
use crate::layout::{Block, Prefetcher, Read, RowView, Scratch, State, Table, Tile};
use crate::simd::math::{
    NEAR_ZERO, Reduced, boosted, ln, log_in_range, remainder, remainder_near_zero,
};
use crate::simd::{Mask, Real, Vector, pipeline};

/// The top probability of a block, or more if dividing by it could overflow.
#[inline(always)]
fn least_top<V: Vector>(top: V) -> V {
    top.max(BOOST.exp2() * V::Real::SMALLEST)
}

/// Of one block.
struct Sums<V> {
    /// The first member's top value.
    top: V,
    /// The sum of g off the top class.
    rest: V,
    /// The largest `|d|`.
    largest: V,
    part: Part<V>,
}

/// Fills `g`, and sums the block. It takes three short loops, because one long one would run out of
/// registers.
#[inline(always)]
fn sums<V: Vector, const PROBS: bool>(table: Table<V>, g: &mut [V], steps: &mut [V]) -> Sums<V> {
    let (first, second, lanes, len) = (table.row(0), table.row(1), table.lanes, g.len());
    let (top, mut prefetcher) = (lanes.largest(first), table.prefetcher(0));
    // What g is measured from stays finite in a block that is wholly masked.
    let base = match PROBS {
        true => V::from(BOOST.exp2()) / least_top(top),
        false => top.max(-V::Real::LARGEST),
    };
    pipeline(
        len,
        #[inline(always)]
        |j| {
            prefetcher.fetch::<V>();
            (first.get(j) - base).at_least(-depth::<V>())
        },
        #[inline(always)]
        |_, gap| Reduced::new(gap, boosted(BOOST)),
        #[inline(always)]
        |j, gap| {
            g[j] =
                if PROBS { first.get(j).mul_add(base, V::Real::SMALLEST) } else { gap.rough_exp() }
        },
    );
    // Only the last vector is likely to hold masks. If another does, the mean is NaN.
    let (mut mass, mut mean, mut range) = take_steps::<V, PROBS>(first, second, g, steps, len - 1);
    if !PROBS && mean.is_nan().any() {
        (mass, mean, range) = take_steps::<V, PROBS>(first, second, g, steps, 0);
    }
    let mass = lanes.sum(mass);
    let unit = V::from(1.0) / mass;
    let pivot = lanes.sum(mean) / mass;
    let largest = (range[1] - pivot).max(pivot - range[0]);
    let (linear, curved) = match largest.lt(NEAR_ZERO).all() {
        true => remainders::<V, true>(g, steps, pivot, table.prefetcher(1)),
        false => remainders::<V, false>(g, steps, pivot, table.prefetcher(1)),
    };
    let (linear, curved) = (lanes.sum(linear), lanes.sum(curved));
    // This is off by roundings of the top class, which matters where R is as small as the error
    // that they would hide.
    let mut rest = mass - BOOST.exp2();
    let hidden = drift_error(step_rounding(table.job, pivot.abs()), mass * V::Real::ROUNDING);
    let tiny = (curved * (0.01 * V::Real::TOLERANCE)).lt(hidden * (len + 4) as f64);
    if tiny.any() {
        let mut lower = V::from(0.0);
        for (j, &g) in g.iter().enumerate() {
            lower += g.unless(first.get(j).eq(top));
        }
        rest = V::select(tiny & rest.abs().lt(BOOST.exp2() / 2.0), lanes.sum(lower), rest);
    }
    let part = Part::new::<true>(linear * unit, curved * unit, pivot);
    Sums { top, rest, largest: lanes.max(largest), part }
}

/// Fills `steps`, and returns each lane's `Σ g`, `Σ g step` and least and largest step. Masks are minded
/// from vector `masks_from` on.
#[inline(always)]
fn take_steps<V: Vector, const PROBS: bool>(
    first: RowView<V>,
    second: RowView<V>,
    g: &[V],
    steps: &mut [V],
    masks_from: usize,
) -> (V, V, [V; 2]) {
    let (mut mass, mut mean) = (V::from(0.0), V::from(0.0));
    let (mut least, mut most) = (V::from(f64::INFINITY), V::from(f64::NEG_INFINITY));
    let (masks_from, steps) =
        (if PROBS { 0 } else { masks_from.min(g.len()) }, &mut steps[..g.len()]);
    macro_rules! each {
        ($range:expr, |$from:ident, $to:ident| $step:expr) => {
            for j in $range {
                let ($from, $to) = (first.get(j), second.get(j));
                steps[j] = $step;
                (mass, mean) = (mass + g[j], steps[j].mul_add(g[j], mean));
                (least, most) = (least.min(steps[j]), most.max(steps[j]));
            }
        };
    }
    each!(0..masks_from, |from, to| to - from);
    each!(masks_from..g.len(), |from, to| step::<V, PROBS>(from, to));
    (mass, mean, [least, most])
}

/// Each lane's share of A and R, times the sum of g. `SMALL` promises that all `|d| < NEAR_ZERO`.
#[inline(always)]
fn remainders<V: Vector, const SMALL: bool>(
    g: &[V],
    steps: &[V],
    pivot: V,
    mut prefetcher: Prefetcher,
) -> (V, V) {
    let (mut linear, mut curved) = (V::from(0.0), V::from(0.0));
    for (&g, &step) in g.iter().zip(steps) {
        prefetcher.fetch::<V>();
        let d = step - pivot;
        let rest = if SMALL { remainder_near_zero::<V, true>(d) } else { remainder::<V, true>(d) };
        (linear, curved) = (d.mul_add(g, linear), rest.mul_add(g, curved));
    }
    (linear, curved)
}

/// [`sums`] for two classes of logits, of which the top one adds nothing.
#[inline(always)]
fn two_classes<V: Vector>(table: Table<V>, g: &mut [V]) -> Sums<V> {
    for mut prefetcher in [table.prefetcher(0), table.prefetcher(1)] {
        prefetcher.fetch::<V>();
        prefetcher.fetch::<V>();
    }
    let (p, q) = (table.row(0), table.row(1));
    let swap = p.get(1).gt(p.get(0));
    let (p, q) = (V::swap_if(swap, p.get(0), p.get(1)), V::swap_if(swap, q.get(0), q.get(1)));
    let (pivot, rest) = (step::<V, false>(p.0, q.0), boosted_weight(p.1 - p.0));
    let d = step::<V, false>(p.1, q.1) - pivot;
    (g[0], g[1]) = V::swap_if(swap, V::from(BOOST.exp2()), rest);
    let part = Part::of_one_class(d, rest, V::from(1.0) / (rest + BOOST.exp2()));
    Sums { top: p.0, rest, largest: d.abs(), part: Part { pivot, ..part } }
}

/// All that a scan of a pair finds within a range of classes.
pub struct Pair<V> {
    /// With the second member as its only one.
    parts: Parts<V>,
    pub comparison: Comparison<V>,
}

impl<V: Vector> State for Pair<V> {
    fn duplicate(&self) -> Result<Self, Stop> {
        Ok(Pair { parts: self.parts.duplicate()?, ..*self })
    }
}

impl<V: Vector> Pair<V> {
    pub fn empty() -> Self {
        Pair { parts: Parts::empty(), comparison: Comparison::empty() }
    }

    #[inline(always)]
    pub fn part(&self) -> Part<V> {
        self.parts.members[0]
    }

    /// The size at which steps were rounded.
    #[inline(always)]
    pub fn drift(&self) -> V {
        self.parts.drift
    }

    #[inline(always)]
    fn read(&mut self, block: &mut Block<V>, scratch: &mut Scratch<V>, comparing: bool) {
        let (table, [g, steps]) = (block.table(Read::Stored), scratch.rows.lend());
        let Sums { mut top, rest, largest, part } = match table.job.probs {
            true => sums::<V, true>(table, g, steps),
            false if table.job.classes == 2 => two_classes(table, g),
            false => sums::<V, false>(table, g, steps),
        };
        if table.job.probs {
            top = V::select(top.eq(0.0), f64::NEG_INFINITY, ln(least_top(top)));
        }
        let (parts, rest) = (&mut self.parts, rest * (-BOOST).exp2());
        (parts.members[0], parts.top) = (part, (top, V::from(0.0)));
        parts.underflow = underflow_bound(largest, table.classes.len());
        parts.drift = part.pivot.abs();
        // Alone, a block's log-mass serves only to bound the error, for which `rest` will do.
        parts.log_mass = match table.whole {
            true => rest,
            false => log_in_range((rest + 1.0).max(V::Real::SMALLEST), rest).value,
        };
        if comparing {
            self.comparison.read(table, g, top);
        }
    }

    /// KL of the first member from the second. If `comparing`, it also fills `comparison`.
    pub fn kl(&mut self, tile: &mut Tile<V>, comparing: bool) -> Result<V, Stop> {
        vectorised!({
            self.parts.fit(1)?;
            tile.scan(
                self,
                #[inline(always)]
                |block, scratch, pair| pair.read(block, scratch, comparing),
                #[inline(always)]
                |pair, later| {
                    parts::merge(&mut pair.parts, &later.parts);
                    if comparing {
                        pair.comparison.merge(&later.comparison);
                    }
                },
            )?;
            let (parts, part) = (&self.parts, self.part());
            let error = part.error + parts.underflow;
            Ok(nan_unless_accurate(tile.job, parts, part.kl, error, parts.log_mass.abs()))
        })
    }
}

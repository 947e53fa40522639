//! KL of a pair. Nothing in it cancels, so rough exponentials will do.

use super::parts::{self, BOOST, Part, Parts, boosted_weight, step, underflow_bound};
use super::steps::{Steps, mass_off_top, weigh};
use super::{drift_error, nan_unless_accurate, step_rounding};
use crate::Stop;
use crate::kernels::comparison::Comparison;
use crate::kernels::gradient::Normaliser;
use crate::kernels::row_stats::RowStats;
use crate::layout::{Block, Read, Scratch, State, Table, Tile};
use crate::simd::math::{ln, log_in_range, log1p};
use crate::simd::{Mask, Real, Vector};

/// The top probability of a block, or more if dividing by it could overflow.
#[inline(always)]
fn least_top<V: Vector>(top: V) -> V {
    top.max(BOOST.exp2() * V::Real::SMALLEST)
}

/// Of one block.
struct Sums<V> {
    /// The first member's top value.
    top: V,
    /// The sum of g off the top class, for KL's error estimate.
    rest: V,
    /// The same with all its digits, if `comparing`.
    exact_rest: V,
    /// The largest `|d|`.
    largest: V,
    part: Part<V>,
}

#[inline(always)]
fn sums<V: Vector, const PROBS: bool>(
    table: Table<V>,
    [g, steps]: [&mut [V]; 2],
    comparing: bool,
) -> Sums<V> {
    let (first, lanes, mut prefetcher) = (table.row(0), table.lanes, table.prefetcher(0));
    let top = lanes.largest(first);
    if PROBS {
        let scale = V::from(BOOST.exp2()) / least_top(top);
        for (j, g) in g.iter_mut().enumerate() {
            prefetcher.fetch::<V>();
            *g = first.get(j).mul_add(scale, V::Real::SMALLEST);
        }
    } else {
        weigh((first, table.inverse_temperature()), top, g, prefetcher);
    }
    let [early, late] = table.prefetcher(1).halves::<V>(g.len());
    let mut steps = Steps::take::<PROBS>(lanes, [first, table.row(1)], g, steps, early);
    steps.scale(table.job.inverse_temperature);
    let part = steps.divergence::<true>(lanes, g, late, |_, _| {});
    // The error estimate needs the rest. Subtracting the top class loses it in a very confident row,
    // which matters only if KL is tiny too. Only then is it summed on its own.
    let mut rest = steps.mass - BOOST.exp2();
    let drift = part.pivot.abs() * table.inverse_temperature();
    let hidden = drift_error(step_rounding(table.job, drift), V::from(V::Real::ROUNDING));
    let tiny = (part.kl * (0.01 * V::Real::TOLERANCE)).lt(hidden * (g.len() + 4) as f64);
    let mut exact = rest;
    if comparing || tiny.any() {
        exact = mass_off_top(lanes, first, top, g, steps.mass);
        rest = V::select(tiny, exact, rest);
    }
    Sums { top, rest, exact_rest: exact, largest: lanes.max(steps.largest), part }
}

/// [`sums`] for two classes of logits, of which the top one adds nothing.
#[inline(always)]
fn two_classes<V: Vector>(table: Table<V>) -> Sums<V> {
    for mut prefetcher in [table.prefetcher(0), table.prefetcher(1)] {
        prefetcher.fetch::<V>();
        prefetcher.fetch::<V>();
    }
    let (p, q) = (table.row(0), table.row(1));
    let swap = p.get(1).gt(p.get(0));
    let (p, q) = (V::swap_if(swap, p.get(0), p.get(1)), V::swap_if(swap, q.get(0), q.get(1)));
    let scale = table.inverse_temperature();
    let (pivot, rest) = (step::<V, false>(p.0, q.0), boosted_weight((p.1 - p.0) * scale));
    let d = (step::<V, false>(p.1, q.1) - pivot) * scale;
    let part = Part::of_one_class(d, rest, V::from(1.0) / (rest + BOOST.exp2()));
    Sums { top: p.0, rest, exact_rest: rest, largest: d.abs(), part: Part { pivot, ..part } }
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
        let table = block.table(Read::Stored);
        let Sums { mut top, rest, exact_rest, largest, part } = match table.job.probs {
            true => sums::<V, true>(table, scratch.rows.lend(), comparing),
            false if table.job.classes == 2 => two_classes(table),
            false => sums::<V, false>(table, scratch.rows.lend(), comparing),
        };
        if table.job.probs {
            top = V::select(top.eq(0.0), f64::NEG_INFINITY, ln(least_top(top)));
        }
        let (parts, rest) = (&mut self.parts, rest * (-BOOST).exp2());
        (parts.members[0], parts.top) = (part, (top, V::from(0.0)));
        parts.underflow = underflow_bound(largest, table.classes.len());
        parts.drift = part.pivot.abs() * table.inverse_temperature();
        // Alone, a block's log-mass serves only to bound the error, for which `rest` will do.
        parts.log_mass = match table.whole {
            true => rest,
            false => log_in_range((rest + 1.0).max(V::Real::SMALLEST), rest).value,
        };
        if comparing {
            let rest = exact_rest * (-BOOST).exp2();
            self.comparison.read(table, RowStats::new(top, table.inverse_temperature(), rest));
        }
    }

    /// KL of the first member from the second. If `comparing`, it also fills `comparison`.
    pub fn kl(&mut self, tile: &mut Tile<V>, comparing: bool) -> Result<V, Stop> {
        vectorised!({
            self.parts.fit(1)?;
            let scale = tile.job.inverse_temperature;
            tile.scan(
                self,
                #[inline(always)]
                |block, scratch, pair| pair.read(block, scratch, comparing),
                #[inline(always)]
                |pair, later| {
                    parts::merge(&mut pair.parts, &later.parts, scale, scale);
                    if comparing {
                        pair.comparison.merge(&later.comparison);
                    }
                },
            )?;
            let (parts, part) = (&self.parts, self.part());
            let error = part.error + parts.underflow;
            let kl = nan_unless_accurate(tile.job, parts, part.kl, error, parts.log_mass.abs());
            Normaliser::save(
                tile,
                kl,
                #[inline(always)]
                |i| {
                    let log_sum =
                        if tile.is_whole() { log1p(parts.log_mass) } else { parts.log_mass };
                    parts.normaliser(tile, log_sum, (i == 1).then_some(part))
                },
            );
            Ok(kl)
        })
    }
}

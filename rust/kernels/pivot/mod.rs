//! Bregman Information by the textbook formula, `mean LSE(zᵢ) - LSE(mean zᵢ)`, at the fewest operations
//! per logit.
//!
//! The plain way measures each member from its own maximum, which takes a loop to find. Here all are
//! measured from one pivot, the first member's top class, and that class is left out of every sum so that
//! a confident row keeps its digits. A member that puts another class far above the pivot makes its sum
//! overflow, and the instance then goes the plain way.

mod sweeps;

use std::f64::consts::{LN_2, LOG2_E};

use super::gradient::Normaliser;
use super::sum::{ClassSums, Sum};
use super::textbook;
use crate::Stop;
use crate::layout::{Block, Job, MemberRow, PerMember, Read, RowView, Scratch, State, Tile};
use crate::simd::math::{Origin, Power, boosted, exp, ln, log1p};
use crate::simd::{Mask, Real, Vector};

/// Pivots over the temperature lie within this of 0, so that an [`Origin`] is off by less than the root of a rounding.
const LEVEL: f64 = 2000.0;
/// The pivot of a block with nothing that high, so far below that it adds nothing.
const FLOOR: f64 = -2800.0;

/// With `x = (z - pivot) / temperature`, a row's log-sum-exp lies `ln(1 + rest)` above the pivot's.
#[derive(Clone, Copy)]
struct Row<V> {
    pivot: V,
    /// `Σ eˣ` over the other classes.
    rest: V,
}

pub struct Sums<V> {
    members: PerMember<Row<V>>,
    /// `rest` for the members' mean x.
    centre: V,
    weighted: bool,
    temperature: f64,
    /// Whether a weight is so small that it could offset a finite mask, whose exponent overflows here.
    tiny_weight: bool,
}

impl<V: Vector> State for Sums<V> {
    fn duplicate(&self) -> Result<Self, Stop> {
        Ok(Sums { members: self.members.duplicate()?, ..*self })
    }
}

impl<V: Vector> Sums<V> {
    pub fn new(job: &Job) -> Self {
        Sums {
            members: PerMember::NONE,
            centre: V::from(0.0),
            weighted: job.is_weighted(),
            temperature: 1.0 / job.inverse_temperature,
            tiny_weight: job.members.iter().any(|member| member.weight * V::Real::LARGEST < 1e4),
        }
    }

    /// Becomes the sums of one block.
    #[inline(always)]
    fn read<const PROBS: bool, const WEIGHTED: bool>(
        &mut self,
        block: &mut Block<V>,
        scratch: &mut Scratch<V>,
    ) {
        let (lanes, whole, count) = (block.lanes, block.whole, self.members.len());
        let share = if WEIGHTED { V::from(1.0) } else { V::splat(block.weights[0]) };
        let (top, class) = lanes.top_of(block.first());
        let (level, floor) = (LEVEL * self.temperature, FLOOR * self.temperature);
        let slope = V::from(LOG2_E * block.job.inverse_temperature);
        // A block that the first member masks whole has no pivot, and the others must mask it too.
        let masked = top.le(if PROBS { 0.0 } else { -level });
        let class = V::select(masked, -1.0, class);
        let [boosts, mantissas, run, earlier] = scratch.rows.lend();
        let (mut k, step) = lanes.numbering::<V>();
        for boost in &mut *boosts {
            *boost =
                V::select(k.eq(class), boosted::<V>(-V::Real::EXPONENT_BIAS), boosted::<V>(0.0));
            k += step;
        }
        if PROBS && !WEIGHTED {
            sweeps::start_products(mantissas);
        }
        let mut logs = ClassSums::new(run, earlier, count);
        let mut members = block.members(Read::Stored);
        while let Some(MemberRow { index, weight, row, prefetcher, .. }) = members.next() {
            let pivot = lanes.pick(row, class);
            self.members[index] = if PROBS {
                let pivot = V::select(masked, V::Real::SMALLEST, pivot);
                let sum = match WEIGHTED {
                    true => sweeps::logarithms(row, boosts, weight, logs.run, prefetcher),
                    false => sweeps::products(row, boosts, mantissas, logs.run, prefetcher),
                };
                Row { pivot: if whole { pivot } else { ln(pivot) }, rest: lanes.sum(sum) / pivot }
            } else {
                let pivot = V::select(pivot.abs().lt(level), pivot, f64::NAN);
                let pivot = V::select(masked, floor, pivot);
                let (origin, unit) = (Origin::new(pivot, slope), V::Real::POWER_UNIT);
                let sum = sweeps::powers::<V, WEIGHTED>(
                    row, origin, boosts, weight, logs.run, prefetcher,
                );
                // All exponents are too large by that of the pivot itself, which is nearly 0.
                let rest = lanes.sum(sum) * origin.exponent(pivot).mul_add(-LN_2 * unit, unit);
                Row { pivot, rest }
            };
            logs.advance(index);
        }
        let logs = logs.totals();
        if PROBS && !WEIGHTED {
            sweeps::finish_products(mantissas, logs, count);
        }
        let lowest = V::from(if PROBS { 1.0 - V::Real::EXPONENT_BIAS } else { 0.0 }) / share;
        let at_pivot = V::select(masked, lowest, lanes.pick(RowView::of(logs), class));
        self.centre =
            lanes.sum(sweeps::centre(logs, at_pivot, share, boosts)) * V::Real::POWER_UNIT;
    }

    /// [`Sums::read`] for two classes of logits: one term each, and no need to pick the pivot.
    #[inline(always)]
    fn read_two_classes(&mut self, block: &mut Block<V>) {
        let (slope, first) = (LOG2_E * block.job.inverse_temperature, block.first());
        let factor = V::select(first.get(1).gt(first.get(0)), -slope, slope);
        let (zero, boost, range) = (V::from(0.0), boosted::<V>(0.0), V::Real::EXPONENT_BIAS);
        let (mut mean, mut total) = (Sum::new(), zero);
        let mut members = block.members(Read::Stored);
        while let Some(MemberRow { index, weight, row, mut prefetcher, .. }) = members.next() {
            prefetcher.fetch::<V>();
            prefetcher.fetch::<V>();
            let y = (row.get(1) - row.get(0)) * factor;
            self.members[index].rest =
                Power::new(y.within(-range, range), boost).add_to(zero) * V::Real::POWER_UNIT;
            mean.add_product(index, y, weight);
            total += row.get(0) + row.get(1);
        }
        self.members[0].pivot = zero;
        // A difference hides a logit of +inf.
        let mean = V::select(total.lt(f64::INFINITY), mean.total(), f64::NAN);
        let mean = mean.at_least(-range).at_most(range);
        self.centre = Power::new(mean, boost).add_to(zero) * V::Real::POWER_UNIT;
    }

    /// The side with the first member's higher top keeps its pivot.
    #[inline(always)]
    fn merge(&mut self, other: &Self, job: &Job) {
        let swap = other.members[0].pivot.gt(self.members[0].pivot);
        let (mut mean, range) = (Sum::new(), V::Real::EXP_RANGE);
        for (i, (a, b)) in self.members.iter_mut().zip(other.members.iter()).enumerate() {
            let (pivot, rest) =
                (V::swap_if(swap, a.pivot, b.pivot), V::swap_if(swap, a.rest, b.rest));
            let x = (pivot.1 - pivot.0) * job.inverse_temperature;
            // A factor that underflows would hide a sum that is large.
            let lost = x.gt(range) | (x.lt(-range) & rest.1.gt(1e7));
            let rest = V::select(lost, f64::NAN, (rest.1 + 1.0).mul_add(exp(x), rest.0));
            *a = Row { pivot: pivot.0, rest };
            mean.add_product(i, x, V::from(job.members[i].weight));
        }
        let centre = V::swap_if(swap, self.centre, other.centre);
        self.centre = (centre.1 + 1.0).mul_add(exp(mean.total()), centre.0);
    }

    /// The mean of `ln(1 + rest)`, where up to `SHARING` members of one weight share a logarithm.
    #[inline(always)]
    fn mean_log<const SHARING: usize>(&self, weights: &[V::Real]) -> V {
        // `product` is Π(1 + rest) - 1.
        let (mut mean, mut product) = (Sum::new(), V::from(0.0));
        for (i, (member, &weight)) in self.members.iter().zip(weights).enumerate() {
            product = product.mul_add(member.rest, product + member.rest);
            if (i + 1) % SHARING == 0 || weights.get(i + 1) != Some(&weight) {
                mean.add_product(i, log1p(product), V::splat(weight));
                product = V::from(0.0);
            }
        }
        mean.total()
    }

    /// NaN where the result may miss the promised accuracy, and where that is for want of range.
    pub fn information(&mut self, tile: &mut Tile<V>) -> Result<(V, V::Mask), Stop> {
        vectorised!({
            let (job, nan) = (tile.job, V::from(f64::NAN));
            if self.tiny_weight {
                return Ok((nan, nan.is_nan()));
            }
            self.members.fit(job.members.len(), Row { pivot: nan, rest: nan })?;
            tile.scan(
                self,
                #[inline(always)]
                |block, scratch, sums| match (job.probs, sums.weighted) {
                    (true, false) => sums.read::<true, false>(block, scratch),
                    (true, true) => sums.read::<true, true>(block, scratch),
                    _ if job.classes == 2 => sums.read_two_classes(block),
                    (false, false) => sums.read::<false, false>(block, scratch),
                    (false, true) => sums.read::<false, true>(block, scratch),
                },
                #[inline(always)]
                |sums, later| sums.merge(later, job),
            )?;
            let mut mean = self.mean_log::<4>(tile.weights());
            if mean.is_nan().any() {
                mean = V::select(mean.is_nan(), self.mean_log::<1>(tile.weights()), mean);
            }
            let mean =
                V::select(self.members[0].pivot.gt(FLOOR * self.temperature), mean, f64::NAN);
            let log_sum = log1p(self.centre);
            let value = textbook::information(job, mean, log_sum, V::from(0.0));
            Normaliser::save(
                tile,
                value,
                #[inline(always)]
                |i| {
                    let (level, log_sum) = (self.members[i].pivot, log1p(self.members[i].rest));
                    Normaliser { level, log_sum, shift: log_sum - log1p(self.members[0].rest) }
                },
            );
            Ok((value, (mean + log_sum).is_nan()))
        })
    }
}

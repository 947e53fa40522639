//! Bregman Information by the textbook formula, at the fewest operations per logit.
//!
//! A survey measures each member from its own top class. Here all are measured from one pivot, the
//! first member's top class, which spares a pass for each maximum and lets the pivot be left out of
//! every sum for free. A member that puts another class far above the pivot makes its sum overflow.

mod sweeps;

use std::f64::consts::{LN_2, LOG2_E};

use super::sum::{Sum, advance_classes};
use super::textbook;
use crate::Stop;
use crate::layout::{Block, Line, Member, PerMember, State, Tile};
use crate::simd::math::{Origin, Power, boosted, exp, ln, log1p};
use crate::simd::{Mask, Real, Vector};

/// Pivots lie within this of 0, so that an [`Origin`] is off by less than the root of a rounding.
const LEVEL: f64 = 2000.0;
/// The pivot of a block with nothing that high, so far below that it adds nothing.
const FLOOR: f64 = -2800.0;

/// With `x = z - pivot`, a row's log-sum-exp is `pivot + ln(1 + rest)`.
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
    /// Whether a weight is so small that it could offset a finite mask, whose exponent overflows here.
    faint: bool,
}

impl<V: Vector> State for Sums<V> {
    fn duplicate(&self) -> Result<Self, Stop> {
        Ok(Sums { members: self.members.duplicate()?, ..*self })
    }
}

/// Adds a term as [`Power::add_to`] does, for any y.
#[inline(always)]
fn add_power<V: Vector>(sum: V, y: V, boost: V) -> V {
    let range = V::Real::EXPONENT_BIAS;
    Power::new(y.at_least(-range).at_most(range), boost).add_to(sum)
}

impl<V: Vector> Sums<V> {
    pub fn new(members: &[Member]) -> Self {
        Sums {
            members: PerMember::NONE,
            centre: V::from(0.0),
            weighted: members.iter().any(|member| member.weight != members[0].weight),
            faint: members.iter().any(|member| member.weight * V::Real::LARGEST < 1e4),
        }
    }

    #[inline(always)]
    fn block<const PROBS: bool, const WEIGHTED: bool>(&mut self, block: &mut Block<V>) {
        let (lanes, len, zero) = (block.lanes, block.len, V::from(0.0));
        // Staging would overwrite the row that products need.
        block.prepare(if PROBS { self.members.len() } else { 1 });
        let first = block.read(0, 0);
        let first = block.values.line(first);
        let (top, class) = lanes.top(
            len,
            #[inline(always)]
            |j| first.get(j),
        );
        // A block that the first member masks whole has no pivot, and the others must mask it too.
        let masked = top.le(if PROBS { 0.0 } else { -LEVEL });
        let class = V::select(masked, -1.0, class);
        let (mut k, step) = lanes.numbering::<V>();
        for boost in block.work.row_mut(0) {
            (*boost, k) = (
                V::select(k.eq(class), boosted::<V>(-V::Real::EXPONENT_BIAS), boosted::<V>(0.0)),
                k + step,
            );
        }
        block.per_class[1][..len].fill(zero);
        if PROBS && !WEIGHTED {
            sweeps::start_products(&mut block.per_class[0][..len]);
        }
        for (i, member) in self.members.iter_mut().enumerate() {
            let (handle, ahead) = block.glance(i, false);
            let (row, weight) = (block.values.line(handle), V::splat(block.weights[i]));
            let (pivot, boosts) = (lanes.pick(row, class), block.work.row(0));
            let [mantissas, total] = &mut block.per_class;
            *member = if PROBS {
                let pivot = V::select(masked, V::Real::SMALLEST, pivot);
                let sum = match WEIGHTED {
                    true => sweeps::logarithms(row, boosts, weight, total, ahead),
                    false => sweeps::products(row, boosts, mantissas, total, ahead),
                };
                Row { pivot, rest: lanes.sum(sum) / pivot }
            } else {
                let pivot = V::select(pivot.abs().lt(LEVEL), pivot, f64::NAN);
                let pivot = V::select(masked, FLOOR, pivot);
                let origin = Origin::new(pivot);
                let sum = sweeps::powers::<V, WEIGHTED>(row, origin, boosts, weight, total, ahead);
                let unit = V::Real::POWER_UNIT;
                Row {
                    pivot,
                    rest: lanes.sum(sum) * origin.exponent(pivot).mul_add(-LN_2 * unit, unit),
                }
            };
            advance_classes(block, i);
        }
        let [mantissas, total] = &mut block.per_class;
        if PROBS && !WEIGHTED {
            sweeps::finish_products(&mantissas[..len], total, self.members.len());
        }
        let share = if WEIGHTED { V::from(1.0) } else { V::splat(block.weights[0]) };
        let lowest = if PROBS { V::from(1.0 - V::Real::EXPONENT_BIAS) / share } else { zero };
        let at_pivot = V::select(masked, lowest, lanes.pick(Line::of(&total[..len]), class));
        let mut centre = Sum::new();
        for (j, (&total, &boost)) in total.iter().zip(block.work.row(0)).enumerate() {
            centre.advance(j, add_power(centre.run, (total - at_pivot) * share, boost));
        }
        self.centre = lanes.sum(centre.total()) * V::Real::POWER_UNIT;
        if PROBS && !block.whole {
            for member in self.members.iter_mut() {
                member.pivot = ln(member.pivot);
            }
        }
    }

    /// [`Sums::block`] for two classes of logits: one term each, and no need to pick the pivot.
    #[inline(always)]
    fn two_classes(&mut self, block: &mut Block<V>) {
        block.load(1);
        let first = block.values.row(0);
        let factor = V::select(first[1].gt(first[0]), -LOG2_E, LOG2_E);
        let (zero, boost, range) = (V::from(0.0), boosted::<V>(0.0), V::Real::EXPONENT_BIAS);
        let (mut mean, mut total) = (Sum::new(), zero);
        for (i, member) in self.members.iter_mut().enumerate() {
            let (handle, mut ahead) = block.glance(i, false);
            ahead.fetch::<V>();
            ahead.fetch::<V>();
            let row = block.values.line(handle);
            let y = (row.get(1) - row.get(0)) * factor;
            member.rest =
                Power::new(y.within(-range, range), boost).add_to(zero) * V::Real::POWER_UNIT;
            mean.add_product(i, y, V::splat(block.weights[i]));
            total += row.get(0) + row.get(1);
        }
        self.members[0].pivot = zero;
        // A difference hides a logit of +inf.
        let mean = V::select(total.lt(f64::INFINITY), mean.total(), f64::NAN);
        self.centre = add_power(zero, mean, boost) * V::Real::POWER_UNIT;
    }

    /// The side with the first member's higher top keeps its pivot.
    #[inline(always)]
    fn merge(&mut self, other: &Self, members: &[Member]) {
        let swap = other.members[0].pivot.gt(self.members[0].pivot);
        let (mut mean, range) = (Sum::new(), V::Real::EXP_RANGE);
        for (i, (a, b)) in self.members.iter_mut().zip(other.members.iter()).enumerate() {
            let (pivot, rest) =
                (V::swap_if(swap, a.pivot, b.pivot), V::swap_if(swap, a.rest, b.rest));
            let x = pivot.1 - pivot.0;
            // A factor that underflows would hide a sum that is large.
            let lost = x.gt(range) | (x.lt(-range) & rest.1.gt(1e7));
            let rest = V::select(lost, f64::NAN, (rest.1 + 1.0).mul_add(exp(x), rest.0));
            *a = Row { pivot: pivot.0, rest };
            mean.add_product(i, x, V::from(members[i].weight));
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
        V::enter(
            #[inline(always)]
            || {
                let (job, nan) = (tile.job, V::from(f64::NAN));
                if self.faint {
                    return Ok((nan, nan.is_nan()));
                }
                self.members.fit(job.members.len(), Row { pivot: nan, rest: nan })?;
                tile.stream(
                    self,
                    #[inline(always)]
                    |block, sums| match (job.probs, sums.weighted) {
                        (true, false) => sums.block::<true, false>(block),
                        (true, true) => sums.block::<true, true>(block),
                        _ if job.classes == 2 => sums.two_classes(block),
                        (false, false) => sums.block::<false, false>(block),
                        (false, true) => sums.block::<false, true>(block),
                    },
                    #[inline(always)]
                    |sums, later| sums.merge(later, &job.members),
                )?;
                let mut mean = self.mean_log::<4>(tile.weights());
                if mean.is_nan().any() {
                    mean = V::select(mean.is_nan(), self.mean_log::<1>(tile.weights()), mean);
                }
                let mean = V::select(self.members[0].pivot.gt(FLOOR), mean, f64::NAN);
                let log_sum = log1p(self.centre);
                let value = textbook::information(job, mean, log_sum, V::from(0.0));
                Ok((value, (mean + log_sum).is_nan()))
            },
        )
    }
}

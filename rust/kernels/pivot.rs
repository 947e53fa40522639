//! Bregman Information by the textbook formula, at the fewest operations per logit.
//!
//! A survey measures each member from its own top class. Here all are measured from one pivot, the
//! first member's top class, which spares a pass for each maximum and lets the pivot be left out of
//! every sum for free. A member that puts another class far above the pivot makes the result NaN.

use super::textbook;
use crate::Stop;
use crate::layout::{Ahead, Block, Line, Member, Tile};
use crate::simd::math::{Reduced, boosted, exp, ln, log1p, vanishing};
use crate::simd::{Real, Vector, pipeline};

/// With `x = z - pivot`, a row's log-sum-exp is `pivot + ln(1 + rest)`.
#[derive(Clone, Copy)]
struct Row<V> {
    pivot: V,
    /// `Σ eˣ` over the other classes.
    rest: V,
}

#[derive(Clone)]
pub struct Sums<V> {
    members: Vec<Row<V>>,
    /// `rest` for the members' mean x.
    centre: V,
}

/// Where `eˣ` stops growing. A sum that gets near this is not to be trusted.
#[inline(always)]
fn ceiling<V: Vector>() -> f64 {
    V::Real::EXP_RANGE + 0.5
}

#[inline(always)]
fn capped_exp<V: Vector>(x: V, boost: V) -> V {
    Reduced::new(x.at_least(vanishing::<V>()).at_most(ceiling::<V>()), boost).exp()
}

#[inline(always)]
fn unless_capped<V: Vector>(sum: V) -> V {
    V::select(sum.lt(0.25 / V::Real::SMALLEST), sum, f64::NAN)
}

/// `Σ eˣ` off the pivot, whose boost makes its term 0. Adds x times `weight` to `mean`.
#[inline(always)]
fn sweep<V: Vector, const PROBS: bool>(
    row: Line<V>,
    pivot: V,
    boosts: &[V],
    weight: V,
    mean: &mut [V],
    mut ahead: Ahead,
) -> V {
    let (mut sum, mean) = (V::from(0.0), &mut mean[..boosts.len()]);
    if PROBS {
        let inverse = V::from(1.0) / pivot;
        for (j, (boost, mean)) in boosts.iter().zip(mean).enumerate() {
            ahead.fetch::<V>();
            let (counts, ratio) = (boost.low_bits_as_exponent(), row.get(j) * inverse);
            (sum, *mean) = (ratio.mul_add(counts, sum), ln(ratio).mul_add(weight * counts, *mean));
        }
        return sum;
    }
    pipeline(
        boosts.len(),
        #[inline(always)]
        |j| {
            ahead.fetch::<V>();
            let x = row.get(j) - pivot;
            mean[j] = x.mul_add(weight, mean[j]);
            // If this loses a NaN, the mean keeps it.
            x.within(vanishing::<V>(), ceiling::<V>())
        },
        #[inline(always)]
        |j, x| Reduced::new(x, boosts[j]),
        #[inline(always)]
        |_, x| sum = x.mantissa().mul_add(x.scale, sum),
    );
    sum
}

impl<V: Vector> Sums<V> {
    pub fn new(members: usize) -> Result<Self, Stop> {
        let zero = V::from(0.0);
        Ok(Sums { members: crate::filled(members, Row { pivot: zero, rest: zero })?, centre: zero })
    }

    #[inline(always)]
    fn block<const PROBS: bool>(&mut self, block: &mut Block<V>) {
        let (lanes, len) = (block.lanes, block.len);
        block.prepare(1);
        let first = block.read(0, 0);
        let first = block.values.line(first);
        let (top, class) = lanes.top(
            len,
            #[inline(always)]
            |j| first.get(j),
        );
        // A block that the first member masks whole has no pivot, and the others must mask it too.
        let masked = top.eq(if PROBS { 0.0 } else { f64::NEG_INFINITY });
        let (lowest, class) = (
            if PROBS { V::Real::SMALLEST } else { -V::Real::LARGEST },
            V::select(masked, -1.0, class),
        );
        let (mut k, step) = lanes.numbering::<V>();
        for boost in block.work.row_mut(0) {
            (*boost, k) = (
                V::select(k.eq(class), boosted::<V>(-V::Real::EXPONENT_BIAS), boosted::<V>(0.0)),
                k + step,
            );
        }
        block.per_class[1][..len].fill(V::from(0.0));
        for (i, member) in self.members.iter_mut().enumerate() {
            let (handle, ahead) = block.glance(i, false);
            let (row, weight) = (block.values.line(handle), V::splat(block.weights[i]));
            let pivot = V::select(masked, lowest, lanes.pick(row, class));
            let rest = sweep::<V, PROBS>(
                row,
                pivot,
                block.work.row(0),
                weight,
                &mut block.per_class[1],
                ahead,
            );
            *member = Row { pivot, rest: unless_capped(lanes.sum(rest)) };
        }
        let mut centre = V::from(0.0);
        for (&mean, &boost) in block.per_class[1].iter().zip(block.work.row(0)) {
            centre += capped_exp(mean, boost);
        }
        self.centre = lanes.sum(centre);
        if PROBS && !block.whole {
            for member in &mut self.members {
                member.pivot = ln(member.pivot);
            }
        }
    }

    /// [`Sums::block`] for two classes of logits: one term each, and no need to pick the pivot.
    #[inline(always)]
    fn two_classes(&mut self, block: &mut Block<V>) {
        block.load(1);
        let first = block.values.row(0);
        let sign = V::select(first[1].gt(first[0]), -1.0, 1.0);
        let mut mean = V::from(0.0);
        for (i, member) in self.members.iter_mut().enumerate() {
            let (handle, mut ahead) = block.glance(i, false);
            ahead.fetch::<V>();
            ahead.fetch::<V>();
            let row = block.values.line(handle);
            let x = (row.get(1) - row.get(0)) * sign;

            // The difference hides a logit of +inf.
            member.rest = V::select(
                (row.get(0) + row.get(1)).lt(f64::INFINITY),
                unless_capped(capped_exp(x, boosted(0.0))),
                f64::NAN,
            );
            mean = x.mul_add(V::splat(block.weights[i]), mean);
        }
        self.members[0].pivot = V::from(0.0);
        self.centre = exp(mean);
    }

    /// The side with the first member's higher top keeps its pivot.
    #[inline(always)]
    fn merge(&mut self, other: &Self, members: &[Member]) {
        let swap = other.members[0].pivot.gt(self.members[0].pivot);
        let mut mean = V::from(0.0);
        for ((a, b), member) in self.members.iter_mut().zip(&other.members).zip(members) {
            let (pivot, rest) =
                (V::swap_if(swap, a.pivot, b.pivot), V::swap_if(swap, a.rest, b.rest));
            let x = pivot.1 - pivot.0;
            let factor = exp(x.at_most(ceiling::<V>()));
            *a =
                Row { pivot: pivot.0, rest: unless_capped((rest.1 + 1.0).mul_add(factor, rest.0)) };
            // A factor that underflows would hide a sum that is large.
            a.rest = V::select(x.lt(-V::Real::EXP_RANGE) & rest.1.gt(1e7), f64::NAN, a.rest);
            mean = x.mul_add(member.weight, mean);
        }
        let centre = V::swap_if(swap, self.centre, other.centre);
        self.centre = (centre.1 + 1.0).mul_add(exp(mean), centre.0);
    }

    /// NaN where the result may miss the promised accuracy.
    pub fn information(&mut self, tile: &mut Tile<V>) -> Result<V, Stop> {
        V::enter(
            #[inline(always)]
            || {
                let job = tile.job;
                tile.stream(
                    self,
                    #[inline(always)]
                    |block, sums| match job.probs {
                        true => sums.block::<true>(block),
                        false if job.classes == 2 => sums.two_classes(block),
                        false => sums.block::<false>(block),
                    },
                    #[inline(always)]
                    |sums, later| sums.merge(later, &job.members),
                )?;
                // Members of one weight share a logarithm: `product` is Π(1 + rest) - 1.
                let (mut mean, mut product) = (V::from(0.0), V::from(0.0));
                let weights = tile.weights();
                for (i, (member, &weight)) in self.members.iter().zip(weights).enumerate() {
                    product = product.mul_add(member.rest, product + member.rest);
                    if i % 4 == 3 || weights.get(i + 1) != Some(&weight) {
                        (mean, product) =
                            (log1p(product).mul_add(V::splat(weight), mean), V::from(0.0));
                    }
                }
                let value = textbook::information(job, mean, log1p(self.centre), V::from(0.0));
                Ok(V::select(self.members[0].pivot.gt(-V::Real::LARGEST), value, f64::NAN))
            },
        )
    }
}

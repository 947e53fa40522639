//! One softmax row in a few numbers.
//!
//! The plain algorithm finds the row's maximum, and then sums `exp(z - max)`. The top class adds 1 to
//! that sum, which would swallow the other terms of a confident row. So what is kept is the rest.

use super::sum;
use crate::layout::{Lanes, Prefetcher, RowView};
use crate::simd::math::{Reduced, boosted, exp, log1p, vanishing};
use crate::simd::{Mask, Real, Vector, pipeline};

/// A sum of terms from 0 to 1. It starts at 1, so that it is never less than a term, and then what each
/// addition rounds away can be had exactly. That keeps the digits of small terms beside the top class's.
struct ExactSum<V> {
    sum: V,
    lost: V,
}

impl<V: Vector> ExactSum<V> {
    #[inline(always)]
    fn new() -> Self {
        ExactSum { sum: V::from(1.0), lost: V::from(0.0) }
    }

    #[inline(always)]
    fn add(&mut self, term: V) {
        let next = self.sum + term;
        (self.sum, self.lost) = (next, self.lost + ((self.sum - next) + term));
    }

    /// The sum of the terms over all classes, less 1.
    #[inline(always)]
    fn less_one(self, lanes: Lanes) -> V {
        (lanes.sum(self.sum - 1.0) - 1.0) + lanes.sum(self.lost)
    }
}

/// With `u = (z - max) / temperature`, the row's probabilities are `eᵘ / (1 + rest)`.
#[derive(Clone, Copy)]
pub struct RowStats<V> {
    pub max: V,
    pub inverse_temperature: V,
    /// `Σ eᵘ` over all classes but one top class. NaN if the row holds NaN.
    pub rest: V,
    /// `-Σ u eᵘ`.
    moment: V,
    /// `z` at the label, or `-inf` if that is among other classes.
    at_label: V,
    /// `ln(1 + rest)`, once [`RowStats::finish`] has run. NaN unless `max` is finite.
    pub log_sum: V,
    /// `1 / (1 + rest)`, likewise.
    pub scale: V,
}

impl<V: Vector> RowStats<V> {
    #[inline(always)]
    pub fn new(max: V, inverse_temperature: V, rest: V) -> Self {
        let [moment, at_label, log_sum, scale] = [V::from(0.0); 4];
        RowStats { max, inverse_temperature, rest, moment, at_label, log_sum, scale }
    }

    #[inline(always)]
    pub fn empty() -> Self {
        Self::new(V::from(0.0), V::from(1.0), V::from(0.0))
    }

    /// Enough for log-probabilities, which are `(z - level) / temperature - log_sum`.
    #[inline(always)]
    pub fn normalised(level: V, inverse_temperature: V, log_sum: V) -> Self {
        RowStats { log_sum, ..Self::new(level, inverse_temperature, V::from(0.0)) }
    }

    /// The u of a logit.
    #[inline(always)]
    pub fn gap(&self, z: V) -> V {
        (z - self.max) * self.inverse_temperature
    }

    /// These statistics with a maximum that is finite even in a block that is wholly masked.
    #[inline(always)]
    pub fn floored(self) -> Self {
        RowStats { max: self.max.at_least(-V::Real::LARGEST), ..self }
    }

    /// Fills `exps` with `eᵘ`.
    #[inline(always)]
    pub fn exponentiate(self, row: RowView<V>, exps: &mut [V], prefetcher: Prefetcher) {
        // A multiplication by 1 would cost a tenth of this loop's time.
        match self.inverse_temperature.eq(1.0).all() {
            true => {
                let plain = RowStats { inverse_temperature: V::from(1.0), ..self.floored() };
                plain.exponentiate_gaps(row, exps, prefetcher)
            }
            false => self.floored().exponentiate_gaps(row, exps, prefetcher),
        }
    }

    #[inline(always)]
    fn exponentiate_gaps(self, row: RowView<V>, exps: &mut [V], mut prefetcher: Prefetcher) {
        pipeline(
            exps.len(),
            #[inline(always)]
            |j| {
                prefetcher.fetch::<V>();
                self.gap(row.get(j)).at_least(vanishing::<V>())
            },
            #[inline(always)]
            |_, u| Reduced::new(u, boosted(0.0)),
            #[inline(always)]
            |j, u| exps[j] = u.exp(),
        );
    }

    /// How far the maximum lies below `high`, in the units of u, but finite whatever is masked.
    #[inline(always)]
    pub fn fall(&self, high: V) -> V {
        V::select(high.eq(self.max), 0.0, self.gap(high)).min(V::Real::LARGEST)
    }

    /// Sums a row, and with `entropy` also what its entropy needs. It fills `exps` with `eᵘ` on the way.
    #[inline(always)]
    pub fn of(
        lanes: Lanes,
        (row, inverse_temperature): (RowView<V>, V),
        exps: &mut [V],
        prefetcher: Prefetcher,
        entropy: bool,
    ) -> Self {
        let mut stats = match lanes == Lanes::Instances && exps.len() == 2 {
            true => Self::of_two_classes(row, inverse_temperature, exps, prefetcher),
            false => {
                Self::of_many_classes(lanes, (row, inverse_temperature), exps, prefetcher, entropy)
            }
        };
        let infinite = stats.max.eq(f64::INFINITY);
        if infinite.any() {
            // `inf - inf` has made the rest NaN, though the row itself may hold none.
            let mut nan = V::from(0.0);
            for j in 0..row.count() {
                nan = V::select(row.get(j).is_nan(), f64::NAN, nan);
            }
            stats.rest = V::select(infinite, lanes.sum(nan), stats.rest);
        }
        stats
    }

    #[inline(always)]
    fn of_many_classes(
        lanes: Lanes,
        (row, inverse_temperature): (RowView<V>, V),
        exps: &mut [V],
        prefetcher: Prefetcher,
        entropy: bool,
    ) -> Self {
        let zero = V::from(0.0);
        let stats = Self::new(lanes.largest(row), inverse_temperature, zero);
        stats.exponentiate(row, exps, prefetcher);
        let (mut sum, mut moment) = (ExactSum::new(), zero);
        if entropy {
            let shift = stats.floored().max;
            for run in sum::runs(exps.len()) {
                let mut part = zero;
                for j in run {
                    sum.add(exps[j]);
                    // The limit keeps a masked class's term at 0.
                    part = (shift - row.get(j)).min(V::Real::LARGEST).mul_add(exps[j], part);
                }
                moment += part;
            }
            moment = lanes.sum(moment) * inverse_temperature;
        } else {
            for &e in &*exps {
                sum.add(e);
            }
        }
        RowStats { moment, rest: sum.less_one(lanes), ..stats }
    }

    /// The lower class alone is the rest, so one exponential does.
    #[inline(always)]
    fn of_two_classes(
        row: RowView<V>,
        inverse_temperature: V,
        exps: &mut [V],
        mut prefetcher: Prefetcher,
    ) -> Self {
        prefetcher.fetch::<V>();
        prefetcher.fetch::<V>();
        let swap = row.get(1).gt(row.get(0));
        let (max, lower) = V::swap_if(swap, row.get(0), row.get(1));
        let stats = Self::new(max, inverse_temperature, V::from(0.0));
        let u = stats.floored().gap(lower).at_least(vanishing::<V>());
        let rest = Reduced::new(u, boosted(0.0)).exp();
        (exps[0], exps[1]) = V::swap_if(swap, V::from(1.0), rest);
        RowStats { moment: V::from(0.0) - u * rest, rest, ..stats }
    }

    /// [`RowStats::of`] a row that a kernel has made, and has applied the temperature to. `exps` is
    /// overwritten.
    pub fn plain(lanes: Lanes, row: &[V], exps: &mut [V]) -> Self {
        vectorised!({
            let logits = (RowView::of(row), V::from(1.0));
            Self::of(lanes, logits, exps, Prefetcher::idle(row), false)
        })
    }

    /// Notes the logit of each instance's `label`, as `Block::label` gives it.
    #[inline(always)]
    pub fn with_label(self, label: V, logit: V) -> Self {
        RowStats { at_label: V::select(label.lt(0.0), f64::NEG_INFINITY, logit), ..self }
    }

    /// Becomes the statistics of the row less `amount`. Masks of `finfo.min` stay finite.
    #[inline(always)]
    pub fn lower(&mut self, amount: V) {
        for z in [&mut self.max, &mut self.at_label] {
            let lowered = (*z - amount).at_least(-V::Real::LARGEST);
            *z = V::select(z.eq(f64::NEG_INFINITY), f64::NEG_INFINITY, lowered);
        }
    }

    /// Takes in further classes of the same row. The side with the lower maximum is scaled down, and
    /// its top class joins the rest.
    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        let swap = other.max.gt(self.max);
        let ((high, low), rests, moments) = (
            V::swap_if(swap, self.max, other.max),
            V::swap_if(swap, self.rest, other.rest),
            V::swap_if(swap, self.moment, other.moment),
        );
        let drop = RowStats { max: low, ..*self }.fall(high);
        let factor = exp(-drop);
        let mass = (rests.1 + 1.0) * factor;
        self.max = high;
        self.rest = rests.0 + mass;
        self.moment = moments.0 + moments.1.mul_add(factor, mass * drop);
        self.at_label = self.at_label.max(other.at_label);
    }

    #[inline(always)]
    pub fn finish(&mut self) {
        let rest = V::select(self.max.abs().lt(f64::INFINITY), self.rest, f64::NAN);
        (self.log_sum, self.scale) = (log1p(rest), V::from(1.0) / (rest + 1.0));
    }

    #[inline(always)]
    pub fn log_probability(&self, z: V) -> V {
        (z - self.max).mul_add(self.inverse_temperature, -self.log_sum)
    }

    #[inline(always)]
    pub fn entropy(&self) -> V {
        self.moment.mul_add(self.scale, self.log_sum)
    }

    #[inline(always)]
    pub fn cross_entropy(&self) -> V {
        self.log_sum - self.gap(self.at_label)
    }
}

/// 0 where every member is a distribution, and NaN elsewhere.
#[inline(always)]
pub fn nan_if_invalid<V: Vector>(members: &[RowStats<V>]) -> V {
    let mut sum = V::from(0.0);
    for member in members {
        sum = member.scale.mul_add(0.0, sum);
    }
    sum
}

/// Merges the statistics of each member.
#[inline(always)]
pub fn merge_all<V: Vector>(totals: &mut [RowStats<V>], parts: &[RowStats<V>]) {
    for (total, part) in totals.iter_mut().zip(parts) {
        total.merge(part);
    }
}

//! One softmax row in a few numbers.

use super::sum::Sum;
use crate::layout::{Ahead, Lanes, Line};
use crate::simd::math::{Reduced, boosted, exp, log1p, vanishing};
use crate::simd::{Mask, Real, Vector, pipeline};

/// What [`Summary::of`] works out besides, as bits: `Summary::moment`,
pub const MOMENT: u8 = 1;
/// `eᵘ` in `Extras::exps`,
pub const EXPS: u8 = 2;
/// and `u` times `Extras::weight`, added to `Extras::mean`.
pub const MEAN: u8 = 4;

pub struct Extras<'a, V> {
    pub exps: &'a mut [V],
    pub mean: &'a mut [V],
    pub weight: V,
    pub ahead: Ahead,
}

/// With `u = z - max`, the row's probabilities are `eᵘ / (1 + rest)`.
///
/// The top class is kept out of `rest`, so that a confident row loses no digits to the 1.
#[derive(Clone, Copy)]
pub struct Summary<V> {
    pub max: V,
    /// `Σ eᵘ` over all classes but one top class. NaN if the row holds NaN.
    pub rest: V,
    /// `-Σ u eᵘ`.
    moment: V,
    /// `z` at the label, or `-inf` if that is among other classes.
    at_label: V,
    /// `ln(1 + rest)`, once [`Summary::finish`] has run. NaN unless `max` is finite.
    pub log_sum: V,
    /// `1 / (1 + rest)`, likewise.
    pub scale: V,
}

impl<V: Vector> Summary<V> {
    #[inline(always)]
    pub fn empty() -> Self {
        let zero = V::from(0.0);
        Summary { max: zero, rest: zero, moment: zero, at_label: zero, log_sum: zero, scale: zero }
    }

    #[inline(always)]
    pub fn of<const EXTRAS: u8>(lanes: Lanes, row: Line<V>, extras: Extras<V>) -> Self {
        let Extras { exps, mean, weight, mut ahead } = extras;
        let exps = &mut exps[..if EXTRAS & EXPS != 0 { row.count() } else { 0 }];
        let mean = &mut mean[..if EXTRAS & MEAN != 0 { row.count() } else { 0 }];
        let max = lanes.largest(row);
        let (shift, zero) = (max.max(-V::Real::LARGEST), V::from(0.0));
        // A sum that starts at 1 is never less than a term, so what each addition rounds away can be
        // had exactly. That keeps the digits of small terms beside the top class's 1.
        let (mut sum, mut lost, mut moment) = (V::from(1.0), zero, Sum::new());
        pipeline(
            row.count(),
            #[inline(always)]
            |j| {
                ahead.fetch::<V>();
                let u = row.get(j) - shift;
                if EXTRAS & MEAN != 0 {
                    mean[j] = u.mul_add(weight, mean[j]);
                }
                let u = u.at_least(vanishing::<V>());
                (u, Reduced::new(u, boosted(0.0)))
            },
            #[inline(always)]
            |j, (u, reduced)| {
                let e = reduced.exp();
                if EXTRAS & EXPS != 0 {
                    exps[j] = e;
                }
                if EXTRAS & MOMENT != 0 {
                    moment.add_product(j, e, -u);
                }
                e
            },
            #[inline(always)]
            |_, e| {
                let next = sum + e;
                (sum, lost) = (next, lost + ((sum - next) + e));
            },
        );
        let mut rest = (lanes.sum(sum - 1.0) - 1.0) + lanes.sum(lost);
        if max.eq(f64::INFINITY).any() {
            let mut nan = zero;
            for j in 0..row.count() {
                nan = V::select(row.get(j).is_nan(), f64::NAN, nan);
            }
            rest = V::select(max.eq(f64::INFINITY), lanes.sum(nan), rest);
        }
        let moment = if EXTRAS & MOMENT != 0 { lanes.sum(moment.total()) } else { zero };
        Summary { max, rest, moment, ..Self::empty() }
    }

    /// [`Summary::of`] with no extras.
    #[inline(always)]
    pub fn plain(lanes: Lanes, row: &[V]) -> Self {
        let extras =
            Extras { exps: &mut [], mean: &mut [], weight: V::from(0.0), ahead: Ahead::at(row) };
        Self::of::<0>(lanes, Line::of(row), extras)
    }

    /// Notes the entry of `row` at `label`, as `Block::label` gives it.
    #[inline(always)]
    pub fn with_label(self, lanes: Lanes, row: Line<V>, label: V) -> Self {
        Summary {
            at_label: V::select(label.lt(0.0), f64::NEG_INFINITY, lanes.pick(row, label)),
            ..self
        }
    }

    /// Becomes the summary of the row less `amount`. Masks of `finfo.min` stay finite.
    #[inline(always)]
    pub fn lower(&mut self, amount: V) {
        for z in [&mut self.max, &mut self.at_label] {
            let lowered = (*z - amount).at_least(-V::Real::LARGEST);
            *z = V::select(z.eq(f64::NEG_INFINITY), f64::NEG_INFINITY, lowered);
        }
    }

    /// Takes in further classes of the same row.
    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        let swap = other.max.gt(self.max);
        let ((high, low), rests, moments) = (
            V::swap_if(swap, self.max, other.max),
            V::swap_if(swap, self.rest, other.rest),
            V::swap_if(swap, self.moment, other.moment),
        );
        let drop = fall(high, low);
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
        (z - self.max) - self.log_sum
    }

    #[inline(always)]
    pub fn entropy(&self) -> V {
        self.moment.mul_add(self.scale, self.log_sum)
    }

    #[inline(always)]
    pub fn cross_entropy(&self) -> V {
        (self.max - self.at_label) + self.log_sum
    }
}

/// 0 where every member is a distribution, and NaN elsewhere.
#[inline(always)]
pub fn spoilt<V: Vector>(members: &[Summary<V>]) -> V {
    let mut sum = V::from(0.0);
    for member in members {
        sum = member.scale.mul_add(0.0, sum);
    }
    sum
}

/// Merges the summaries of each member.
#[inline(always)]
pub fn merge_all<V: Vector>(totals: &mut [Summary<V>], parts: &[Summary<V>]) {
    for (total, part) in totals.iter_mut().zip(parts) {
        total.merge(part);
    }
}

/// `high - low` for two maxima, but finite whatever is masked.
#[inline(always)]
pub fn fall<V: Vector>(high: V, low: V) -> V {
    V::select(high.eq(low), 0.0, high - low).min(V::Real::LARGEST)
}

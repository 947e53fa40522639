//! Divergences as differences of sums, where those keep enough digits.
//!
//! These are the textbook formulas, but every term is measured from the row's top class, so that
//! confidence alone costs no digits. What does is members that nearly agree. Each function returns
//! NaN where its error may exceed the promised accuracy.

use super::survey::Survey;
use crate::layout::{Job, Output, Tile};
use crate::simd::{Mask, Real, Vector};

/// The share of the tolerance that an estimate of the error may take.
const BUDGET: f64 = 0.7;

/// The use of these forms on one tile.
pub struct Attempt<V: Vector> {
    /// From [`seem_close`].
    pub close: V::Mask,
    /// A bit for each instance that is left to the second pass.
    pub doubts: u64,
}

impl<V: Vector> Attempt<V> {
    /// Emits `value`. Instances that seem close are doubted too, as in a tile of their like.
    #[inline(always)]
    pub fn offer(&mut self, tile: &Tile<V>, output: Output, value: V) {
        let value = V::select(self.close, f64::NAN, value);
        tile.emit(output, value);
        self.doubts |= value.is_nan().bits();
    }
}

/// `value` if `roundings` of them, and `underflow`, are within the tolerance.
#[inline(always)]
fn vouched<V: Vector>(value: V, roundings: V, underflow: V) -> V {
    let allowed = value.mul_add(BUDGET * V::Real::TOLERANCE, 1e-31);
    let error = roundings.mul_add(V::Real::ROUNDING, underflow);
    V::select(error.le(allowed) & value.lt(f64::INFINITY), value.abs(), f64::NAN)
}

/// An upper bound on the mean distance below the top of the classes that make up `mass`, times that mass.
#[inline(always)]
fn depth<V: Vector>(mass: V, classes: usize) -> V {
    // The exponent stands in for a logarithm: the bound is ln(classes / mass).
    let mass = mass.min(1.0);
    let log_classes = f64::from(classes.ilog2() + 1);
    (V::from(log_classes) - mass.max(V::Real::SMALLEST).split().0) * std::f64::consts::LN_2 * mass
}

/// `mean LSE(zᵢ) - LSE(mean zᵢ)`, from logits that are measured from a top class: the `mean` of the
/// members' log-sum-exps, and the centre's as `log_sum` above its `top`.
#[inline(always)]
pub fn information<V: Vector>(job: &Job, mean: V, log_sum: V, top: V) -> V {
    // Each logit is rounded at its own size, and a sum over members rounds once for each.
    let summing = (job.members.len() as f64).sqrt();
    let roundings = depth(mean, job.classes)
        .mul_add(2.0, depth(log_sum, job.classes) * (1.0 + summing))
        + (mean + log_sum - top) * (4.0 + summing);
    vouched((mean - log_sum) - top, roundings, V::from(job.classes as f64 * V::Real::SMALLEST))
}

/// [`information`] from a survey that has the centre.
#[inline(always)]
pub fn surveyed_information<V: Vector>(tile: &Tile<V>, survey: &Survey<V>) -> V {
    let mean = survey.mean(
        tile,
        #[inline(always)]
        |row| row.log_sum,
    );
    information(tile.job, mean, survey.centre.log_sum, survey.centre.max)
}

/// The pool's `entropy`, less the members' mean entropy.
#[inline(always)]
pub fn mutual_information<V: Vector>(tile: &Tile<V>, survey: &Survey<V>, entropy: V) -> V {
    let expected = survey.mean(
        tile,
        #[inline(always)]
        |row| row.entropy(),
    );
    // The rounding of u moves both entropies alike, but the pool's long sum is its own.
    let roundings = entropy * (24.0 + 2.0 * (survey.members.len() as f64).sqrt());
    vouched(entropy - expected, roundings, V::from(0.0))
}

/// Whether the members seem so close, from a few of their values, that none of the above
/// is worth trying. Identical members always do, and the next form gives them exactly 0.
#[inline(always)]
pub fn seem_close<V: Vector>(tile: &mut Tile<V>) -> V::Mask {
    const SAMPLES: usize = 8;
    let block = tile.first_block();
    let classes = block.len.min(SAMPLES + 1);
    let members = block.weights.len().min(1 + [SAMPLES, 4, 3, 2, 2, 2, 2, 1][classes.max(2) - 2]);
    block.prepare(members);
    // A change between two classes of two members has four times the variance of one logit.
    let variance = 160.0 * V::Real::ROUNDING / V::Real::TOLERANCE;
    let (first, mut excess) = (block.read(0, 0), V::from(0.0));
    for i in 1..members {
        let row = block.read(i, i);
        let (first, row) = (block.values.line(first), block.values.line(row));
        for j in 1..classes {
            let change = match block.job.probs {
                true => (row.get(j) / first.get(j)) * (first.get(0) / row.get(0)) - 1.0,
                false => (row.get(j) - first.get(j)) - (row.get(0) - first.get(0)),
            };
            // A class that both mask says nothing.
            excess += change.mul_add(change, -4.0 * variance).unless(change.is_nan());
        }
    }
    block.lanes.sum(excess).le(0.0)
}

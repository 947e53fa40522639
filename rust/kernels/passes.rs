//! The passes that an instance may go through, and the guess at which it needs.
//!
//! Which forms an instance gets depends on its own values alone. Its neighbours decide only whether a
//! form runs on the whole tile at once, or later on instances gathered for it.

use crate::layout::Output::{self, *};
use crate::layout::{Lanes, Tile};
use crate::simd::{Mask, Real, Vector};

/// In the order in which they run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Every instance.
    First,
    /// Mutual information as a sum of non-negative terms.
    Termwise,
    /// Bregman Information from one pivot,
    Pivot,
    /// from each member's own top class,
    Survey,
    /// and from remainders.
    Remainder,
    /// Whatever is still doubted, in `f64`.
    Last,
}

/// For each pass, a bit for each instance of a tile that is left to it.
pub type Doubts = [u64; Pass::COUNT];

impl Pass {
    pub const COUNT: usize = Pass::Last as usize + 1;
    pub const BETWEEN: [Pass; 4] = [Pass::Termwise, Pass::Pivot, Pass::Survey, Pass::Remainder];

    /// The set of outputs that this pass can compute.
    pub fn outputs(self) -> u32 {
        Output::set(match self {
            Pass::First => Output::ALL,
            Pass::Termwise => &[MutualInformation],
            Pass::Pivot | Pass::Survey | Pass::Remainder => &[BregmanInformation],
            Pass::Last => &[BregmanInformation, Jackknife, KlDivergence, Prediction, LogBias],
        })
    }
}

/// Whether so much of a tile waits for a form that gathering would cost more than it saves.
#[inline(always)]
pub fn crowded<V: Vector>(waiting: V::Mask) -> bool {
    2 * waiting.bits().count_ones() as usize > V::LANES
}

/// What a few of the members' values suggest.
#[derive(Clone, Copy)]
pub struct Guess<V: Vector> {
    /// The textbook forms would cancel. Identical members always seem so, and the others give them
    /// exactly 0.
    pub close: V::Mask,
    /// The members are too far apart to share a pivot, or their masks differ.
    pub far: V::Mask,
}

impl<V: Vector> Guess<V> {
    /// For a pass that has no use for one.
    #[inline(always)]
    pub fn given(close: bool, far: bool) -> Self {
        Guess { close: V::from(f64::from(close)).gt(0.0), far: V::from(f64::from(far)).gt(0.0) }
    }

    #[inline(always)]
    pub fn of(tile: &mut Tile<V>) -> Self {
        const SAMPLES: usize = 8;
        // The variances of a logit between which a pivot serves.
        let least =
            (160.0 + 8.0 * V::Real::POWER_ROUNDINGS) * V::Real::ROUNDING / V::Real::TOLERANCE;
        let most = (V::Real::EXP_RANGE / 4.0).powi(2);

        let block = tile.first_block();
        let (classes, probs) = (block.len.min(SAMPLES + 1), block.job.probs);
        let members =
            block.weights.len().min(1 + [SAMPLES, 4, 3, 2, 2, 2, 2, 1][classes.max(2) - 2]);
        block.prepare(members);
        let (first, mut excess) = (block.read(0, 0), V::from(0.0));
        for i in 1..members {
            let row = block.read(i, i);
            let (first, row) = (block.values.line(first), block.values.line(row));
            let mut before = V::from(f64::NAN);
            for j in 0..classes {
                let step =
                    if probs { row.get(j) / first.get(j) } else { row.get(j) - first.get(j) };
                if j > 0 {
                    // This has four times the variance of a logit. A class that both mask says nothing.
                    let change = if probs { step / before - 1.0 } else { step - before };
                    excess += change.mul_add(change, -4.0 * least).unless(change.is_nan());
                }
                before = step;
            }
        }
        let width = if block.lanes == Lanes::Classes { V::LANES } else { 1 };
        let samples = ((members - 1) * (classes - 1) * width) as f64;
        let excess = block.lanes.sum(excess);
        // Zeros and large ratios do a pivot's products no harm.
        let far = excess.gt(if probs { f64::INFINITY } else { 4.0 * most * samples });
        Guess { close: excess.le(0.0), far }
    }
}

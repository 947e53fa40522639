//! The passes that an instance may go through, and the guess at which it needs.
//!
//! Which forms an instance gets depends on its own values alone. Its neighbours decide only whether a
//! form runs on the whole tile at once, or later on instances gathered for it.

use crate::layout::{Lanes, Read, Tile};
use crate::output::Output::{self, *};
use crate::simd::{Mask, Real, Vector};

/// An instance only ever moves on to a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Every output of every instance, as far as most of its tile can have it in the same way.
    First,
    /// The top classes and losses of a pair, from each member's own statistics.
    Comparison,
    /// Mutual information as a sum of non-negative terms.
    Termwise,
    /// Bregman Information by the textbook formula, from the first member's top class.
    Pivot,
    /// The same from each member's own top class.
    OwnTops,
    /// Bregman Information from the steps between members.
    Steps,
    /// Whatever is left, in `f64`.
    Careful,
}

impl Pass {
    pub const ALL: [Pass; 7] = {
        use Pass::*;
        [First, Comparison, Termwise, Pivot, OwnTops, Steps, Careful]
    };

    pub fn computes(self, output: Output) -> bool {
        match self {
            Pass::First => true,
            Pass::Comparison => {
                matches!(output, Agreement | ReferenceConfidence | ReferenceLoss | CandidateLoss)
            }
            Pass::Termwise => output == MutualInformation,
            Pass::Pivot | Pass::OwnTops | Pass::Steps => output == BregmanInformation,
            Pass::Careful => matches!(
                output,
                BregmanInformation | Jackknife | KlDivergence | Prediction | LogBias
            ),
        }
    }
}

/// How many instances each [`Pass`] served, at once or as a retry. Tests hold the cheap passes to the
/// inputs that they are meant for.
pub type Tally = [usize; Pass::ALL.len()];

/// The instances that one thread has left to later passes.
#[derive(Default)]
pub struct Retries {
    pub queues: [Vec<usize>; Pass::ALL.len()],
    /// How many have joined a queue since this was last set to 0.
    pub arrivals: usize,
    pub tally: Tally,
    /// For each pass, a bit for each instance of the present tile that waits for it.
    deferred: [u64; Pass::ALL.len()],
}

impl Retries {
    #[inline(always)]
    pub fn start_tile(&mut self) {
        self.deferred = Default::default();
    }

    /// Leaves these instances of a tile to a later pass.
    #[inline(always)]
    pub fn defer<V: Vector>(&mut self, tile: &Tile<V>, pass: Pass, instances: V::Mask) {
        if instances.any() {
            self.enqueue(tile, pass, instances.bits());
        }
    }

    #[inline(never)]
    fn enqueue<V: Vector>(&mut self, tile: &Tile<V>, pass: Pass, bits: u64) {
        // An instance that several outputs leave to a pass waits for it once.
        let instances = tile.instances_in(bits & !self.deferred[pass as usize]);
        self.deferred[pass as usize] |= bits;
        self.arrivals += instances.len();
        self.queues[pass as usize].extend(instances);
    }

    /// Notes that these instances get the form of `pass` at once.
    #[inline(always)]
    pub fn serve<V: Vector>(&mut self, tile: &Tile<V>, pass: Pass, instances: V::Mask) {
        self.tally[pass as usize] += tile.instances_in(instances.bits()).len();
    }

    /// Emits `value` if it is wanted, and leaves the instances where it is NaN to `pass`.
    #[inline(always)]
    pub fn emit<V: Vector>(&mut self, tile: &Tile<V>, output: Output, value: V, pass: Pass) {
        if tile.wants(output) {
            self.defer(tile, pass, value.is_nan());
            tile.emit(output, value);
        }
    }

    /// Whether to run the form of `pass` now, on the whole tile. That pays if most lanes need it.
    /// Otherwise `instances` wait for the pass.
    #[inline(always)]
    pub fn run_now<V: Vector>(&mut self, tile: &Tile<V>, pass: Pass, instances: V::Mask) -> bool {
        let now = most_lanes::<V>(instances);
        if now {
            self.serve(tile, pass, instances)
        } else {
            self.defer(tile, pass, instances)
        }
        now
    }
}

#[inline(always)]
pub fn most_lanes<V: Vector>(mask: V::Mask) -> bool {
    2 * mask.bits().count_ones() as usize > V::LANES
}

/// What a few of the members' values suggest. A wrong guess costs time, and no accuracy.
#[derive(Clone, Copy)]
pub struct Guess<V: Vector> {
    /// The textbook forms would cancel. Identical members always seem so, and the others give them
    /// exactly 0.
    pub close: V::Mask,
    /// The members are too far apart to share a pivot, or their masks differ.
    pub far: V::Mask,
}

impl<V: Vector> Guess<V> {
    /// What is known of the instances that reach a pass.
    #[inline(always)]
    pub fn for_pass(pass: Pass) -> Self {
        let close = matches!(pass, Pass::Termwise | Pass::Steps);
        let far = pass == Pass::OwnTops;
        Guess { close: V::from(f64::from(close)).gt(0.0), far: V::from(f64::from(far)).gt(0.0) }
    }

    /// Estimates the variance of a logit between members, from about eight differences.
    #[inline(always)]
    pub fn of(tile: &mut Tile<V>) -> Self {
        const SAMPLES: usize = 8;
        // The variances between which a pivot serves. `docs/error-bounds.md` derives them.
        let least =
            (160.0 + 8.0 * V::Real::POWER_ROUNDINGS) * V::Real::ROUNDING / V::Real::TOLERANCE;
        let most = (V::Real::EXP_RANGE / 4.0).powi(2);

        let inverse_temperature = tile.inverse_temperature();
        let block = tile.first_block();
        let (lanes, probs) = (block.lanes, block.job.probs);
        let width = if lanes == Lanes::Classes { V::LANES } else { 1 };
        let len = block.len.min(if lanes == Lanes::Classes { 3 } else { SAMPLES + 1 });
        // How many members give enough samples. A table is quicker than dividing.
        let enough = [SAMPLES, 4, 3, 2, 2, 2, 2, 1][((len - 1) * width).clamp(1, SAMPLES) - 1];
        let others = enough.min(block.weights.len() - 1);
        let (mut members, mut excess) = (block.members(Read::Stored), V::from(0.0));
        members.next();
        for _ in 0..others {
            let Some(member) = members.next() else { break };
            let mut before = V::from(f64::NAN);
            for j in 0..len {
                let (from, to) = (member.first.get(j), member.row.get(j));
                let step = if probs { to / from } else { (to - from) * inverse_temperature };
                if j > 0 {
                    // This has four times the variance of a logit. A class that both mask says nothing.
                    let change = if probs { step / before - 1.0 } else { step - before };
                    excess += change.mul_add(change, -4.0 * least).unless(change.is_nan());
                }
                before = step;
            }
        }
        let (samples, excess) = ((others * (len - 1) * width) as f64, lanes.sum(excess));
        // Zeros and large ratios do a pivot's products no harm.
        let far = excess.gt(if probs { f64::INFINITY } else { 4.0 * most * samples });
        Guess { close: excess.le(0.0), far }
    }
}

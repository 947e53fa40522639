//! What `compare` reports besides KL: whether a pair agrees on the top class, the reference's
//! confidence, and the loss of each.
//!
//! The plain way takes each member's [`RowStats`], at an exponential per logit. But KL has just summed
//! the reference's exponentials, and knows by how much the candidate's normaliser differs. So the
//! losses come from there, and only instances for which that cancels go the plain way.

use super::divergence::{Pair, step};
use super::row_stats::{RowStats, nan_if_invalid};
use super::{Pass, Retries};
use crate::Stop;
use crate::layout::{Read, Table, Tile};
use crate::output::Output::*;
use crate::simd::math::ln;
use crate::simd::{Real, Vector};

/// Each member's largest stored value in a range of classes, and the first class that has it. A row with
/// more classes than `f32` can number is computed in `f64`.
#[derive(Clone, Copy)]
struct Tops<V>([(V, V); 2]);

impl<V: Vector> Tops<V> {
    #[inline(always)]
    fn empty() -> Self {
        Tops([(V::from(0.0), V::from(0.0)); 2])
    }

    #[inline(always)]
    fn of(table: Table<V>) -> Self {
        let mut tops = Self::empty();
        for (i, top) in tops.0.iter_mut().enumerate() {
            let (value, class) = table.lanes.top_of(table.stored(i));
            *top = (value, class + table.classes.start as f64);
        }
        tops
    }

    #[inline(always)]
    fn merge(&mut self, later: &Self) {
        for (top, later) in self.0.iter_mut().zip(later.0) {
            let better = later.0.gt(top.0);
            *top = (V::select(better, later.0, top.0), V::select(better, later.1, top.1));
        }
    }

    #[inline(always)]
    fn agree(&self) -> V {
        V::select(self.0[0].1.eq(self.0[1].1), 1.0, 0.0)
    }
}

/// What the scan for KL notes on its way.
#[derive(Clone, Copy)]
pub struct Comparison<V> {
    tops: Tops<V>,
    reference: RowStats<V>,
    /// From the reference's logit to the candidate's at the label, or 0 if that is in another range.
    step: V,
}

impl<V: Vector> Comparison<V> {
    #[inline(always)]
    pub fn empty() -> Self {
        Comparison { tops: Tops::empty(), reference: RowStats::empty(), step: V::from(0.0) }
    }

    /// Becomes that of one block, given the `reference`'s statistics there.
    pub fn read(&mut self, table: Table<V>, reference: RowStats<V>) {
        vectorised!({
            (self.tops, self.reference) = (Tops::of(table), reference);
            if table.job.labels.is_none() {
                return;
            }
            let (lanes, label) = (table.lanes, table.label());
            let (from, to) =
                (lanes.pick(table.stored(0), label), lanes.pick(table.stored(1), label));
            let (logit, step) = match table.job.probs {
                true => (ln(from), step::<V, true>(from, to)),
                false => (from, step::<V, false>(from, to)),
            };
            self.reference = reference.with_label(label, logit);
            self.step = step.unless(label.lt(0.0));
        })
    }

    #[inline(always)]
    pub fn merge(&mut self, later: &Self) {
        self.tops.merge(&later.tops);
        self.reference.merge(&later.reference);
        self.step += later.step;
    }
}

/// Emits the comparison from the scan that gave `kl`. Where that is NaN, so is all of this.
#[inline(always)]
pub fn emit_from_kl<V: Vector>(tile: &Tile<V>, pair: &Pair<V>, kl: V, retries: &mut Retries) {
    let (Comparison { tops, mut reference, step }, unsure) = (pair.comparison, kl * 0.0);
    retries.emit(tile, Agreement, tops.agree() + unsure, Pass::Comparison);
    reference.finish();
    retries.emit(tile, ReferenceConfidence, reference.scale + unsure, Pass::Comparison);
    if tile.job.labels.is_none() {
        return;
    }
    let (loss, part) = (reference.cross_entropy() + unsure, pair.part());
    retries.emit(tile, ReferenceLoss, loss, Pass::Comparison);
    // The candidate's log-probability is the reference's, plus the step, less the change of normaliser.
    // `docs/error-bounds.md` derives the estimate.
    let (step, tolerance) = ((step - part.pivot) * tile.inverse_temperature(), V::Real::TOLERANCE);
    let candidate = (loss - (step - part.shift)).at_least(0.0);
    let rough = V::select(loss.gt(0.5), 0.06 * tolerance, 0.0) + part.error;
    let error = (loss + step.abs() + part.shift.abs()).mul_add(32.0 * V::Real::ROUNDING, rough);
    let share = pair.drift().mul_add(-5.0 * V::Real::ROUNDING, 0.8 * tolerance);
    let accurate = error.le(candidate.mul_add(share, 0.5 * V::Real::ABSOLUTE_TOLERANCE));
    retries.emit(tile, CandidateLoss, V::select(accurate, candidate, f64::NAN), Pass::Comparison);
}

/// Emits the comparison in the plain way, which is right for any input.
pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &[RowStats<V>]) -> Result<(), Stop> {
    vectorised!({
        let mut tops = Tops::empty();
        tile.scan(
            &mut tops,
            #[inline(always)]
            |block, _, tops| *tops = Tops::of(block.table(Read::Stored)),
            #[inline(always)]
            |tops, later| tops.merge(later),
        )?;
        tile.emit(Agreement, tops.agree().unless(nan_if_invalid(members).is_nan()));
        tile.emit(ReferenceConfidence, members[0].scale);
        tile.emit(ReferenceLoss, members[0].cross_entropy());
        tile.emit(CandidateLoss, members[1].cross_entropy());
        Ok(())
    })
}

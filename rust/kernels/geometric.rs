//! The geometric pool `g = softmax(mean zᵢ)`.

use super::ensemble_stats::{EnsembleStats, add_half, double_all};
use super::row_stats::RowStats;
use super::sum::ClassSums;
use super::{Pass, Retries};
use crate::Stop;
use crate::layout::{Read, Table, Tile};
use crate::output::Output::*;
use crate::simd::{Mask, Real, Vector};

/// The mean of the first `members.len()` members' logits, each less its maximum, so that a common
/// offset costs no digits. One member alone has weight 1.
#[inline(always)]
pub fn mean_logits<'s, V: Vector>(
    logits: Table<V>,
    members: &[RowStats<V>],
    [run, earlier]: [&'s mut [V]; 2],
) -> &'s mut [V] {
    let mut halves = ClassSums::new(run, earlier, members.len());
    for (i, member) in members.iter().enumerate() {
        let weight = if members.len() == 1 { V::from(1.0) } else { logits.weight(i) };
        add_half(&mut halves, i, logits.row(i), member, weight);
    }
    double_all(halves)
}

/// The statistics of [`mean_logits`]. The maximum is `-inf` if no class is common to the members.
pub fn centre<V: Vector>(tile: &mut Tile<V>, members: &[RowStats<V>]) -> Result<RowStats<V>, Stop> {
    vectorised!({
        let mut centre = RowStats::empty();
        tile.scan(
            &mut centre,
            #[inline(always)]
            |block, scratch, centre| {
                let [run, earlier, exps] = scratch.rows.lend();
                let means = mean_logits(block.table(Read::Logits), members, [run, earlier]);
                *centre = RowStats::plain(block.lanes, means, exps);
            },
            #[inline(always)]
            |centre, part| centre.merge(part),
        )?;
        centre.finish();
        Ok(centre)
    })
}

/// Emits the loss of the pool at the label, if that is wanted.
#[inline(always)]
pub fn emit_bias<V: Vector>(tile: &Tile<V>, centre: &RowStats<V>, retries: &mut Retries) {
    // Where every class is this far down in some member, `f32` rounds the mean too coarsely.
    let deepest = if size_of::<V::Real>() == 4 { -30.0 } else { f64::NEG_INFINITY };
    let bias = V::select(centre.max.lt(deepest), f64::NAN, centre.cross_entropy());
    retries.emit(tile, LogBias, bias, Pass::Careful);
}

pub fn emit_pool<V: Vector>(tile: &mut Tile<V>, stats: &EnsembleStats<V>) -> Result<(), Stop> {
    vectorised!({
        // Statistics of several blocks round the mean otherwise than `mean_logits` does, which shows
        // only where every class is far down in some member.
        let (members, mut centre) = (&stats.members[..], stats.centre);
        let remote = centre.max.lt(-V::Real::EXP_RANGE);
        if !tile.is_whole() && remote.any() {
            let exact = self::centre(tile, members)?;
            centre.max = V::select(remote, exact.max, centre.max);
            centre.log_sum = V::select(remote, exact.log_sum, centre.log_sum);
        }
        tile.scan(
            &mut (),
            #[inline(always)]
            |block, scratch, ()| {
                let pool = mean_logits(block.table(Read::Logits), members, scratch.rows.lend());
                for z in &mut *pool {
                    *z = centre.log_probability(*z).at_most(0.0);
                }
                block.emit(Geometric, pool);
            },
            |(), ()| {},
        )
    })
}

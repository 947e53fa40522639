//! The check that rows of probabilities are such.

use super::add_all;
use crate::Stop;
use crate::layout::{MemberRow, PerMember, Read, Tile};
use crate::output::Output::KlDivergence;
use crate::simd::{Mask, Vector};

/// Fails on a row that has a negative entry or does not sum to 1. Rows with NaN or `+inf` pass, to
/// give NaN. So do rows whose label is ignored, unless their KL is wanted.
pub fn check<V: Vector>(tile: &mut Tile<V>, sums: &mut PerMember<V>) -> Result<(), Stop> {
    vectorised!({
        sums.fit(tile.weights().len(), V::from(0.0))?;
        tile.scan(
            sums,
            #[inline(always)]
            |block, _, sums| {
                let (lanes, mut members) = (block.lanes, block.members(Read::Stored));
                while let Some(MemberRow { index, row, .. }) = members.next() {
                    let (mut sum, mut least) = (V::from(0.0), V::from(0.0));
                    for j in 0..row.count() {
                        (sum, least) = (sum + row.get(j), least.min(row.get(j)));
                    }
                    // A negative entry becomes a sum that is surely wrong.
                    let wrong = least.lt(0.0) & sum.lt(f64::INFINITY);
                    sums[index] = lanes.sum(V::select(wrong, 4.0, sum));
                }
            },
            #[inline(always)]
            |totals, parts| add_all(totals, parts),
        )?;
        let (job, mut wrong) = (tile.job, 0);
        for &sum in sums.iter() {
            wrong |= ((sum - 1.0).abs().gt(job.sum_tolerance) & sum.lt(f64::INFINITY)).bits();
        }
        let all_count = job.labels.is_none() || tile.wants(KlDivergence);
        match tile.instances_in(wrong).find(|&n| all_count || job.label(n).is_some()) {
            Some(instance) => Err(Stop::NotProbabilities(instance)),
            None => Ok(()),
        }
    })
}

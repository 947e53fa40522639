//! The check that rows of probabilities are such.

use super::add_all;
use crate::Stop;
use crate::layout::{PerMember, Tile};
use crate::simd::{Mask, Vector};

/// Fails on a row that has a negative entry or does not sum to 1. Rows with NaN or `+inf` pass, to
/// give NaN, and so do rows whose label is ignored.
pub fn check<V: Vector>(tile: &mut Tile<V>, sums: &mut PerMember<V>) -> Result<(), Stop> {
    V::enter(
        #[inline(always)]
        || {
            sums.fit(tile.weights().len(), V::from(0.0))?;
            tile.stream(
                sums,
                #[inline(always)]
                |block, sums| {
                    block.prepare(sums.len());
                    for (i, total) in sums.iter_mut().enumerate() {
                        let row = block.read(i, i);
                        let row = block.values.line(row);
                        let (mut sum, mut least) = (V::from(0.0), V::from(0.0));
                        for j in 0..row.count() {
                            (sum, least) = (sum + row.get(j), least.min(row.get(j)));
                        }
                        // A negative entry becomes a sum that is surely wrong.
                        let wrong = least.lt(0.0) & sum.lt(f64::INFINITY);
                        *total = block.lanes.sum(V::select(wrong, 4.0, sum));
                    }
                },
                #[inline(always)]
                |totals, parts| add_all(totals, parts),
            )?;
            let mut wrong = 0;
            for &sum in sums.iter() {
                let missed = (sum - 1.0).abs().gt(tile.job.sum_tolerance);
                wrong |= (missed & sum.lt(f64::INFINITY)).bits();
            }
            let job = tile.job;
            match tile.instances_in(wrong).find(|&n| job.labels.is_none() || job.label(n).is_some())
            {
                Some(instance) => Err(Stop::NotProbabilities(instance)),
                None => Ok(()),
            }
        },
    )
}

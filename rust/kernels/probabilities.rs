//! The check that rows of probabilities are such.

use super::add_all;
use crate::Stop;
use crate::layout::{Kind, Tile};
use crate::simd::{Mask, Vector};

/// Fails on a row that has a negative entry or does not sum to 1. Rows with NaN or `+inf` pass, to
/// give NaN, and so do rows whose label is ignored.
pub fn check<V: Vector>(tile: &mut Tile<V>, sums: &mut Vec<V>) -> Result<(), Stop> {
    V::enter(
        #[inline(always)]
        || {
            tile.scan(
                sums,
                #[inline(always)]
                |block, sums| {
                    for (i, total) in sums.iter_mut().enumerate() {
                        let (mut sum, mut least) = (V::from(0.0), V::from(0.0));
                        for &p in block.values.row(i) {
                            (sum, least) = (sum + p, least.min(p));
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
            for (member, &sum) in tile.job.members.iter().zip(&*sums) {
                let half = matches!(member.source.kind, Kind::F16 | Kind::Bf16);
                let missed = (sum - 1.0).abs().gt(if half { 2e-2 } else { 1e-3 });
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

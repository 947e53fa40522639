//! The Jensen-Shannon divergence of a pair, which is its mutual information at equal weights.
//!
//! The plain formula sums `p ln(p / m) / 2 + q ln(q / m) / 2` over the classes, with `m = (p + q) / 2`.
//! That takes two exponentials and a logarithm for each class, and cancels where p is near q. But a
//! class's term is just `max(p, q) h(x)`, where `x = |ln p - ln q|` and
//!
//! ```text
//! h(x) = ((1 + w) ln(2 / (1 + w)) - w x) / 2,    w = exp(-x).
//! ```
//!
//! h rises from `x² / 8` to `ln(2) / 2`. With one polynomial for it, each class takes one exponential,
//! and no term is negative.

use super::row_stats::{RowStats, nan_if_invalid};
use crate::Stop;
use crate::layout::{Read, Tile};
use crate::output::Output::MutualInformation;
use crate::simd::math::{JensenShannon, Reduced, boosted, vanishing};
use crate::simd::{Vector, fitted_pipeline};

pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &[RowStats<V>]) -> Result<(), Stop> {
    let (p, q) = (&members[0], &members[1]);
    vectorised!({
        let mut total = V::from(0.0);
        tile.scan(
            &mut total,
            #[inline(always)]
            |block, scratch, total| {
                let (logits, [larger]) = (block.table(Read::Logits), scratch.rows.lend());
                let (first, second, len) = (logits.row(0), logits.row(1), larger.len());
                let (p, q) = (*p, *q);
                // With these, `u` and `v + gap` are the two log-probabilities, plus p's `log_sum`.
                let (u, v) = (
                    #[inline(always)]
                    |j| first.get(j) - p.max,
                    #[inline(always)]
                    |j| second.get(j) - q.max,
                );
                let gap = p.log_sum - q.log_sum;
                if logits.whole {
                    let (exps, ratio) = (&scratch.exps, q.scale * (p.rest + 1.0));
                    for ((larger, &e), &f) in larger.iter_mut().zip(exps.row(0)).zip(exps.row(1)) {
                        *larger = e.max(f * ratio);
                    }
                } else {
                    let mut prefetcher = logits.prefetcher(0);
                    fitted_pipeline::<V, _, _>(
                        len,
                        #[inline(always)]
                        |j| {
                            prefetcher.fetch::<V>();
                            u(j).max(v(j) + gap).max(vanishing::<V>())
                        },
                        #[inline(always)]
                        |_, top| Reduced::new(top, boosted(0.0)),
                        #[inline(always)]
                        |j, top| larger[j] = top.rough_exp(),
                    );
                }
                let (mut prefetcher, mut sum) = (logits.prefetcher(1), V::from(0.0));
                fitted_pipeline::<V, _, _>(
                    len,
                    #[inline(always)]
                    |j| {
                        prefetcher.fetch::<V>();
                        JensenShannon::new(((u(j) - v(j)) - gap).abs())
                    },
                    #[inline(always)]
                    |_, term| term,
                    #[inline(always)]
                    |j, term| sum = term.add_to(sum, larger[j]),
                );
                *total = logits.lanes.sum(sum);
            },
            #[inline(always)]
            |total, later| *total += *later,
        )?;
        let value = (total * p.scale).min(std::f64::consts::LN_2) + nan_if_invalid(members);
        tile.emit(MutualInformation, value);
        Ok(())
    })
}

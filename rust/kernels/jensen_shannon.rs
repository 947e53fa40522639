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
use crate::simd::math::{Reduced, boosted, jensen_shannon_term, vanishing};
use crate::simd::{Vector, fitted_pipeline};

pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &[RowStats<V>]) -> Result<(), Stop> {
    let (p, q) = (&members[0], &members[1]);
    vectorised!({
        let mut total = V::from(0.0);
        tile.scan(
            &mut total,
            #[inline(always)]
            |block, scratch, total| {
                let logits = block.table(Read::Logits);
                let (first, second) = (logits.row(0), logits.row(1));
                let mut prefetchers = [logits.prefetcher(0), logits.prefetcher(1)];
                let (gap, mut sum) = (p.log_sum - q.log_sum, V::from(0.0));
                let [larger, distances] = scratch.rows.lend();
                fitted_pipeline::<V, _, _>(
                    larger.len(),
                    #[inline(always)]
                    |j| {
                        prefetchers[0].fetch::<V>();
                        // Both are the logarithms of the probabilities, plus p's `log_sum`.
                        let (u, v) = (first.get(j) - p.max, second.get(j) - q.max);
                        distances[j] = ((u - v) - gap).abs();
                        u.max(v + gap).max(vanishing::<V>())
                    },
                    #[inline(always)]
                    |_, top| Reduced::new(top, boosted(0.0)),
                    #[inline(always)]
                    |j, top| larger[j] = top.rough_exp(),
                );
                for (&larger, &x) in larger.iter().zip(&*distances) {
                    prefetchers[1].fetch::<V>();
                    sum = jensen_shannon_term(x).mul_add(larger, sum);
                }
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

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
use crate::layout::{Read, Rows, Table, Tile};
use crate::output::Output::MutualInformation;
use crate::simd::math::{JensenShannon, Reduced, boosted, vanishing};
use crate::simd::{Vector, fitted_pipeline};

/// Fills `larger` with `max(p, q)`, over p's `scale`.
#[inline(always)]
fn take_larger<V: Vector>(
    logits: Table<V>,
    [p, q]: [RowStats<V>; 2],
    exps: &Rows<V>,
    larger: &mut [V],
) {
    // A whole block still has the exponentials from its statistics.
    if logits.whole {
        let ratio = q.scale * (p.rest + 1.0);
        for ((larger, &e), &f) in larger.iter_mut().zip(exps.row(0)).zip(exps.row(1)) {
            *larger = e.max(f * ratio);
        }
        return;
    }
    let (first, second, mut prefetcher) = (logits.row(0), logits.row(1), logits.prefetcher(0));
    fitted_pipeline::<V, _, _>(
        larger.len(),
        #[inline(always)]
        |j| {
            prefetcher.fetch::<V>();
            let v = (second.get(j) - q.max).mul_add(q.inverse_temperature, p.log_sum - q.log_sum);
            p.gap(first.get(j)).max(v).max(vanishing::<V>())
        },
        #[inline(always)]
        |_, top| Reduced::new(top, boosted(0.0)),
        #[inline(always)]
        |j, top| larger[j] = top.rough_exp(),
    );
}

/// Each lane's share of `Σ larger h(x)`.
#[inline(always)]
fn terms<V: Vector>(logits: Table<V>, [p, q]: [RowStats<V>; 2], larger: &[V]) -> V {
    let (first, second, mut prefetcher) = (logits.row(0), logits.row(1), logits.prefetcher(1));
    let mut sum = V::from(0.0);
    fitted_pipeline::<V, _, _>(
        larger.len(),
        #[inline(always)]
        |j| {
            prefetcher.fetch::<V>();
            let step = (first.get(j) - p.max) - (second.get(j) - q.max);
            JensenShannon::new(step.mul_add(p.inverse_temperature, q.log_sum - p.log_sum).abs())
        },
        #[inline(always)]
        |_, term| term,
        #[inline(always)]
        |j, term| sum = term.add_to(sum, larger[j]),
    );
    sum
}

pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &[RowStats<V>]) -> Result<(), Stop> {
    vectorised!({
        let total = tile.sum(
            #[inline(always)]
            |block, scratch| {
                let (logits, [larger]) = (block.table(Read::Logits), scratch.rows.lend());
                let pair = [members[0], members[1]];
                take_larger(logits, pair, &scratch.exps, larger);
                terms(logits, pair, larger)
            },
        )?;
        let value = (total * members[0].scale).min(std::f64::consts::LN_2);
        tile.emit(MutualInformation, value + nan_if_invalid(members));
        Ok(())
    })
}

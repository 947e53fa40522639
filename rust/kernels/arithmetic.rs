//! The arithmetic pool `a = mean pᵢ`, and the scan that measures it.
//!
//! The members' normalisers must be known first, so this is a second read. It mixes each block's pool,
//! and hands that to everything that needs it.

use super::Retries;
use super::ensemble_stats::exponentials;
use super::mutual::{forward_terms, reverse_terms, zero_if_identical};
use super::peak::Peak;
use super::row_stats::RowStats;
use super::schedule::{Need, Schedule};
use super::sum::ClassSums;
use crate::Stop;
use crate::layout::{Read, Rows, Table, Tile};
use crate::output::Output::*;
use crate::simd::math::{exp, ln, log_in_range};
use crate::simd::{Mask, Real, Vector};

/// One block of the pool, with what it was mixed from.
#[derive(Clone, Copy)]
pub struct Pool<'b, 'a, V: Vector> {
    pub logits: Table<'b, 'a, V>,
    pub members: &'b [RowStats<V>],
    /// Each member's `exp(z - max)`.
    pub exps: &'b Rows<V>,
    pub probabilities: &'b [V],
}

impl<'b, 'a, V: Vector> Pool<'b, 'a, V> {
    #[inline(always)]
    fn mix(
        logits: Table<'b, 'a, V>,
        members: &'b [RowStats<V>],
        exps: &'b mut Rows<V>,
        mut sums: ClassSums<'b, V>,
    ) -> Self {
        for (i, member) in members.iter().enumerate() {
            let share = member.scale * logits.weight(i);
            for (a, &e) in sums.run.iter_mut().zip(exponentials(logits, i, member, exps)) {
                *a = e.mul_add(share, *a);
            }
            sums.advance(i);
        }
        Pool { logits, members, exps, probabilities: sums.totals() }
    }

    /// Turns [`log_floored`] of each probability into its logarithm, also where it underflowed.
    #[inline(always)]
    fn correct_logs(&self, logs: &mut [V]) {
        for (j, (log, &a)) in logs.iter_mut().zip(self.probabilities).enumerate() {
            *log = V::select(a.is_nan(), a, *log);
            // Below this, the terms that `exp` flushed to 0 could matter.
            let tiny = a.lt(4.0 * V::Real::SMALLEST / V::Real::ROUNDING);
            if !tiny.any() {
                continue;
            }
            let (mut top, mut sum) = (V::from(f64::NEG_INFINITY), V::from(0.0));
            for (i, member) in self.members.iter().enumerate() {
                top = top.max(member.log_probability(self.logits.row(i).get(j)));
            }
            let masked = top.eq(f64::NEG_INFINITY);
            if (tiny & !masked).any() {
                for (i, member) in self.members.iter().enumerate() {
                    let log_p = member.log_probability(self.logits.row(i).get(j));
                    sum = exp(log_p - top).mul_add(self.logits.weight(i), sum);
                }
                top = V::select(masked, top, top + ln(sum));
            }
            *log = V::select(tiny, top, *log);
        }
    }
}

/// `ln a`, where an `a` that underflowed counts as the smallest normal number.
#[inline(always)]
pub fn log_floored<V: Vector>(a: V) -> V {
    let a = a.max(V::Real::SMALLEST);
    log_in_range(a, a - 1.0).value
}

/// What mutual information can be had from. Each is meaningless unless it was scheduled.
#[derive(Clone, Copy)]
pub struct PoolSums<V> {
    pub entropy: V,
    pub forward: V,
}

pub fn measure<V: Vector>(
    tile: &mut Tile<V>,
    members: &[RowStats<V>],
    schedule: Schedule,
    retries: &mut Retries,
) -> Result<PoolSums<V>, Stop> {
    let [forward_wanted, reverse_wanted] =
        [Need::ForwardTerms, Need::ReverseTerms].map(|need| schedule.has(need));
    let exact_logs = reverse_wanted || tile.wants(Arithmetic);
    let logs_wanted = exact_logs || forward_wanted || schedule.has(Need::PoolEntropy);
    let emitted = tile.wants(Arithmetic);
    vectorised!({
        let zero = V::from(0.0);
        let mut state = (Peak::empty(), zero, zero);
        tile.scan(
            &mut state,
            #[inline(always)]
            |block, scratch, (peak, forward, reverse)| {
                let (logits, [run, earlier, logs]) =
                    (block.table(Read::Logits), scratch.rows.lend());
                let sums = ClassSums::new(run, earlier, members.len());
                let pool = Pool::mix(logits, members, &mut scratch.exps, sums);
                if logs_wanted {
                    for (log, &a) in logs.iter_mut().zip(pool.probabilities) {
                        *log = log_floored(a);
                    }
                }
                if schedule.has(Need::Peak) {
                    *peak = Peak::of(pool, if logs_wanted { logs } else { pool.probabilities });
                }
                if forward_wanted {
                    *forward = forward_terms(pool, logs);
                }
                if exact_logs {
                    pool.correct_logs(logs);
                }
                if reverse_wanted {
                    *reverse = reverse_terms(pool, logs);
                }
                if emitted {
                    emit_pool(pool, logs);
                }
            },
            #[inline(always)]
            |total, later| {
                total.0.merge(&later.0, members.len());
                (total.1, total.2) = (total.1 + later.1, total.2 + later.2);
            },
        )?;
        let (peak, mut forward, reverse) = state;
        let entropy =
            if schedule.has(Need::Peak) { peak.emit(tile, members, retries) } else { zero };
        if forward_wanted {
            forward = zero_if_identical(tile, forward)?;
        }
        if reverse_wanted {
            let reverse = zero_if_identical(tile, reverse)?;
            tile.emit(ReverseMutualInformation, reverse);
            tile.emit(PairwiseKl, forward + reverse);
        }
        Ok(PoolSums { entropy, forward })
    })
}

#[inline(always)]
fn emit_pool<V: Vector>(pool: Pool<V>, logs: &mut [V]) {
    for (j, log) in logs.iter_mut().enumerate() {
        if let [only] = pool.members {
            *log = only.log_probability(pool.logits.row(0).get(j));
        }
        // Rounding may leave a sum of shares just above 1.
        *log = log.at_most(0.0);
    }
    pool.logits.emit(Arithmetic, logs);
}

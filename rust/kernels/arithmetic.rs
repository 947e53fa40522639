//! The arithmetic pool `a = mean pᵢ`: its logarithm, entropy and top class.
//!
//! The members' normalisers must be known first, so this is a second read. It mixes each block's pool,
//! and hands that to everything that needs it.

use super::ensemble_stats::exponentials;
use super::mutual::{forward_terms, reverse_terms, zero_if_identical};
use super::row_stats::{RowStats, nan_if_invalid};
use super::schedule::{Need, Schedule};
use super::sum::{ClassSums, Sum};
use super::{Pass, Retries};
use crate::Stop;
use crate::layout::{Read, RowView, Rows, Table, Tile};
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
fn log_floored<V: Vector>(a: V) -> V {
    let a = a.max(V::Real::SMALLEST);
    log_in_range(a, a - 1.0).value
}

/// The top class of a range of classes, and sums over the others.
#[derive(Clone, Copy)]
struct Peak<V> {
    top: V,
    class: V,
    runner_up: V,
    rest: V,
    /// `Σ a ln a` over the others.
    rest_log: V,
}

/// Pooled probabilities closer than this factor may be in either order.
#[inline(always)]
fn tie<V: Vector>(members: usize) -> f64 {
    1.0 - (16 + members) as f64 * V::Real::ROUNDING
}

impl<V: Vector> Peak<V> {
    /// `logs` are those of the pool if its entropy is wanted, and else any finite numbers.
    #[inline(always)]
    fn of(pool: Pool<V>, logs: &[V]) -> Self {
        let (probabilities, lanes) = (pool.probabilities, pool.logits.lanes);
        let top = lanes.largest(RowView::of(probabilities));
        // Rounding must not put a later class before an equal one.
        let level = top * tie::<V>(pool.members.len());
        let (_, class) = lanes.top(
            probabilities.len(),
            #[inline(always)]
            |j| probabilities[j].min(level),
        );
        let (mut k, step) = lanes.numbering::<V>();
        let (mut runner_up, [mut rest, mut rest_log]) = (V::from(0.0), [Sum::new(); 2]);
        for (j, (&a, &log)) in probabilities.iter().zip(logs).enumerate() {
            let other = a.unless(k.eq(class));
            (runner_up, k) = (runner_up.max(other), k + step);
            rest.advance(j, rest.run + other);
            rest_log.add_product(j, other, log);
        }
        Peak {
            top,
            class: class + pool.logits.classes.start as f64,
            runner_up: lanes.max(runner_up),
            rest: lanes.sum(rest.total()),
            rest_log: lanes.sum(rest_log.total()),
        }
    }

    #[inline(always)]
    fn merge(&mut self, later: &Self, members: usize) {
        let swap = (later.top * tie::<V>(members)).gt(self.top);
        let loser = V::select(swap, self.top, later.top);
        *self = Peak {
            top: V::select(swap, later.top, self.top),
            class: V::select(swap, later.class, self.class),
            runner_up: self.runner_up.max(later.runner_up).max(loser),
            rest: self.rest + later.rest + loser,
            rest_log: loser.mul_add(log_floored(loser), self.rest_log + later.rest_log),
        };
    }

    /// Emits what the peak of all classes shows, and returns the entropy.
    #[inline(always)]
    fn emit(&self, tile: &Tile<V>, members: &[RowStats<V>], retries: &mut Retries) -> V {
        let invalid = nan_if_invalid(members);
        let (top, rest) = (self.top + invalid, self.rest + invalid);
        if members.len() > 1 {
            tile.emit_probability(Confidence, top, rest);
        }
        let log_top = log_in_range(top, V::select(rest.lt(0.5), -rest, top - 1.0)).value;
        let entropy = V::from(0.0) - top.mul_add(log_top, self.rest_log);
        tile.emit(Entropy, entropy);
        // `f32` cannot rank the two best classes if they are as close as its errors: `f64` must.
        let margin = if size_of::<V::Real>() == 4 { tie::<V>(members.len() + 256) } else { 2.0 };
        // Nor can it number every class.
        let unsure = self.runner_up.gt(top * margin) | self.class.gt(0.5 / V::Real::ROUNDING);
        let class = V::select(unsure, f64::NAN, self.class + invalid);
        retries.emit(tile, Prediction, class, Pass::Careful);
        entropy
    }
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
        let peak = Peak { top: zero, class: zero, runner_up: zero, rest: zero, rest_log: zero };
        let mut state = (peak, zero, zero);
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

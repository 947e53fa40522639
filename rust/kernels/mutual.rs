//! Divergences between the members and their arithmetic pool.
//!
//! Mutual information is the pool's entropy less the members' mean entropy. For close members that
//! difference cancels. It is then summed as `mean KL(pᵢ‖a)`, in terms that are never negative.

use super::arithmetic::{self, Pool, PoolSums};
use super::ensemble_stats::EnsembleStats;
use super::row_stats::RowStats;
use super::schedule::{Need, Schedule};
use super::{Pass, Retries, textbook};
use crate::Stop;
use crate::layout::{Read, Tile};
use crate::output::Output::MutualInformation;
use crate::simd::math::{add_remainder_near_zero, exp, is_near_zero, ln, remainder_near_zero};
use crate::simd::{Mask, Real, Vector};

/// One class's share of KL(p‖q): `p (eˣ - 1 - x)` for `x = ln(q / p)`, where `p` or `q` may be masked or
/// have underflowed.
///
/// The usual `-p x` has either sign, and its sum cancels. This adds `q - p`, which sums to 0.
#[inline(always)]
pub fn kl_term<V: Vector>(p: V, log_p: V, q: V, x: V) -> V {
    let series = p * remainder_near_zero::<V, false>(x);
    let mut term = V::select(is_near_zero(x), series, (-p).mul_add(x, q - p));
    let masked = x.lt(-1e12);
    if masked.any() {
        // Terms for masks of `finfo.min` must not sum to infinity, and count even where p is too
        // small for a float.
        let depth = (-x).min(V::Real::LARGEST * (1.0 - V::Real::TOLERANCE / 30.0));
        let underflowed = log_p.lt(40.0 - V::Real::EXP_RANGE);
        let product = V::select(underflowed, exp(log_p + ln(depth)), p * (depth - 1.0));
        term = V::select(masked, V::select(x.eq(f64::NEG_INFINITY), -x, product), term);
    }
    V::select(log_p.eq(f64::NEG_INFINITY), q, term)
}

/// One block's share of `mean KL(pᵢ‖a)`, in the terms of [`kl_term`]. `logs` are the pool's, and finite.
#[inline(never)]
pub fn forward_terms<V: Vector>(pool: Pool<V>, logs: &[V]) -> V {
    vectorised!({
        let (a, logs, mut mean) = (&pool.probabilities[..logs.len()], logs, V::from(0.0));
        for (i, &member) in pool.members.iter().enumerate() {
            let RowStats { log_sum, rest, scale, .. } = member;
            // The sum is of `exp(z - max)` in place of p, and is scaled at the end.
            let (row, exps) = (pool.logits.row(i), &pool.exps.row(i)[..a.len()]);
            let (mut sum, mut j) = (V::from(0.0), 0);
            // While p is near a, the series alone gives the same bits as the loop below.
            while j < a.len() {
                let x = (logs[j] - member.gap(row.get(j))) + log_sum;
                if !is_near_zero(x).all() {
                    break;
                }
                (sum, j) = (add_remainder_near_zero::<V, true>(sum, exps[j], x), j + 1);
            }
            for j in j..a.len() {
                // The floor keeps x finite where p is 0.
                let u = member.gap(row.get(j)).max(-2.0 * V::Real::EXP_RANGE);
                let (x, e) = ((logs[j] - u) + log_sum, exps[j]);
                let (near, far) = (is_near_zero(x), (-e).mul_add(x, a[j].mul_add(rest + 1.0, -e)));
                sum =
                    add_remainder_near_zero::<V, true>(sum + far.unless(near), e.unless(!near), x);
            }
            mean = (sum * scale).mul_add(pool.logits.weight(i), mean);
        }
        pool.logits.lanes.sum(mean)
    })
}

/// One block's share of `mean KL(a‖pᵢ)`. `logs` are the pool's, also where it underflowed.
#[inline(always)]
pub fn reverse_terms<V: Vector>(pool: Pool<V>, logs: &[V]) -> V {
    let mut mean = V::from(0.0);
    for (i, member) in pool.members.iter().enumerate() {
        let (row, exps, weight) = (pool.logits.row(i), pool.exps.row(i), pool.logits.weight(i));
        let mut sum = V::from(0.0);
        for (j, ((&a, &log_a), &e)) in pool.probabilities.iter().zip(logs).zip(exps).enumerate() {
            let x = (member.gap(row.get(j)) - log_a) - member.log_sum;
            sum = kl_term(a, log_a, e * member.scale, x).mul_add(weight, sum);
        }
        mean += sum;
    }
    pool.logits.lanes.sum(mean)
}

/// `value`, but exactly 0 for instances whose members are identical, and never negative.
#[inline(always)]
pub fn zero_if_identical<V: Vector>(tile: &mut Tile<V>, value: V) -> Result<V, Stop> {
    let value = value.at_least(0.0);
    // Identical members give no more than the square of a few roundings.
    if !value.lt(1e4 * V::Real::ROUNDING * V::Real::ROUNDING).any() {
        return Ok(value);
    }
    Ok(V::select(differences(tile)?.eq(0.0) & !value.is_nan(), 0.0, value))
}

/// 0 where all members are the same, and positive elsewhere.
fn differences<V: Vector>(tile: &mut Tile<V>) -> Result<V, Stop> {
    vectorised!(tile.sum(
        #[inline(always)]
        |block, _| {
            let (mut members, mut differ) = (block.members(Read::Stored), V::from(0.0).is_nan());
            while let Some(member) = members.next() {
                for j in 0..member.row.count() {
                    differ = differ | !member.row.get(j).eq(member.first.get(j));
                }
            }
            V::select(differ, 1.0, 0.0)
        }
    ))
}

/// Emits mutual information, as a difference of entropies where that is accurate and the members do
/// not seem `close`, and else as a sum of terms.
#[inline(always)]
pub fn emit<V: Vector>(
    tile: &mut Tile<V>,
    stats: &EnsembleStats<V>,
    schedule: Schedule,
    mut sums: PoolSums<V>,
    close: V::Mask,
    retries: &mut Retries,
) -> Result<(), Stop> {
    let mut value = V::from(f64::NAN);
    if !close.all() {
        value = V::select(close, value, textbook::mutual_information(tile, stats, sums.entropy));
    }
    if schedule.has(Need::ForwardTerms) {
        retries.serve(tile, Pass::Termwise, value.is_nan());
    } else if retries.run_now(tile, Pass::Termwise, value.is_nan()) {
        let terms_alone = Schedule::default().and(Need::ForwardTerms);
        sums = arithmetic::measure(tile, &stats.members, terms_alone, retries)?;
    } else {
        sums.forward = value;
    }
    tile.emit(MutualInformation, V::select(value.is_nan(), sums.forward, value));
    Ok(())
}

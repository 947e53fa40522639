//! Bregman Information and KL for any input, in `f64`.
//!
//! KL(g‖p) is `Σ g (eˣ - 1 - x)` with `x = ln(p / g)`. Far from 0, x comes from log-probabilities,
//! which neither overflow nor mind masks. Near 0 it comes from steps between members that keep the
//! rounding error of each subtraction. An error common to a member's x is second order in the sum,
//! so the normalisers need no such care.

use super::geometric::{average, centre};
use super::mutual::masked_kl_term;
use super::summary::{Summary, merge_all, spoilt};
use super::survey::doubled;
use super::{add_all, jackknife};
use crate::Stop;
use crate::layout::Output::*;
use crate::layout::{Block, PerMember, Tile, logits};
use crate::simd::Vector;
use crate::simd::math::{NEAR_ZERO, exp, log_or_nan};

/// A member's value relative to its top class, as a rounded number and the rounding error.
#[inline(always)]
fn relative<V: Vector>(block: &Block<V>, i: usize, j: usize, max: V) -> (V, V) {
    let z = block.values.row(i)[j];
    if !block.job.probs {
        let high = z - max;
        let taken = z - high;
        return (high, (z - (high + taken)) + (taken - max));
    }
    let scale = exp(-max);
    let high = z * scale;
    let mut low = z.fused(scale, -high);
    if block.job.binary && j == 0 {
        low += ((V::from(1.0) - z) - block.values.row(i)[1]) * scale;
    }
    (high, low)
}

/// Leaves in `steps` each member's step from the first in class `j`, exact to its own last digits.
#[inline(always)]
fn exact_steps<V: Vector>(block: &Block<V>, j: usize, members: &[Summary<V>], steps: &mut [V]) {
    let first = relative(block, 0, j, members[0].max);
    for (i, (step, member)) in steps.iter_mut().zip(members).enumerate() {
        let (high, low) = relative(block, i, j, member.max);
        *step = (high - first.0) + (low - first.1);
        if block.job.probs {
            *step = log_or_nan(high / first.0, *step / first.0).value;
        }
    }
}

/// Leaves in `work` the M means that each leave one member out, in the units of [`average`].
#[inline(always)]
fn leave_one_out<V: Vector>(block: &mut Block<V>, members: &[Summary<V>]) {
    let logits = logits!(block);
    let share = 1.0 / (members.len() - 1) as f64;
    for j in 0..block.len {
        // Subtracting a mask from a sum would cancel, so the lowest member is never put in.
        let (mut lowest, mut others) = (V::from(0.0), V::from(0.0));
        for (z, member) in logits.column(j).zip(members) {
            let u = (z - member.max) * (0.5 * share);
            (lowest, others) = (lowest.min(u), others + lowest.max(u));
        }
        for ((z, member), mean) in logits.column(j).zip(members).zip(block.work.column_mut(j)) {
            let u = (z - member.max) * (0.5 * share);
            let half = V::select(
                u.eq(lowest) | others.eq(f64::NEG_INFINITY),
                others,
                (others - u) + lowest,
            );
            *mean = doubled(half);
        }
    }
}

/// The mean KL from `centre` to some rows: the members, or else the means that `left_out` summarises.
/// The centre is the mean of the members, or the first member if `pair`.
#[inline(always)]
fn mean_kl<V: Vector>(
    tile: &mut Tile<V>,
    members: &[Summary<V>],
    centre: &Summary<V>,
    pair: bool,
    left_out: Option<&[Summary<V>]>,
) -> Result<V, Stop> {
    let (count, zero) = (members.len(), V::from(0.0));
    let factor = if left_out.is_some() { -1.0 / (count - 1) as f64 } else { 1.0 };
    // For each row the sum of its terms, then of p - g, then room for the steps.
    let mut state = PerMember::new(3 * count, zero)?;
    tile.scan(
        &mut state,
        #[inline(always)]
        |block, state| {
            state.fill(zero);
            let (sums, steps) = state.split_at_mut(2 * count);
            average(block, &members[..if pair { 1 } else { count }]);
            if left_out.is_some() {
                leave_one_out(block, members);
            }
            let logits = logits!(block);
            for j in 0..block.len {
                let log_g = centre.log_probability(block.per_class[1][j]);
                let g = exp(log_g);
                exact_steps(block, j, members, steps);
                let mut mean = zero;
                for (step, &weight) in steps.iter().zip(&block.weights).filter(|_| !pair) {
                    mean = step.mul_add(V::splat(weight), mean);
                }
                for i in usize::from(pair)..count {
                    let (log_p, norm) = match left_out {
                        Some(rows) => (
                            rows[i].log_probability(block.work.row(i)[j]),
                            rows[i].max + rows[i].log_sum,
                        ),
                        None => (members[i].log_probability(logits.row(i)[j]), members[i].log_sum),
                    };
                    let exact = (steps[i] - mean) * factor - (norm - (centre.max + centre.log_sum));
                    let near = exact.abs().lt(NEAR_ZERO) & (log_p - log_g).abs().lt(1.0);
                    let p = exp(log_p);
                    let term = masked_kl_term(g, log_g, p, V::select(near, exact, log_p - log_g));
                    sums[i] += term;
                    sums[count + i] += V::select(near, g.mul_add(exact, term), p - g);
                }
            }
            for sum in sums {
                *sum = block.lanes.sum(*sum);
            }
        },
        #[inline(always)]
        |totals, parts| add_all(totals, parts),
    )?;
    let mut mean = zero;
    for i in usize::from(pair)..count {
        // Σ(p - g) is the error common to all x, and it adds half its square to the sum.
        let (sum, excess) = (state[i], state[count + i]);
        let kl = sum - excess * excess * 0.5;
        let kl = V::select(kl.lt(sum * 1e-13), 0.0, kl);
        mean = kl.mul_add(if pair { V::from(1.0) } else { V::splat(tile.weights()[i]) }, mean);
    }
    Ok(mean)
}

pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &[Summary<V>]) -> Result<(), Stop> {
    V::enter(
        #[inline(always)]
        || {
            let pair = tile.wants(&[KlDivergence]);
            let centre = centre(tile, &members[..if pair { 1 } else { members.len() }])?;
            let (disjoint, spoilt) = (centre.max.eq(f64::NEG_INFINITY), spoilt(members));
            let divergence = mean_kl(tile, members, &centre, pair, None)?;
            let divergence = V::select(disjoint, f64::INFINITY, divergence) + spoilt;
            tile.emit(KlDivergence, divergence);
            tile.emit(BregmanInformation, divergence);
            if tile.wants(&[Jackknife]) {
                let mut rows = PerMember::new(members.len(), Summary::empty())?;
                tile.scan(
                    &mut rows,
                    #[inline(always)]
                    |block, rows| {
                        leave_one_out(block, members);
                        for (i, row) in rows.iter_mut().enumerate() {
                            *row = Summary::plain(block.lanes, block.work.row(i));
                        }
                    },
                    #[inline(always)]
                    |totals, parts| merge_all(totals, parts),
                )?;
                for row in rows.iter_mut() {
                    row.finish();
                }
                let left_out = mean_kl(tile, members, &centre, false, Some(&rows))?;
                let estimate = jackknife(divergence, left_out, members.len());
                tile.emit(Jackknife, V::select(disjoint, divergence, estimate));
            }
            Ok(())
        },
    )
}

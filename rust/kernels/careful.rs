//! Bregman Information and KL for any input, in `f64`.
//!
//! KL(g‖p) is `Σ g (eˣ - 1 - x)` with `x = ln(p / g)`, and no term of that is negative. Far from 0, x
//! comes from log-probabilities, which neither overflow nor mind masks. Near 0 it comes from steps
//! between members that keep the rounding error of each subtraction. An error common to a member's x is
//! second order in the sum, so the normalisers need no such care.

use super::ensemble_stats::doubled;
use super::geometric::{centre, mean_logits};
use super::mutual::kl_term;
use super::row_stats::{RowStats, merge_all, nan_if_invalid};
use super::{add_all, jackknife};
use crate::Stop;
use crate::layout::{PerMember, Read, Table, Tile};
use crate::output::Output::*;
use crate::simd::Vector;
use crate::simd::math::{NEAR_ZERO, exp, log_or_nan, two_sum};

/// A member's value relative to its top class, as a rounded number and the rounding error.
#[inline(always)]
fn relative<V: Vector>(table: Table<V>, i: usize, j: usize, max: V) -> (V, V) {
    let z = table.stored(i).get(j);
    if !table.job.probs {
        return two_sum(z, -max);
    }
    let scale = exp(-max);
    let high = z * scale;
    let mut low = z.fused(scale, -high);
    if table.job.binary && j == 0 {
        low += ((V::from(1.0) - z) - table.stored(i).get(1)) * scale;
    }
    (high, low)
}

/// Fills `steps` with each member's step from the first in class `j`, exact to its own last digits.
#[inline(always)]
fn exact_steps<V: Vector>(table: Table<V>, j: usize, members: &[RowStats<V>], steps: &mut [V]) {
    let first = relative(table, 0, j, members[0].max);
    for (i, (step, member)) in steps.iter_mut().zip(members).enumerate() {
        let (high, low) = relative(table, i, j, member.max);
        *step = (high - first.0) + (low - first.1);
        if table.job.probs {
            *step = log_or_nan(high / first.0, *step / first.0).value;
        }
        *step = *step * member.inverse_temperature;
    }
}

/// The M means that each leave one member out, in the units of [`mean_logits`].
///
/// The plain way subtracts each member from the sum of all. That cancels if the member is a huge mask,
/// so the lowest member of each class is kept apart from the others.
struct LeftOut<'b, 'a, V: Vector> {
    logits: Table<'b, 'a, V>,
    members: &'b [RowStats<V>],
    lowest: &'b mut [V],
    others: &'b mut [V],
}

impl<'b, 'a, V: Vector> LeftOut<'b, 'a, V> {
    #[inline(always)]
    fn new(logits: Table<'b, 'a, V>, members: &'b [RowStats<V>], rows: [&'b mut [V]; 2]) -> Self {
        let [lowest, others] = rows;
        let means = LeftOut { logits, members, lowest, others };
        for j in 0..logits.len {
            let (mut lowest, mut others) = (V::from(0.0), V::from(0.0));
            for i in 0..members.len() {
                let term = means.term(i, j);
                (lowest, others) = (lowest.min(term), others + lowest.max(term));
            }
            (means.lowest[j], means.others[j]) = (lowest, others);
        }
        means
    }

    /// Half of what member `i` adds to vector `j` of a mean that includes it.
    #[inline(always)]
    fn term(&self, i: usize, j: usize) -> V {
        self.members[i].gap(self.logits.row(i).get(j)) * (0.5 / (self.members.len() - 1) as f64)
    }

    /// Vector `j` of the mean without member `i`.
    #[inline(always)]
    fn get(&self, i: usize, j: usize) -> V {
        let (term, lowest, others) = (self.term(i, j), self.lowest[j], self.others[j]);
        let settled = term.eq(lowest) | others.eq(f64::NEG_INFINITY);
        doubled(V::select(settled, others, (others - term) + lowest))
    }
}

/// The mean KL from `centre` to some rows: the members, or else the means that `left_out` describes.
/// The centre is the mean of the members, or the first member if `pair`.
fn mean_kl<V: Vector>(
    tile: &mut Tile<V>,
    members: &[RowStats<V>],
    centre: &RowStats<V>,
    pair: bool,
    left_out: Option<&[RowStats<V>]>,
) -> Result<V, Stop> {
    vectorised!({
        let (count, zero) = (members.len(), V::from(0.0));
        let factor = if left_out.is_some() { -1.0 / (count - 1) as f64 } else { 1.0 };
        // For each row the sum of its terms, then of p - g, then room for the steps.
        let mut state = PerMember::new(3 * count, zero)?;
        tile.scan(
            &mut state,
            #[inline(always)]
            |block, scratch, state| {
                state.fill(zero);
                let (sums, steps) = state.split_at_mut(2 * count);
                let (logits, [run, earlier, lowest, others]) =
                    (block.table(Read::Logits), scratch.rows.lend());
                let means =
                    mean_logits(logits, &members[..if pair { 1 } else { count }], [run, earlier]);
                let stand_ins = match left_out {
                    Some(stats) => Some((stats, LeftOut::new(logits, members, [lowest, others]))),
                    None => None,
                };
                for (j, &mean) in means.iter().enumerate() {
                    let log_g = centre.log_probability(mean);
                    let (g, mut mean_step) = (exp(log_g), zero);
                    exact_steps(logits, j, members, steps);
                    for (i, step) in steps.iter().enumerate().filter(|_| !pair) {
                        mean_step = step.mul_add(logits.weight(i), mean_step);
                    }
                    for i in usize::from(pair)..count {
                        let (log_p, norm) = match &stand_ins {
                            Some((stats, rows)) => (
                                stats[i].log_probability(rows.get(i, j)),
                                stats[i].max + stats[i].log_sum,
                            ),
                            None => (
                                members[i].log_probability(logits.row(i).get(j)),
                                members[i].log_sum,
                            ),
                        };
                        let exact = (steps[i] - mean_step) * factor
                            - (norm - (centre.max + centre.log_sum));
                        let near = exact.abs().lt(NEAR_ZERO) & (log_p - log_g).abs().lt(1.0);
                        let p = exp(log_p);
                        let term = kl_term(g, log_g, p, V::select(near, exact, log_p - log_g));
                        sums[i] += term;
                        sums[count + i] += V::select(near, g.mul_add(exact, term), p - g);
                    }
                }
                for sum in sums {
                    *sum = logits.lanes.sum(*sum);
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
    })
}

/// The statistics of each of the [`LeftOut`] means.
#[inline(always)]
fn left_out_stats<V: Vector>(
    tile: &mut Tile<V>,
    members: &[RowStats<V>],
) -> Result<PerMember<RowStats<V>>, Stop> {
    let mut all = PerMember::new(members.len(), RowStats::empty())?;
    tile.scan(
        &mut all,
        #[inline(always)]
        |block, scratch, all| {
            let (logits, [row, exps, lowest, others]) =
                (block.table(Read::Logits), scratch.rows.lend());
            let means = LeftOut::new(logits, members, [lowest, others]);
            for (i, stats) in all.iter_mut().enumerate() {
                for (j, mean) in row.iter_mut().enumerate() {
                    *mean = means.get(i, j);
                }
                *stats = RowStats::plain(logits.lanes, row, exps);
            }
        },
        #[inline(always)]
        |totals, parts| merge_all(totals, parts),
    )?;
    for stats in all.iter_mut() {
        stats.finish();
    }
    Ok(all)
}

/// Emits whichever of KL, Bregman Information and its jackknife estimate are wanted.
pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &[RowStats<V>]) -> Result<(), Stop> {
    let pair = tile.wants(KlDivergence);
    if !(pair || tile.wants(BregmanInformation) || tile.wants(Jackknife)) {
        return Ok(());
    }
    vectorised!({
        let centre = centre(tile, &members[..if pair { 1 } else { members.len() }])?;
        let disjoint = centre.max.eq(f64::NEG_INFINITY);
        let divergence = mean_kl(tile, members, &centre, pair, None)?;
        let divergence = V::select(disjoint, f64::INFINITY, divergence) + nan_if_invalid(members);
        tile.emit(KlDivergence, divergence);
        tile.emit(BregmanInformation, divergence);
        if tile.wants(Jackknife) {
            let stats = left_out_stats(tile, members)?;
            let left_out = mean_kl(tile, members, &centre, false, Some(&stats))?;
            let estimate = jackknife(divergence, left_out, members.len());
            tile.emit(Jackknife, V::select(disjoint, divergence, estimate));
        }
        Ok(())
    })
}

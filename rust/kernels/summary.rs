//! One softmax row in a few numbers, and the measures that are means of them over members.

use crate::Stop;
use crate::layout::Output::*;
use crate::layout::{Ahead, Block, Lanes, Tile, logits};
use crate::simd::math::{exp, exp_in_range, log1p};
use crate::simd::{Real, Vector};

/// With `u = z - max`, the row's probabilities are `eᵘ / (1 + rest)`.
///
/// The top class is kept out of `rest`, so that a confident row loses no digits to the 1.
#[derive(Clone, Copy)]
pub struct Summary<V> {
    pub max: V,
    /// `Σ eᵘ` over all classes but one top class. NaN if the row holds NaN.
    pub rest: V,
    /// `-Σ u eᵘ`.
    moment: V,
    /// `z` at the label.
    at_label: V,
    /// `ln(1 + rest)`, once [`Summary::finish`] has run. NaN unless `max` is finite.
    pub log_sum: V,
    /// `1 / (1 + rest)`, likewise.
    pub scale: V,
}

impl<V: Vector> Summary<V> {
    #[inline(always)]
    pub fn empty() -> Self {
        let zero = V::from(0.0);
        Summary { max: zero, rest: zero, moment: zero, at_label: zero, log_sum: zero, scale: zero }
    }

    /// Summarises `row`, and leaves `eᵘ` in `exps`.
    #[inline(always)]
    pub fn of<const MOMENT: bool>(
        lanes: Lanes,
        row: &[V],
        exps: &mut [V],
        mut ahead: Ahead,
    ) -> Self {
        let mut max = row[0];
        for &z in &row[1..] {
            max = max.max(z);
        }
        let max = lanes.max(max);
        let zero = V::from(0.0);
        let (mut rest, mut moment, mut tops) = (zero, zero, zero);
        for (&z, slot) in row.iter().zip(exps) {
            ahead.fetch::<V>();
            // Comparing z and not u counts an infinite maximum as a top class too.
            let (u, top) = (z - max, z.eq(max));
            let skip = top | u.lt(-V::Real::EXP_RANGE);
            let (e, one) = (V::select(skip, 0.0, exp_in_range(u, 0.0)), V::select(top, 1.0, 0.0));
            (rest, tops, *slot) = (rest + e, tops + one, e + one);
            if MOMENT {
                moment = V::select(skip, 0.0, u).mul_add(e, moment);
            }
        }
        let rest = lanes.sum(rest) + (lanes.sum(tops) - 1.0);
        let moment = if MOMENT { -lanes.sum(moment) } else { zero };
        Summary { max, rest, moment, ..Self::empty() }
    }

    /// Notes the entry of `row` at `label`, as [`Block::label`] gives it.
    #[inline(always)]
    pub fn with_label(self, lanes: Lanes, row: &[V], label: V) -> Self {
        Summary { at_label: V::select(label.lt(0.0), 0.0, lanes.pick(row, label)), ..self }
    }

    /// Takes in further classes of the same row.
    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        let swap = other.max.gt(self.max);
        let ((high, low), rests, moments) = (
            V::swap_if(swap, self.max, other.max),
            V::swap_if(swap, self.rest, other.rest),
            V::swap_if(swap, self.moment, other.moment),
        );
        let drop = V::select(high.eq(low), 0.0, high - low).min(V::Real::LARGEST);
        let factor = exp(-drop);
        let mass = (rests.1 + 1.0) * factor;
        self.max = high;
        self.rest = rests.0 + mass;
        self.moment = moments.0 + moments.1.mul_add(factor, mass * drop);
        self.at_label += other.at_label;
    }

    #[inline(always)]
    pub fn finish(&mut self) {
        let rest = V::select(self.max.abs().lt(f64::INFINITY), self.rest, f64::NAN);
        (self.log_sum, self.scale) = (log1p(rest), V::from(1.0) / (rest + 1.0));
    }

    #[inline(always)]
    pub fn log_probability(&self, z: V) -> V {
        (z - self.max) - self.log_sum
    }

    #[inline(always)]
    pub fn cross_entropy(&self) -> V {
        (self.max - self.at_label) + self.log_sum
    }
}

/// 0 where every member is a distribution, and NaN elsewhere.
#[inline(always)]
pub fn spoilt<V: Vector>(members: &[Summary<V>]) -> V {
    let mut sum = V::from(0.0);
    for member in members {
        sum = member.scale.mul_add(0.0, sum);
    }
    sum
}

/// Merges the summaries of each member.
#[inline(always)]
pub fn merge_all<V: Vector>(totals: &mut [Summary<V>], parts: &[Summary<V>]) {
    for (total, part) in totals.iter_mut().zip(parts) {
        total.merge(part);
    }
}

/// Makes sure that `block.work` holds `eᵘ`. After [`measure`] a whole block still does.
#[inline(always)]
pub fn exponentiate<V: Vector>(block: &mut Block<V>, members: &[Summary<V>]) {
    if !block.whole {
        let logits = logits!(block);
        for (i, member) in members.iter().enumerate() {
            for (e, &z) in block.work.row_mut(i).iter_mut().zip(logits.row(i)) {
                block.ahead[i].fetch::<V>();
                *e = exp(z - member.max);
            }
        }
    }
}

/// Summarises each member.
pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &mut Vec<Summary<V>>) -> Result<(), Stop> {
    V::enter(
        #[inline(always)]
        || {
            let (entropy, loss) = (tile.wants(&[ExpectedEntropy]), tile.wants(&[LogError]));
            tile.scan(
                members,
                #[inline(always)]
                |block, members| {
                    let label = block.label();
                    let logits = logits!(block);
                    for (i, member) in members.iter_mut().enumerate() {
                        let (row, exps, ahead) =
                            (logits.row(i), block.work.row_mut(i), block.ahead[i]);
                        *member = match entropy {
                            true => Summary::of::<true>(block.lanes, row, exps, ahead),
                            false => Summary::of::<false>(block.lanes, row, exps, ahead),
                        };
                        if loss {
                            *member = member.with_label(block.lanes, row, label);
                        }
                    }
                },
                #[inline(always)]
                |totals, parts| merge_all(totals, parts),
            )?;
            let [mut logsumexp, mut entropy, mut loss] = [V::from(0.0); 3];
            for (member, &weight) in members.iter_mut().zip(tile.weights()) {
                member.finish();
                let weight = V::splat(weight);
                // An infinite maximum is the answer, unless the row holds NaN as well.
                let excess = V::select(member.log_sum.is_nan(), member.rest, member.log_sum);
                logsumexp = (member.max + excess).mul_add(weight, logsumexp);
                entropy =
                    member.moment.mul_add(member.scale, member.log_sum).mul_add(weight, entropy);
                loss = member.cross_entropy().mul_add(weight, loss);
            }
            tile.emit(Logsumexp, logsumexp);
            tile.emit(ExpectedEntropy, entropy);
            tile.emit(LogError, loss);
            Ok(())
        },
    )
}

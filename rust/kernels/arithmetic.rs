//! The arithmetic pool `a = mean pᵢ`: its logarithm, entropy and top class.

use super::sum::{Sum, advance_classes};
use super::summary::{Summary, spoilt};
use super::survey::exponentiate;
use crate::Stop;
use crate::layout::Output::{self, *};
use crate::layout::{Block, Rows, Tile, logits};
use crate::simd::math::{exp, ln, log_in_range};
use crate::simd::{Mask, Real, Vector};

pub const OUTPUTS: &[Output] = &[Entropy, Confidence, Prediction, Arithmetic];

/// Leaves `a` in `per_class[1]`.
#[inline(always)]
pub fn mix<V: Vector>(block: &mut Block<V>, members: &[Summary<V>]) {
    exponentiate(block, members);
    block.per_class[1][..block.len].fill(V::from(0.0));
    for (i, member) in members.iter().enumerate() {
        let share = member.scale * V::splat(block.weights[i]);
        for (a, &e) in block.per_class[1].iter_mut().zip(block.work.row(i)) {
            *a = e.mul_add(share, *a);
        }
        advance_classes(block, i);
    }
}

/// `ln a`, where an `a` that underflowed counts as the smallest normal number.
#[inline(always)]
pub fn log_floored<V: Vector>(a: V) -> V {
    let a = a.max(V::Real::SMALLEST);
    log_in_range(a, a - 1.0).value
}

/// `ln a` for entry `j`, also where `a` underflowed.
#[inline(always)]
pub fn log_exact<V: Vector>(
    a: V,
    j: usize,
    logits: &Rows<V>,
    members: &[Summary<V>],
    weights: &[V::Real],
) -> V {
    // Below this, the terms that `exp` flushed to 0 could matter.
    let faint = a.lt(4.0 * V::Real::SMALLEST / V::Real::ROUNDING);
    let plain = V::select(a.is_nan(), a, log_floored(a));
    if !faint.any() {
        return plain;
    }
    let (mut top, mut sum) = (V::from(f64::NEG_INFINITY), V::from(0.0));
    for (z, member) in logits.column(j).zip(members) {
        top = top.max(member.log_probability(z));
    }
    let masked = top.eq(f64::NEG_INFINITY);
    if !(faint & !masked).any() {
        return V::select(faint, top, plain);
    }
    for ((z, member), &weight) in logits.column(j).zip(members).zip(weights) {
        sum = exp(member.log_probability(z) - top).mul_add(V::splat(weight), sum);
    }
    V::select(faint, V::select(masked, top, top + ln(sum)), plain)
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
    #[inline(always)]
    fn of(block: &Block<V>, entropy: bool) -> Self {
        let (pool, lanes) = (&block.per_class[1][..block.len], block.lanes);
        let mut top = V::from(0.0);
        for &a in pool {
            top = top.max(a);
        }
        // Rounding must not put a later class before an equal one.
        let level = lanes.max(top) * tie::<V>(block.weights.len());
        let (_, class) = lanes.top(
            pool.len(),
            #[inline(always)]
            |j| pool[j].min(level),
        );
        let (mut k, step) = lanes.numbering::<V>();
        let (mut runner_up, [mut rest, mut rest_log]) = (V::from(0.0), [Sum::new(); 2]);
        for (j, &a) in pool.iter().enumerate() {
            let other = a.unless(k.eq(class));
            (runner_up, k) = (runner_up.max(other), k + step);
            rest.advance(j, rest.run + other);
            if entropy {
                rest_log.add_product(j, other, log_floored(a));
            }
        }
        Peak {
            top: lanes.max(top),
            class: class + block.classes.start as f64,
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
}

/// Returns the pool's entropy, if that is wanted or `entropy` asks for it.
pub fn measure<V: Vector>(
    tile: &mut Tile<V>,
    members: &[Summary<V>],
    entropy: bool,
) -> Result<V, Stop> {
    V::enter(
        #[inline(always)]
        || {
            let (entropy, pool_wanted) =
                (entropy || tile.wants(&[Entropy]), tile.wants(&[Arithmetic]));
            let peak_wanted = entropy
                || tile.wants(&[Prediction])
                || (members.len() > 1 && tile.wants(&[Confidence]));

            let zero = V::from(0.0);
            let mut peak =
                Peak { top: zero, class: zero, runner_up: zero, rest: zero, rest_log: zero };
            if peak_wanted || pool_wanted {
                tile.scan(
                    &mut peak,
                    #[inline(always)]
                    |block, peak| {
                        mix(block, members);
                        if peak_wanted {
                            *peak = Peak::of(block, entropy);
                        }
                        if pool_wanted {
                            emit_pool(block, members);
                        }
                    },
                    #[inline(always)]
                    |peak, later| peak.merge(later, members.len()),
                )?;
            }
            let spoilt = spoilt(members);
            let (top, rest) = (peak.top + spoilt, peak.rest + spoilt);
            match members {
                [only] => tile.emit_probability(Confidence, only.scale, only.rest * only.scale),
                _ => tile.emit_probability(Confidence, top, rest),
            }
            let log_top = log_in_range(top, V::select(rest.lt(0.5), -rest, top - 1.0)).value;
            let entropy = zero - top.mul_add(log_top, peak.rest_log);
            tile.emit(Entropy, entropy);
            // `f32` cannot rank the two best classes if they are as close as its errors: `f64` must.
            let margin =
                if size_of::<V::Real>() == 4 { tie::<V>(members.len() + 256) } else { 2.0 };
            // Nor can it number every class.
            let unnumbered = peak.class.gt(0.5 / V::Real::ROUNDING);
            let close = peak.runner_up.gt(top * margin) | unnumbered;
            tile.emit_or_doubt(Prediction, V::select(close, f64::NAN, peak.class + spoilt));
            Ok(entropy)
        },
    )
}

#[inline(always)]
fn emit_pool<V: Vector>(block: &mut Block<V>, members: &[Summary<V>]) {
    let logits = logits!(block);
    for j in 0..block.len {
        let log = match members {
            [only] => only.log_probability(logits.row(0)[j]),
            _ => log_exact(block.per_class[1][j], j, logits, members, &block.weights),
        };
        // Rounding may leave a sum of shares just above 1.
        block.per_class[0][j] = log.at_most(0.0);
    }
    block.emit(Arithmetic);
}

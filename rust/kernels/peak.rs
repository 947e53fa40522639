//! The arithmetic pool's top class, confidence and entropy.
//!
//! Near 1, the top probability has lost the digits that confidence and entropy need. So both come from
//! the other classes.

use super::arithmetic::{Pool, log_floored};
use super::row_stats::{RowStats, nan_if_invalid};
use super::sum::Sum;
use super::{Pass, Retries};
use crate::layout::{RowView, Tile};
use crate::output::Output::*;
use crate::simd::math::log_in_range;
use crate::simd::{Real, Vector};

/// The top class of a range of classes, and sums over the others.
#[derive(Clone, Copy)]
pub struct Peak<V> {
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
    pub fn empty() -> Self {
        let zero = V::from(0.0);
        Peak { top: zero, class: zero, runner_up: zero, rest: zero, rest_log: zero }
    }

    /// `logs` are those of the pool if its entropy is wanted, and else any finite numbers.
    #[inline(always)]
    pub fn of(pool: Pool<V>, logs: &[V]) -> Self {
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
    pub fn merge(&mut self, later: &Self, members: usize) {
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
    pub fn emit(&self, tile: &Tile<V>, members: &[RowStats<V>], retries: &mut Retries) -> V {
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
        let unsure = self.runner_up.gt(top * margin);
        let class = V::select(unsure, f64::NAN, self.class + invalid);
        retries.emit(tile, Prediction, class, Pass::Careful);
        entropy
    }
}

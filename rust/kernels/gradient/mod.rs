//! Gradients by the logits.
//!
//! Adding a constant to a member's logits changes no probability. So but for log-sum-exp, each gradient
//! sums to 0 over the classes, and can be written as
//!
//! ```text
//! t - c p,    c = Σ t
//! ```
//!
//! for the member's probabilities p and some [`terms`] t that do not cancel. A row of one block finds the
//! correction c on the way. A longer row starts from what the forward pass saved, and so is read once.
//! Its entries then sum to the error of c. If that is too large, a second sweep corrects it. Rows that
//! still cannot be vouched for are redone in `f64`. `docs/error-bounds.md` derives the estimate.

mod start;
mod terms;

pub use start::{Normaliser, save_stats};

use super::ensemble_stats::EnsembleStats;
use super::{Pass, Retries, sum};
use crate::Stop;
use crate::layout::{Backward, Block, Lanes, PerMember, Read, Scratch, Tile};
use crate::output::Output::*;
use crate::simd::{Mask, Real, Vector};
use start::{Anchor, Start};

/// Entries are squared times this, so that those down to 1e-30 count.
const LIFT: f64 = (1u64 << 40) as f64;
/// The roundings that the sum of a row's entries may be off by, at the size of their magnitudes.
const NOISE: f64 = 32.0;

/// Sums over one member's entries, before any factor.
#[derive(Clone, Copy)]
struct Residual<V> {
    correction: V,
    sum: V,
    magnitudes: V,
    squares: V,
    /// `Σ p²`.
    concentration: V,
}

impl<V: Vector> Residual<V> {
    #[inline(always)]
    fn new(correction: V) -> Self {
        let [sum, magnitudes, squares, concentration] = [V::from(0.0); 4];
        Residual { correction, sum, magnitudes, squares, concentration }
    }

    /// Turns `terms` into entries.
    #[inline(always)]
    fn of(lanes: Lanes, terms: &mut [V], p: &[V], correction: V) -> Self {
        let p = &p[..terms.len()];
        let mut own = Self::new(correction);
        for run in sum::runs(terms.len()) {
            let mut sum = V::from(0.0);
            for j in run {
                terms[j] = p[j].mul_add(-correction, terms[j]);
                let lifted = terms[j] * LIFT;
                (sum, own.magnitudes) = (sum + terms[j], own.magnitudes + terms[j].abs());
                own.squares = lifted.mul_add(lifted, own.squares);
                own.concentration = p[j].mul_add(p[j], own.concentration);
            }
            own.sum += sum;
        }
        for sum in [&mut own.sum, &mut own.magnitudes, &mut own.squares, &mut own.concentration] {
            *sum = lanes.sum(*sum);
        }
        own
    }

    #[inline(always)]
    fn merge(&mut self, later: &Self) {
        self.sum += later.sum;
        self.magnitudes += later.magnitudes;
        self.squares += later.squares;
        self.concentration += later.concentration;
    }

    #[inline(always)]
    fn norm(&self) -> V {
        self.squares.sqrt() * (1.0 / LIFT)
    }

    /// `others` is the size of what the member's terms were subtracted from.
    #[inline(always)]
    fn is_accurate(&self, others: V) -> V::Mask {
        let noise = NOISE * V::Real::ROUNDING;
        let miss = (self.magnitudes + self.correction.abs()).mul_add(noise, self.sum.abs());
        let error = miss.mul_add(self.concentration.sqrt(), others * noise);
        let allowed = self.norm().mul_add(0.7 * V::Real::TOLERANCE, 0.5e-30);
        error.le(allowed) & allowed.lt(f64::INFINITY)
    }
}

/// What the backward pass keeps for each member, allocated once per thread.
pub struct Gradients<V> {
    anchors: PerMember<Anchor<V>>,
    residuals: PerMember<Residual<V>>,
}

/// What one sweep over a row's blocks does with each member's terms.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sweep {
    /// Adds them up, to find the correction.
    Sum,
    /// The same, and keeps them and the probabilities for [`Sweep::StoreKept`].
    SumAndKeep,
    /// Corrects them, and stores the gradient.
    Store,
    StoreKept,
}

impl Sweep {
    #[inline(always)]
    fn stores(self) -> bool {
        matches!(self, Sweep::Store | Sweep::StoreKept)
    }

    #[inline(always)]
    fn run<V: Vector>(
        self,
        (block, scratch): (&mut Block<V>, &mut Scratch<V>),
        (backward, start): (&Backward, &Start<V>),
        upstream: V,
        residuals: &mut [Residual<V>],
    ) {
        let (logits, of) = (block.table(Read::Stored), backward.of);
        let [p, entries, pool, means, spare, ratios] = scratch.rows.lend();
        let centre = (of == BregmanInformation && self != Sweep::StoreKept)
            .then(|| terms::Centre::of(logits, start, &mut scratch.exps, [pool, means], spare));
        let first_kept = logits.index() * 2 * residuals.len();
        for (i, residual) in residuals.iter_mut().enumerate() {
            // The error of one member's Bregman Information depends on the sizes of all.
            if backward.gradients[i].is_none() && of != BregmanInformation {
                *residual = Residual::new(V::from(0.0));
                continue;
            }
            let [p, entries] = match self {
                Sweep::SumAndKeep | Sweep::StoreKept => scratch.kept.lend_from(first_kept + 2 * i),
                _ => [&mut *p, &mut *entries],
            };
            if self != Sweep::StoreKept {
                match &centre {
                    Some(centre) => centre.terms(logits, start, i, [p, entries]),
                    None => terms::fill(of, logits, start, i, [p, entries, spare, ratios]),
                }
            }
            if !self.stores() {
                *residual =
                    Residual { sum: total(&logits, entries), ..Residual::new(V::from(0.0)) };
                continue;
            }
            if has_correction(backward) {
                let correction = match logits.whole {
                    true => total(&logits, entries),
                    false => start.anchors[i].correction,
                };
                *residual = Residual::of(logits.lanes, entries, p, correction);
            }
            let weight = if of == KlDivergence { V::from(1.0) } else { logits.weight(i) };
            let (factor, row) = (upstream * weight * logits.inverse_temperature(), logits.row(i));
            for (j, entry) in entries.iter_mut().enumerate() {
                *entry = (*entry * factor).unless(row.get(j).eq(f64::NEG_INFINITY));
            }
            logits.emit_gradient(i, entries, p);
        }
    }
}

#[inline(always)]
fn total<V: Vector>(block: &Block<V>, terms: &[V]) -> V {
    let mut total = sum::Sum::new();
    for (j, &term) in terms.iter().enumerate() {
        total.advance(j, total.run + term);
    }
    block.lanes.sum(total.total())
}

/// The terms of the others are their gradient as they are, and right for any input.
#[inline(always)]
fn has_correction(backward: &Backward) -> bool {
    !matches!(backward.of, Logsumexp | LogError)
}

impl<V: Vector> Gradients<V> {
    pub const NONE: Self = Gradients { anchors: PerMember::NONE, residuals: PerMember::NONE };

    /// Stores the tile's gradients, and leaves those that may miss the promised accuracy to `f64`.
    pub fn measure(
        &mut self,
        tile: &mut Tile<V>,
        backward: &Backward,
        stats: &mut EnsembleStats<V>,
        retries: &mut Retries,
    ) -> Result<(), Stop> {
        vectorised!({
            let (zero, single) = (V::from(0.0), size_of::<V::Real>() == 4);
            self.residuals.fit(tile.weights().len(), Residual::new(zero))?;
            let start = Start::new(tile, backward, stats, &mut self.anchors)?;
            let mut upstream = tile.per_instance(|instance| backward.upstream[instance]);
            // One broken member makes NaN of every member's gradient.
            for member in start.members {
                upstream = member.log_sum.mul_add(0.0, upstream);
            }
            // Either c is known or found on the way, or a first sweep must find it.
            let settled = tile.is_whole() || !has_correction(backward);
            let (first, second) = match settled || start.knows_corrections {
                true => (Sweep::Store, Sweep::Store),
                false if tile.keep_rows(2 * start.members.len())? => {
                    (Sweep::SumAndKeep, Sweep::StoreKept)
                }
                false => (Sweep::Sum, Sweep::Store),
            };
            let mut accurate = start.suits_single;
            for sweep in [first, second] {
                tile.scan(
                    &mut self.residuals,
                    #[inline(always)]
                    |block, scratch, all| {
                        sweep.run((block, scratch), (backward, &start), upstream, all)
                    },
                    #[inline(always)]
                    |totals, parts| {
                        for (total, part) in totals.iter_mut().zip(parts.iter()) {
                            total.merge(part);
                        }
                    },
                )?;
                accurate = are_accurate(&self.residuals, tile, backward) & start.suits_single;
                if settled || (sweep.stores() && accurate.all()) {
                    break;
                }
                for (anchor, residual) in start.anchors.iter_mut().zip(self.residuals.iter()) {
                    anchor.correction += residual.sum;
                }
            }
            if single {
                retries.defer(tile, Pass::Careful, !accurate);
            }
            Ok(())
        })
    }
}

#[inline(always)]
fn are_accurate<V: Vector>(
    residuals: &[Residual<V>],
    tile: &Tile<V>,
    backward: &Backward,
) -> V::Mask {
    // A member may lie much nearer to the geometric pool than those that the pool is the mean of.
    let mut others = V::from(0.0);
    for (residual, &weight) in residuals.iter().zip(tile.weights()) {
        if backward.of == BregmanInformation {
            others = residual.norm().mul_add(V::splat(weight), others);
        }
    }
    let mut accurate = others.eq(others);
    for residual in residuals {
        accurate = accurate & residual.is_accurate(others);
    }
    accurate
}

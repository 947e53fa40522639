//! Bregman Information from the members' steps.
//!
//! By definition it is the mean divergence of the members from their geometric pool, which is known only
//! once all have been read. But it also equals `mean KL(p₀‖pᵢ) - KL(p₀‖pool)`, for the first member or any
//! other distribution p₀. That needs one loop over each member, in which its steps are also added to the
//! pool's. For like members the first term is only twice the second.

use super::nan_unless_accurate;
use super::parts::{self, BOOST, Part, Parts, boosted_weight, step, underflow_bound};
use crate::Stop;
use crate::kernels::sum::{self, ClassSums, Sum};
use crate::layout::{Block, Lanes, MemberRow, Prefetcher, Read, RowView, Scratch, Tile};
use crate::simd::math::{NEAR_ZERO, ln, log1p, remainder, remainder_near_zero};
use crate::simd::{Mask, Real, Vector};

/// The place in [`Parts::members`] of the pool. The first member, whose it would be, has no steps.
const POOL: usize = 0;

/// The distribution that steps are measured from, within a block.
struct Reference<'g, V> {
    lanes: Lanes,
    /// `exp(z - top)` times 2^BOOST.
    g: &'g [V],
    /// The top class, whose step is the pivot.
    class: V,
    /// 1 over the sum of g.
    unit: V,
}

impl<'g, V: Vector> Reference<'g, V> {
    /// Also returns the top logit and the log of the sum of `exp(z - top)`.
    #[inline(always)]
    fn new(
        lanes: Lanes,
        logits: RowView<V>,
        g: &'g mut [V],
        mut ahead: Prefetcher,
    ) -> (Self, V, V) {
        let (top, class) = lanes.top_of(logits);
        // What g is measured from stays finite in a block that is wholly masked.
        let base = top.max(-V::Real::LARGEST);
        for (j, g) in g.iter_mut().enumerate() {
            ahead.fetch::<V>();
            *g = boosted_weight(logits.get(j) - base);
        }
        let rest = lanes.sum_but(g, class);
        let reference = Reference { lanes, g, class, unit: V::from(1.0) / (rest + BOOST.exp2()) };
        (reference, top, log1p(rest * (-BOOST).exp2()))
    }

    /// The divergence of the row that lies `to - from` away, where `ends(j)` gives those two for
    /// vector j. Each step, less the `pivot`, is also shown to `visit`. `largest` grows to their size.
    #[inline(always)]
    fn divergence(
        &self,
        ends: impl Fn(usize) -> [V; 2],
        pivot: V,
        mut prefetcher: Prefetcher,
        largest: &mut V,
        mut visit: impl FnMut(usize, V),
    ) -> Part<V> {
        let ([mut linear, mut curved], mut near) = ([Sum::new(); 2], 0);
        // While steps are small, a series gives the same bits as the general loop below, and needs
        // neither an exponential nor a look for masks.
        while let Some(&g) = self.g.get(near) {
            let [from, to] = ends(near);
            let d = (to - from) - pivot;
            if !d.abs().lt(NEAR_ZERO).all() {
                break;
            }
            prefetcher.fetch::<V>();
            visit(near, d);
            linear.add_product(near, d, g);
            curved.add_product(near, remainder_near_zero::<V, false>(d), g);
            near += 1;
        }
        let mut size = *largest;
        for (j, &g) in self.g.iter().enumerate().skip(near) {
            let [from, to] = ends(j);
            let d = step::<V, false>(from, to) - pivot;
            prefetcher.fetch::<V>();
            visit(j, d);
            size = size.max_magnitude(d.abs());
            linear.add_product(j, d, g);
            curved.add_product(j, remainder::<V, false>(d), g);
        }
        *largest = size;
        let (linear, curved) = (self.lanes.sum(linear.total()), self.lanes.sum(curved.total()));
        Part::new::<false>(linear * self.unit, curved * self.unit, pivot)
    }
}

/// Fills `steps` with those from the first member to this one, times `factor`.
fn take_steps<V: Vector>(member: &MemberRow<V>, probs: bool, factor: f64, steps: &mut [V]) {
    vectorised!(for (j, scaled) in steps.iter_mut().enumerate() {
        let (from, to) = (member.first.get(j), member.row.get(j));
        *scaled =
            if probs { step::<V, true>(from, to) } else { step::<V, false>(from, to) } * factor;
    })
}

/// Fills `logits` with those of the reference, less a level that it returns. The reference is the
/// first member, or with `left_out` the mean of all others.
fn reference_logits<V: Vector>(
    block: &mut Block<V>,
    left_out: bool,
    logits: &mut [V],
    steps: &mut [V],
) -> V {
    vectorised!({
        let (lanes, probs, others) = (block.lanes, block.job.probs, block.weights.len() - 1);
        logits.fill(V::from(0.0));
        let mut members = block.members(Read::Stored);
        while left_out && let Some(member) = members.next() {
            take_steps(&member, probs, 1.0 / others as f64, steps);
            for (mean, &step) in logits.iter_mut().zip(&*steps) {
                *mean += step;
            }
        }
        let first = block.first();
        let level = if probs { V::from(0.0) } else { lanes.largest(first).max(-V::Real::LARGEST) };
        for (j, logit) in logits.iter_mut().enumerate() {
            *logit += if probs { ln(first.get(j)) } else { first.get(j) - level };
        }
        level
    })
}

impl<V: Vector> Parts<V> {
    /// Becomes the divergences within one block. With `left_out`, the mean of all other members stands
    /// in for each. The steps between those means are the members' own, times `-1 / (M - 1)`.
    #[inline(always)]
    fn read(&mut self, block: &mut Block<V>, scratch: &mut Scratch<V>, left_out: bool) {
        let (lanes, probs, count) = (block.lanes, block.job.probs, self.members.len());
        let factor = if left_out { -1.0 / (count - 1) as f64 } else { 1.0 };
        // Plain logits are read where they are. Anything else goes through the row `steps`.
        let (plain, zero) = (!probs && !left_out, V::from(0.0));
        let [g, steps, run, earlier] = scratch.rows.lend();
        let level = if plain { zero } else { reference_logits(block, left_out, steps, run) };

        let classes = block.classes.len();
        let mut members = block.members(Read::Stored);
        let Some(first) = members.next() else { return };
        let logits = if plain { first.row } else { RowView::of(steps) };
        let (reference, top, log_mass) = Reference::new(lanes, logits, g, first.prefetcher);
        (self.top, self.log_mass) = (if plain { (top, zero) } else { (level, top) }, log_mass);

        let mut pool = ClassSums::new(run, earlier, count);
        let (mut largest, mut drift) = (V::from(NEAR_ZERO), zero);
        while let Some(member) = members.next() {
            let (weight, run) = (member.weight, &mut pool.run[..reference.g.len()]);
            macro_rules! divergence {
                ($pivot:expr, |$j:ident| $ends:expr) => {
                    reference.divergence(
                        #[inline(always)]
                        |$j| $ends,
                        $pivot,
                        member.prefetcher,
                        &mut largest,
                        #[inline(always)]
                        |j, d| run[j] = d.mul_add(weight, run[j]),
                    )
                };
            }
            let part = if plain {
                let pivot = step::<V, false>(top, lanes.pick(member.row, reference.class));
                divergence!(pivot, |j| [member.first.get(j), member.row.get(j)])
            } else {
                take_steps(&member, probs, factor, steps);
                divergence!(lanes.pick(RowView::of(steps), reference.class), |j| [zero, steps[j]])
            };
            (self.members[member.index], drift) = (part, drift.max_magnitude(part.pivot.abs()));
            pool.advance(member.index);
        }
        let steps = pool.totals();
        self.members[POOL] = reference.divergence(
            #[inline(always)]
            |j| [zero, steps[j]],
            zero,
            Prefetcher::idle(steps),
            &mut largest,
            |_, _| {},
        );
        (self.underflow, self.drift) = (underflow_bound(lanes.max(largest), classes), drift);
    }

    /// [`Parts::read`] for two classes of logits, of which the top one adds nothing.
    #[inline(always)]
    fn read_two_classes(&mut self, block: &mut Block<V>) {
        let (first, zero) = (block.first(), V::from(0.0));
        let swap = first.get(1).gt(first.get(0));
        let (top, other) = V::swap_if(swap, first.get(0), first.get(1));
        let rest = boosted_weight(other - top);
        let unit = V::from(1.0) / (rest + BOOST.exp2());
        let (mut pool, mut largest, mut drift) = (Sum::new(), zero, zero);
        let mut members = block.members(Read::Stored);
        while let Some(MemberRow { index, weight, row, mut prefetcher, .. }) = members.next() {
            prefetcher.fetch::<V>();
            prefetcher.fetch::<V>();
            if index > 0 {
                let ends = V::swap_if(swap, row.get(0), row.get(1));
                let pivot = step::<V, false>(top, ends.0);
                let d = step::<V, false>(other, ends.1) - pivot;
                (largest, drift) =
                    (largest.max_magnitude(d.abs()), drift.max_magnitude(pivot.abs()));
                self.members[index] = Part::of_one_class(d, rest, unit);
                pool.add_product(index, d, weight);
            }
        }
        self.members[POOL] = Part::of_one_class(pool.total(), rest, unit);
        (self.top, self.log_mass) = ((top, zero), rest * (-BOOST).exp2());
        (self.underflow, self.drift) = (underflow_bound(largest, 2), drift);
    }

    /// The pool's pivot is the mean of the members'. Only its change from one range to the other
    /// matters, and that keeps more digits as the mean of their changes.
    #[inline(always)]
    fn merge_ensemble(&mut self, later: &Self, weights: impl Fn(usize) -> V) {
        let mut change = Sum::new();
        for i in 1..self.members.len() {
            change.add_product(i, later.members[i].pivot - self.members[i].pivot, weights(i));
        }
        self.members[POOL].pivot = -change.total();
        parts::merge(self, later);
        self.members[POOL].pivot = V::from(0.0);
    }

    /// Bregman Information of the members, or with `left_out` of the means that each leave one out.
    pub fn information(&mut self, tile: &mut Tile<V>, left_out: bool) -> Result<V, Stop> {
        let job = tile.job;
        vectorised!({
            self.fit(job.members.len())?;
            tile.scan(
                self,
                #[inline(always)]
                |block, scratch, parts| match job.classes == 2 && !job.probs && !left_out {
                    true => parts.read_two_classes(block),
                    false => parts.read(block, scratch, left_out),
                },
                #[inline(always)]
                |parts, later| {
                    parts.merge_ensemble(
                        later,
                        #[inline(always)]
                        |i| V::from(job.members[i].weight),
                    )
                },
            )?;
            let (pool, mut mean) = (self.members[POOL], Sum::new());
            let mut error = self.underflow.mul_add(2.0, pool.error);
            for (i, (part, &weight)) in self.members.iter().zip(tile.weights()).enumerate().skip(1)
            {
                mean.add_product(i, part.kl, V::splat(weight));
                error = part.error.mul_add(V::splat(weight), error);
            }
            // Sums over the members round the mean, the pool's steps, and the logits of a reference
            // that is itself a mean.
            let summing = sum::roundings(job.members.len()) * V::Real::ROUNDING;
            let level = if left_out { self.top.1.abs() } else { V::from(0.0) };
            let error = (level + 3.0).mul_add(mean.total() * summing, error);
            let rest = pool.kl.mul_add(4.0, self.log_mass);
            Ok(nan_unless_accurate(job, self, mean.total() - pool.kl, error, rest))
        })
    }
}

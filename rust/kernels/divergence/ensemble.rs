//! Bregman Information from the members' steps.
//!
//! By definition it is the mean divergence of the members from their geometric pool, which is known only
//! once all have been read. But it also equals `mean KL(p₀‖pᵢ) - KL(p₀‖pool)`, for the first member or any
//! other distribution p₀. So each member is read once, and its steps are added to the pool's on the
//! way. For like members the first term is only twice the second.

use super::nan_unless_accurate;
use super::parts::{self, BOOST, Part, Parts, boosted_weight, depth, step, underflow_bound};
use super::steps::{Steps, mass_off_top, weigh};
use crate::Stop;
use crate::kernels::gradient::Normaliser;
use crate::kernels::sum::{self, ClassSums, Sum};
use crate::layout::{Block, Job, MemberRow, Prefetcher, Read, RowView, Scratch, Tile};
use crate::simd::math::{ln, log1p};
use crate::simd::{Real, Vector};

/// The place in [`Parts::members`] of the pool. The first member has no steps, and needs no place.
const POOL: usize = 0;

/// What steps are multiplied by. Those between means that each leave one member out are the members' own,
/// times `-1 / (M - 1)`.
#[inline(always)]
fn factor(job: &Job, left_out: bool) -> f64 {
    job.inverse_temperature / if left_out { 1.0 - job.members.len() as f64 } else { 1.0 }
}

/// Fills `logits` with those of the reference, less a level that it returns. The reference is the
/// first member, or with `left_out` the mean of all others.
fn reference_logits<V: Vector>(block: &mut Block<V>, left_out: bool, logits: &mut [V]) -> V {
    vectorised!({
        let (lanes, probs, share) =
            (block.lanes, block.job.probs, 1.0 / (block.weights.len() - 1) as f64);
        logits.fill(V::from(0.0));
        let mut members = block.members(Read::Stored);
        members.next();
        while left_out && let Some(MemberRow { first, row, .. }) = members.next() {
            for (j, mean) in logits.iter_mut().enumerate() {
                let (from, to) = (first.get(j), row.get(j));
                let step =
                    if probs { step::<V, true>(from, to) } else { step::<V, false>(from, to) };
                *mean = step.mul_add(share, *mean);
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
    /// in for each.
    #[inline(always)]
    fn read(&mut self, block: &mut Block<V>, scratch: &mut Scratch<V>, left_out: bool) {
        let (lanes, probs, count) = (block.lanes, block.job.probs, self.members.len());
        let (classes, zero) = (block.classes.len(), V::from(0.0));
        let (factor, inverse_temperature) =
            (factor(block.job, left_out), block.inverse_temperature());
        let [g, row, reference, run, earlier] = scratch.rows.lend();
        let level = (probs || left_out).then(|| reference_logits(block, left_out, reference));

        let mut members = block.members(Read::Stored);
        let Some(first) = members.next() else { return };
        let logits = if level.is_some() { RowView::of(reference) } else { first.row };
        let top = lanes.largest(logits);
        weigh((logits, inverse_temperature), top, g, first.prefetcher);
        self.top = level.map_or((top, zero), |level| (level, top));

        let mut pool = ClassSums::new(run, earlier, count);
        let (mut mass, mut largest, mut drift) = (zero, zero, zero);
        while let Some(member) = members.next() {
            let [early, late] = member.prefetcher.halves::<V>(g.len());
            let mut steps = match probs {
                true => Steps::take::<true>(lanes, [member.first, member.row], g, row, early),
                false => Steps::take::<false>(lanes, [member.first, member.row], g, row, early),
            };
            steps.scale(factor);
            let run = &mut pool.run[..g.len()];
            self.members[member.index] = steps.divergence::<false>(
                lanes,
                g,
                late,
                #[inline(always)]
                |j, d| run[j] = d.mul_add(member.weight, run[j]),
            );
            pool.advance(member.index);
            (mass, largest) = (steps.mass, largest.max(steps.largest));
            drift = drift.max(steps.pivot.abs() * factor.abs());
        }
        // The pool's steps are means of the members', so they have mean 0 and are no larger.
        let steps = Steps { row: pool.totals(), mass, pivot: zero, origin: zero, largest };
        self.members[POOL] = steps.divergence::<false>(lanes, g, Prefetcher::idle(g), |_, _| {});
        let logits = if level.is_some() { RowView::of(reference) } else { block.first() };
        // In a block that is wholly masked no class has weight 1, and the limit keeps this finite.
        self.log_mass =
            log1p((mass_off_top(lanes, logits, top, g, mass) * (-BOOST).exp2()).max(-0.5));
        (self.underflow, self.drift) = (underflow_bound(lanes.max(largest), classes), drift);
    }

    /// [`Parts::read`] for two classes of logits, of which the top one adds nothing.
    #[inline(always)]
    fn read_two_classes(&mut self, block: &mut Block<V>, left_out: bool) {
        let (first, zero) = (block.first(), V::from(0.0));
        let (first, share) = ((first.get(0), first.get(1)), 1.0 / (self.members.len() - 1) as f64);
        // How far the reference puts the second class above the first.
        let mut lead = first.1 - first.0;
        if left_out {
            let (mut mean, mut members) = (Sum::new(), block.members(Read::Stored));
            members.next();
            while let Some(MemberRow { index, row, .. }) = members.next() {
                mean.add_product(index, row.get(1) - row.get(0), V::from(share));
            }
            lead = mean.total();
        }
        let inverse_temperature = block.inverse_temperature();
        let (swap, lead) = (lead.gt(0.0), lead * inverse_temperature);
        let ((top, other), rest) =
            (V::swap_if(swap, first.0, first.1), boosted_weight(-lead.abs()));
        let unit = V::from(1.0) / (rest + BOOST.exp2());
        let factor = V::from(factor(block.job, left_out));
        let (mut pool, mut largest, mut drift) = (Sum::new(), zero, zero);
        let mut members = block.members(Read::Stored);
        while let Some(MemberRow { index, weight, row, mut prefetcher, .. }) = members.next() {
            prefetcher.fetch::<V>();
            prefetcher.fetch::<V>();
            if index > 0 {
                let ends = V::swap_if(swap, row.get(0), row.get(1));
                let pivot = step::<V, false>(top, ends.0);
                let d = (step::<V, false>(other, ends.1) - pivot) * factor;
                (largest, drift) =
                    (largest.max_magnitude(d.abs()), drift.max_magnitude(pivot.abs()));
                self.members[index] = Part::of_one_class(d, rest, unit);
                pool.add_product(index, d, weight);
            }
        }
        self.members[POOL] = Part::of_one_class(pool.total(), rest, unit);
        // `information` takes the second part of the top for the size at which g's logits were rounded.
        (self.top, self.log_mass) =
            ((top, lead.abs().min(depth::<V>()) / inverse_temperature), rest * (-BOOST).exp2());
        (self.underflow, self.drift) = (underflow_bound(largest, 2), drift * factor.abs());
    }

    /// The pool's pivot is the mean of the members'. Only its change from one range to the other
    /// matters, and that keeps more digits as the mean of their changes.
    #[inline(always)]
    fn merge_ensemble(&mut self, later: &Self, job: &Job, left_out: bool) {
        let mut change = Sum::new();
        for i in 1..self.members.len() {
            change.add_product(
                i,
                later.members[i].pivot - self.members[i].pivot,
                V::from(job.members[i].weight),
            );
        }
        self.members[POOL].pivot = -change.total();
        parts::merge(self, later, job.inverse_temperature, factor(job, left_out));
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
                |block, scratch, parts| match job.classes == 2 && !job.probs {
                    true => parts.read_two_classes(block, left_out),
                    false => parts.read(block, scratch, left_out),
                },
                #[inline(always)]
                |parts, later| parts.merge_ensemble(later, job, left_out),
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
            let level =
                if left_out { self.top.1.abs() * tile.inverse_temperature() } else { V::from(0.0) };
            let error = (level + 3.0).mul_add(mean.total() * summing, error);
            let rest = pool.kl.mul_add(4.0, self.log_mass);
            let value = nan_unless_accurate(job, self, mean.total() - pool.kl, error, rest);
            Normaliser::save(
                tile,
                value,
                #[inline(always)]
                |i| self.normaliser(tile, self.log_mass, (i > 0).then_some(self.members[i])),
            );
            Ok(value)
        })
    }
}

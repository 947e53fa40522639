//! One block of the members against their mean.

use super::centred::{Centred, Steps, no_range, widened};
use super::parts::{BOOST, Part, Parts, boosted_weight, faint, step};
use crate::layout::{Block, Line};
use crate::simd::math::{NEAR_ZERO, ln, log1p, remainder, remainder_near_zero};
use crate::simd::{Mask, Real, Vector};

/// Leaves in `work` the steps from the first member, which are exact for close members, that
/// member's logits in `per_class[0]` and the mean step in `per_class[1]`.
#[inline(always)]
fn take_steps<V: Vector, const PROBS: bool>(block: &mut Block<V>) {
    let (members, len) = (block.weights.len(), block.len);
    block.prepare(members);
    let first = block.read(0, 0);
    block.work.row_mut(0).fill(V::from(0.0));
    block.per_class[1][..len].fill(V::from(0.0));
    for i in 1..members {
        let (row, weight) = (block.read(i, i), V::splat(block.weights[i]));
        let (first, row) = (block.values.line(first), block.values.line(row));
        for (j, (v, mean)) in
            block.work.row_mut(i).iter_mut().zip(&mut block.per_class[1]).enumerate()
        {
            *v = step::<V, PROBS>(first.get(j), row.get(j));
            *mean = v.mul_add(weight, *mean);
        }
    }
    let first = block.values.line(first);
    for (j, base) in block.per_class[0][..len].iter_mut().enumerate() {
        *base = if PROBS { ln(first.get(j)) } else { first.get(j) };
    }
}

/// Finds the centre's top class, and turns `per_class` into g and the mean steps less that of the top.
/// Returns the sum of g.
#[inline(always)]
fn find_centre<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>) -> V {
    let lanes = block.lanes;
    let [bases, means] = &mut block.per_class;
    let (bases, means) = (&mut bases[..block.len], &mut means[..block.len]);
    let (_, top) = lanes.top(
        block.len,
        #[inline(always)]
        |j| bases[j] + means[j],
    );
    parts.top = (lanes.pick(Line::of(bases), top), lanes.pick(Line::of(means), top));
    // What g is measured from stays finite in a block that is wholly masked.
    let (top_base, top_mean) = (parts.top.0.at_least(-V::Real::LARGEST), parts.top.1);
    let (mut k, step) = lanes.numbering::<V>();
    let mut rest = V::from(0.0);
    for (base, mean) in bases.iter_mut().zip(means) {
        *mean = *mean - top_mean;
        *base = boosted_weight((*base - top_base) + *mean);
        (rest, k) = (rest + base.unless(k.eq(top)), k + step);
    }
    let rest = lanes.sum(rest);
    parts.log_mass = log1p(rest * (-BOOST).exp2());
    rest + BOOST.exp2()
}

/// [`sweep`] for two classes of logits, of which the top one adds nothing.
#[inline(always)]
fn two_classes<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>, factor: V) {
    block.load(parts.members.len());
    let (first, zero) = (block.values.row(0), V::from(0.0));
    let (first, mut means) = ([first[0], first[1]], [zero; 2]);
    for (i, &weight) in block.weights.iter().enumerate() {
        for (j, mean) in means.iter_mut().enumerate() {
            *mean =
                step::<V, false>(first[j], block.values.row(i)[j]).mul_add(V::splat(weight), *mean);
        }
    }
    let swap = (first[1] + means[1]).gt(first[0] + means[0]);
    let (bases, means) =
        (V::swap_if(swap, first[0], first[1]), V::swap_if(swap, means[0], means[1]));
    let mean = means.1 - means.0;
    let rest = boosted_weight((bases.1 - bases.0) + mean);
    let unit = V::from(1.0) / (rest + BOOST.exp2());
    let (mut largest, mut drift) = (zero, zero);
    for (i, part) in parts.members.iter_mut().enumerate() {
        let (row, mut ahead) = (block.values.row(i), block.ahead(i));
        ahead.fetch::<V>();
        ahead.fetch::<V>();
        let (pivot, other) = V::swap_if(
            swap,
            step::<V, false>(first[0], row[0]),
            step::<V, false>(first[1], row[1]),
        );
        let d = ((other - pivot) - mean) * factor;
        (largest, drift) = (largest.max_magnitude(d.abs()), drift.max_magnitude(pivot.abs()));
        let curved = match largest.lt(NEAR_ZERO).all() {
            true => remainder_near_zero::<V, false>(d),
            false => remainder::<V, false>(d),
        };
        // Alone, a block has no use for its members' drifts.
        *part = Part::new::<false>(d * rest * unit, curved * rest * unit, zero);
    }
    (parts.top, parts.log_mass) = ((bases.0, means.0), rest * (-BOOST).exp2());
    (parts.faint, parts.drift) = (faint(largest, 2), drift * factor.abs());
}

/// With `left_out`, the mean of all other members stands in for each.
#[inline(always)]
pub fn sweep<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>, left_out: bool) {
    // Leaving a member out moves the mean by its step, times this.
    let factor = V::from(if left_out { -1.0 / (parts.members.len() - 1) as f64 } else { 1.0 });
    match block.job.probs {
        true => take_steps::<V, true>(block),
        false if block.job.classes == 2 => return two_classes(block, parts, factor),
        false => take_steps::<V, false>(block),
    }
    let mass = find_centre(block, parts);
    let (lanes, len, unit) = (block.lanes, block.len, V::from(1.0) / mass);
    let (g, means) = (&block.per_class[0][..len], &block.per_class[1][..len]);
    let (mut largest, mut drift, top_mean) = (V::from(0.0), V::from(0.0), parts.top.1 * factor);
    for (i, part) in parts.members.iter_mut().enumerate() {
        let (ahead, mut sum, mut range) = (block.ahead(i), V::from(0.0), no_range());
        let steps = block.work.row_mut(i);
        for ((step, &mean), &g) in steps.iter_mut().zip(means).zip(g) {
            *step = (*step - mean) * factor;
            (sum, range) = (step.mul_add(g, sum), widened(range, *step));
        }
        let pivot = lanes.sum(sum) * unit;
        let sums = Centred::new(lanes, g, Steps { steps, pivot, range }, ahead);
        (largest, drift) = (largest.max(sums.largest), drift.max(pivot.abs()));
        *part = Part::new::<true>(sums.linear * unit, sums.curved * unit, pivot - top_mean);
    }
    (parts.faint, parts.drift) = (faint(lanes.max(largest), block.classes.len()), drift);
}

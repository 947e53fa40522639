//! One block of the members against their mean.

use super::parts::{BOOST, Part, Parts, boosted_weight, faint, step};
use crate::layout::{Block, Line};
use crate::simd::math::{ln, log1p, remainder};
use crate::simd::{Real, Vector};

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

/// Finds the centre's top class and its steps, and turns `per_class` into g, with 0 at the top, and
/// the mean steps less that of the top. Returns the sum of g.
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
    for (i, part) in parts.members.iter_mut().enumerate() {
        part.drift = lanes.pick(Line::of(block.work.row(i)), top);
    }
    // What g is measured from stays finite in a block that is wholly masked.
    let (top_base, top_mean) = (parts.top.0.at_least(-V::Real::LARGEST), parts.top.1);
    let (mut k, step) = lanes.numbering::<V>();
    let mut rest = V::from(0.0);
    for (base, mean) in bases.iter_mut().zip(means) {
        *mean = *mean - top_mean;
        *base = boosted_weight((*base - top_base) + *mean).unless(k.eq(top));
        (rest, k) = (rest + *base, k + step);
    }
    let rest = lanes.sum(rest);
    parts.log_mass = log1p(rest * (-BOOST).exp2());
    rest + BOOST.exp2()
}

/// With `left_out`, the mean of all other members stands in for each.
#[inline(always)]
pub fn sweep<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>, left_out: bool) {
    match block.job.probs {
        true => take_steps::<V, true>(block),
        false => take_steps::<V, false>(block),
    }
    let unit = V::from(1.0) / find_centre(block, parts);
    // Leaving a member out moves the mean by its step, times this.
    let factor = V::from(if left_out { -1.0 / (parts.members.len() - 1) as f64 } else { 1.0 });
    let (lanes, mut largest, mut drift) = (block.lanes, V::from(0.0), V::from(0.0));
    for (i, part) in parts.members.iter_mut().enumerate() {
        let (mut linear, mut curved, pivot) = (V::from(0.0), V::from(0.0), part.drift);
        let mut ahead = block.ahead(i);
        let ([g, means], steps) = (&block.per_class, block.work.row_mut(i));
        // Two short loops keep their sums in registers, where one long one would not.
        for ((d, &g), &mean) in steps.iter_mut().zip(g).zip(means) {
            *d = ((*d - pivot) - mean) * factor;
            (linear, largest) = (d.mul_add(g, linear), largest.max_magnitude(d.abs()));
        }
        for (&d, &g) in steps.iter().zip(g) {
            ahead.fetch::<V>();
            curved = remainder(d).mul_add(g, curved);
        }
        drift = drift.max((pivot * factor).abs());
        *part = Part::new(
            lanes.sum(linear) * unit,
            lanes.sum(curved) * unit,
            (pivot - parts.top.1) * factor,
        );
    }
    (parts.faint, parts.drift) = (faint(lanes.max(largest), block.classes.len()), drift);
}

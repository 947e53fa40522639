//! One block of the members against their mean.

use super::parts::{BOOST, Part, Parts, boosted_weight, faint};
use crate::layout::{Block, Line};
use crate::simd::math::{Reduced, boosted, ln, log_or_nan, log1p};
use crate::simd::{Mask, Vector, pipeline};

/// Replaces the values by their steps from the first member, which are exact for close members.
/// Leaves that member's logits in `per_class[0]` and the mean step in `per_class[1]`. Returns NaN
/// where only some members mask a class that the first masks, and else 0.
#[inline(always)]
fn take_steps<V: Vector, const PROBS: bool>(block: &mut Block<V>) -> V {
    let mut doubt = V::from(0.0);
    let [firsts, means] = &mut block.per_class;
    for (j, (base, mean)) in firsts[..block.len].iter_mut().zip(&mut *means).enumerate() {
        let first = block.values.row(0)[j];
        let masked = first.eq(if PROBS { 0.0 } else { f64::NEG_INFINITY });
        if masked.any() {
            for z in block.values.column(j) {
                doubt = V::select(masked & !z.eq(first), f64::NAN, doubt);
            }
        }
        (*base, *mean) = (first, V::from(0.0));
    }
    for (i, &weight) in block.weights.iter().enumerate().skip(1) {
        let weight = V::splat(weight);
        for ((z, &first), sum) in block.values.row_mut(i).iter_mut().zip(&*firsts).zip(&mut *means)
        {
            *z = match PROBS {
                true => log_or_nan(*z / first, (*z - first) / first).value,
                false => *z - first,
            };
            *sum = z.mul_add(weight, *sum);
        }
    }
    block.values.row_mut(0).fill(V::from(0.0));
    if PROBS {
        for base in &mut firsts[..block.len] {
            *base = ln(*base);
        }
    }
    block.spoil();
    block.lanes.sum(doubt)
}

/// Finds the centre's top class, and turns `per_class` into g, with 0 at the top, and the mean steps
/// less that of the top. Returns the sum of g.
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
    let top_base = lanes.pick(Line::of(bases), top);
    let all_masked = top_base.eq(f64::NEG_INFINITY);
    let top_mean = V::select(all_masked, 0.0, lanes.pick(Line::of(means), top));
    parts.top = (top_base, top_mean);
    for (i, part) in parts.members.iter_mut().enumerate() {
        part.drift = V::select(all_masked, 0.0, lanes.pick(Line::of(block.values.row(i)), top));
    }
    let (mut k, step) = lanes.numbering::<V>();
    let mut rest = V::from(0.0);
    for (j, (base, mean)) in bases.iter_mut().zip(means).enumerate() {
        let masked = base.eq(f64::NEG_INFINITY);
        *mean = *mean - top_mean;
        let gap = (*base - top_base) + *mean;
        // The gap is NaN where a class is masked.
        let g = boosted_weight(V::select(masked, f64::NEG_INFINITY, gap));
        *base = g.unless(k.eq(top));
        (rest, k) = (rest + *base, k + step);
        if masked.any() {
            // A masked class takes the top class's steps, and so adds nothing.
            *mean = mean.unless(masked);
            for (v, part) in block.values.column_mut(j).zip(&parts.members) {
                *v = V::select(masked, part.drift, *v);
            }
        }
    }
    let rest = lanes.sum(rest);
    parts.log_mass = log1p(rest * (-BOOST).exp2());
    rest + BOOST.exp2()
}

/// With `left_out`, the mean of all other members stands in for each.
#[inline(always)]
pub fn sweep<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>, left_out: bool) {
    let doubt = match block.job.probs {
        true => take_steps::<V, true>(block),
        false => take_steps::<V, false>(block),
    };
    let unit = V::from(1.0) / find_centre(block, parts);
    let (lanes, len, members) = (block.lanes, block.len, parts.members.len());
    let mut top_mean = parts.top.1;
    if left_out {
        // Leaving a member out moves the mean by its step, times this.
        let factor = -1.0 / (members - 1) as f64;
        for (i, part) in parts.members.iter_mut().enumerate() {
            part.drift = part.drift * factor;
            for v in block.values.row_mut(i) {
                *v = *v * factor;
            }
        }
        for mean in &mut block.per_class[1][..len] {
            *mean = *mean * factor;
        }
        top_mean = top_mean * factor;
    }
    let (mut largest, mut drift) = (V::from(0.0), V::from(0.0));
    for (i, part) in parts.members.iter_mut().enumerate() {
        let (mut linear, mut curved, pivot) = (V::from(0.0), V::from(0.0), part.drift);
        let mut ahead = block.ahead(i);
        let [g, means] = &block.per_class;
        let (steps, g, means) = (&block.values.row(i)[..len], &g[..len], &means[..len]);
        pipeline(
            len,
            #[inline(always)]
            |j| {
                ahead.fetch::<V>();
                let d = (steps[j] - pivot) - means[j];
                (linear, largest) = (d.mul_add(g[j], linear), largest.max_magnitude(d.abs()));
                (d, Reduced::new(d, boosted(0.0)))
            },
            #[inline(always)]
            |_, (d, reduced)| reduced.remainder(d),
            #[inline(always)]
            |j, remainder| curved = remainder.mul_add(g[j], curved),
        );
        drift = drift.max(pivot.abs());
        *part = Part::new(lanes.sum(linear) * unit, lanes.sum(curved) * unit, pivot - top_mean);
    }
    parts.faint = faint(lanes.max(largest), block.classes.len()) + doubt;
    parts.drift = drift;
}

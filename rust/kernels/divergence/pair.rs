//! One block of the second member against the first.

use super::centred::{Centred, Steps, no_range, widened};
use super::parts::{BOOST, Part, Parts, boosted_weight, depth, faint, step};
use super::{drift_error, step_rounding};
use crate::layout::{Block, Line};
use crate::simd::math::{Reduced, boosted, ln, log_in_range, remainder};
use crate::simd::{Mask, Real, Vector, pipeline};

/// The top probability of a block, or more if dividing by it could overflow.
#[inline(always)]
fn least_top<V: Vector>(top: V) -> V {
    top.max(BOOST.exp2() * V::Real::SMALLEST)
}

/// Over the classes, with g not yet normalised.
struct Sums<V> {
    /// The first member's top value, and the step that d is measured from.
    top: V,
    pivot: V,
    /// Of g, of g off the top class, of `g d` and of `g (eᵈ - 1 - d)`.
    mass: V,
    rest: V,
    linear: V,
    curved: V,
    /// The largest `|d|`.
    largest: V,
}

/// Short loops keep their sums in registers, where one long one would not.
#[inline(always)]
fn sums<V: Vector, const PROBS: bool>(block: &mut Block<V>) -> Sums<V> {
    block.prepare(2);
    let (first, second) = (block.read(0, 0), block.read(1, 1));
    let (mut first_ahead, second_ahead) = (block.ahead(0), block.ahead(1));
    let (lanes, len, zero) = (block.lanes, block.len, V::from(0.0));
    let (first, second) = (block.values.line(first), block.values.line(second));
    let [g, steps] = &mut block.per_class;
    let (g, steps) = (&mut g[..len], &mut steps[..len]);
    let top = lanes.largest(first);
    // What g is measured from stays finite in a block that is wholly masked.
    let base = match PROBS {
        true => V::from(BOOST.exp2()) / least_top(top),
        false => top.max(-V::Real::LARGEST),
    };
    pipeline(
        len,
        #[inline(always)]
        |j| {
            first_ahead.fetch::<V>();
            (first.get(j) - base).at_least(-depth::<V>())
        },
        #[inline(always)]
        |_, gap| Reduced::new(gap, boosted(BOOST)),
        #[inline(always)]
        |j, gap| {
            g[j] =
                if PROBS { first.get(j).mul_add(base, V::Real::SMALLEST) } else { gap.rough_exp() }
        },
    );
    // Only the last vector is likely to hold masks. If another does, the mean is NaN.
    let (mut mass, mut mean, mut range) = take_steps::<V, PROBS>(first, second, g, steps, len - 1);
    if !PROBS && mean.is_nan().any() {
        (mass, mean, range) = take_steps::<V, PROBS>(first, second, g, steps, 0);
    }
    let mass = lanes.sum(mass);
    let pivot = lanes.sum(mean) / mass;
    let Centred { linear, curved, largest } =
        Centred::new(lanes, g, Steps { steps, pivot, range }, second_ahead);
    // This is off by roundings of the top class, which matters where R is as small as the error
    // that they would hide.
    let mut rest = mass - BOOST.exp2();
    let hidden = drift_error(step_rounding(block.job, pivot.abs()), mass * V::Real::ROUNDING);
    let tiny = (curved * (0.01 * V::Real::TOLERANCE)).lt(hidden * (len + 4) as f64);
    if tiny.any() {
        let mut lower = zero;
        for (j, &g) in g.iter().enumerate() {
            lower += g.unless(first.get(j).eq(top));
        }
        rest = V::select(tiny & rest.abs().lt(BOOST.exp2() / 2.0), lanes.sum(lower), rest);
    }
    Sums { top, pivot, mass, rest, linear, curved, largest: lanes.max(largest) }
}

/// Fills `steps`, and returns each lane's `Σ g`, `Σ g step` and range of steps. Masks are minded from
/// vector `masks_from` on.
#[inline(always)]
fn take_steps<V: Vector, const PROBS: bool>(
    first: Line<V>,
    second: Line<V>,
    g: &[V],
    steps: &mut [V],
    masks_from: usize,
) -> (V, V, [V; 2]) {
    let (mut mass, mut mean, mut range) = (V::from(0.0), V::from(0.0), no_range());
    let (masks_from, steps) =
        (if PROBS { 0 } else { masks_from.min(g.len()) }, &mut steps[..g.len()]);
    macro_rules! each {
        ($range:expr, $step:expr) => {
            for j in $range {
                steps[j] = $step(first.get(j), second.get(j));
                (mass, mean) = (mass + g[j], steps[j].mul_add(g[j], mean));
                range = widened(range, steps[j]);
            }
        };
    }
    each!(0..masks_from, plain_step);
    each!(masks_from..g.len(), step::<V, PROBS>);
    (mass, mean, range)
}

#[inline(always)]
fn plain_step<V: Vector>(p: V, q: V) -> V {
    q - p
}

/// [`sums`] for two classes of logits, of which the top one adds nothing.
#[inline(always)]
fn two_classes<V: Vector>(block: &mut Block<V>) -> Sums<V> {
    block.load(2);
    for mut ahead in [block.ahead(0), block.ahead(1)] {
        ahead.fetch::<V>();
        ahead.fetch::<V>();
    }
    let (p, q) = (block.values.row(0), block.values.row(1));
    let swap = p[1].gt(p[0]);
    let (top, other) = V::swap_if(swap, p[0], p[1]);
    let (pivot, d) = V::swap_if(swap, step::<V, false>(p[0], q[0]), step::<V, false>(p[1], q[1]));
    let (d, g) = (d - pivot, boosted_weight(other - top));
    Sums {
        top,
        pivot,
        mass: g + BOOST.exp2(),
        linear: g * d,
        curved: g * remainder::<V, false>(d),
        rest: g,
        largest: d.abs(),
    }
}

/// Leaves the divergence in the second of `parts.members`.
#[inline(always)]
pub fn sweep<V: Vector>(block: &mut Block<V>, parts: &mut Parts<V>) {
    let Sums { top, pivot, mass, rest, linear, curved, largest } = match block.job.probs {
        true => sums::<V, true>(block),
        false if block.job.classes == 2 => two_classes(block),
        false => sums::<V, false>(block),
    };
    let unit = V::from(1.0) / mass;
    parts.members[1] = match block.job.classes == 2 && !block.job.probs {
        true => Part::new::<false>(linear * unit, curved * unit, pivot),
        false => Part::new::<true>(linear * unit, curved * unit, pivot),
    };
    (parts.faint, parts.drift) = (faint(largest, block.classes.len()), pivot.abs());
    let top = match block.job.probs {
        true => V::select(top.eq(0.0), f64::NEG_INFINITY, ln(least_top(top))),
        false => top,
    };
    parts.top = (top, V::from(0.0));
    let rest = rest * (-BOOST).exp2();
    // Alone, a block's log-mass serves only to bound the error, for which `rest` will do.
    parts.log_mass = if block.whole {
        rest
    } else {
        log_in_range((rest + 1.0).max(V::Real::SMALLEST), rest).value
    };
}

//! The loop over one member's row. Each sweep returns the sum of the member's exponentials, and adds each
//! class's logarithm to base 2 to `total`, with the member's weight if weights differ.
//!
//! The sum leaves out the pivot's class. `boosts` holds the power of two by which each term is scaled
//! anyway, and at the pivot that is 0, so leaving it out costs nothing.

use std::f64::consts::LOG2_E;

use crate::kernels::sum::Sum;
use crate::layout::{Prefetcher, RowView};
use crate::simd::math::{Origin, Power, boosted, ln};
use crate::simd::{Real, Vector, fitted_pipeline};

/// Mantissas are held times 2^LIFT, so that a product with a subnormal number is normal.
const LIFT: f64 = 60.0;

/// Of logits, from `origin`. The sum is in units of `POWER_UNIT`.
#[inline(always)]
pub fn powers<V: Vector, const WEIGHTED: bool>(
    row: RowView<V>,
    origin: Origin<V>,
    boosts: &[V],
    weight: V,
    total: &mut [V],
    mut prefetcher: Prefetcher,
) -> V {
    let (mut sum, total) = (Sum::new(), &mut total[..boosts.len()]);
    fitted_pipeline::<V, _, _>(
        boosts.len(),
        #[inline(always)]
        |j| {
            prefetcher.fetch::<V>();
            let y = origin.exponent(row.get(j));
            total[j] = if WEIGHTED { y.mul_add(weight, total[j]) } else { y + total[j] };
            // If this loses a NaN, the total keeps it.
            y.within(-V::Real::EXPONENT_BIAS, V::Real::EXPONENT_BIAS)
        },
        #[inline(always)]
        |j, y| Power::new(y, boosts[j]),
        #[inline(always)]
        |j, power| sum.advance(j, power.add_to(sum.run)),
    );
    sum.total()
}

/// Of probabilities with weights.
#[inline(always)]
pub fn logarithms<V: Vector>(
    row: RowView<V>,
    boosts: &[V],
    weight: V,
    total: &mut [V],
    mut prefetcher: Prefetcher,
) -> V {
    let (mut sum, weight) = (Sum::new(), weight * LOG2_E);
    for (j, (boost, total)) in boosts.iter().zip(total).enumerate() {
        prefetcher.fetch::<V>();
        sum.add_product(j, row.get(j), boost.low_bits_as_exponent());
        *total = ln(row.get(j)).mul_add(weight, *total);
    }
    sum.total()
}

#[inline(always)]
pub fn start_products<V: Vector>(mantissas: &mut [V]) {
    mantissas.fill(V::from(LIFT.exp2()));
}

/// Of probabilities without. Multiplying them leaves one logarithm for all members to
/// [`finish_products`]. Until then `total` has the product's exponent alone.
#[inline(always)]
pub fn products<V: Vector>(
    row: RowView<V>,
    boosts: &[V],
    mantissas: &mut [V],
    total: &mut [V],
    mut prefetcher: Prefetcher,
) -> V {
    let mut sum = Sum::new();
    for (j, ((boost, mantissa), total)) in boosts.iter().zip(mantissas).zip(total).enumerate() {
        prefetcher.fetch::<V>();
        sum.add_product(j, row.get(j), boost.low_bits_as_exponent());
        let product = row.get(j) * *mantissa;
        let exponent = product.split().0;
        // Scaling, unlike splitting, keeps 0 and NaN.
        *mantissa = product * (boosted::<V>(0.0) - exponent).low_bits_as_exponent() * LIFT.exp2();
        *total += exponent;
    }
    sum.total()
}

#[inline(always)]
pub fn finish_products<V: Vector>(mantissas: &[V], total: &mut [V], members: usize) {
    for (&mantissa, total) in mantissas.iter().zip(total) {
        *total = ln(mantissa * (-LIFT).exp2()).mul_add(LOG2_E, *total - LIFT * members as f64);
    }
}

/// The sum for the members' mean, which is `(total - at_pivot) * share`, in units of `POWER_UNIT`.
#[inline(always)]
pub fn centre<V: Vector>(total: &[V], at_pivot: V, share: V, boosts: &[V]) -> V {
    let (mut sum, total, range) = (Sum::new(), &total[..boosts.len()], V::Real::EXPONENT_BIAS);
    fitted_pipeline::<V, _, _>(
        boosts.len(),
        #[inline(always)]
        |j| ((total[j] - at_pivot) * share).at_least(-range).at_most(range),
        #[inline(always)]
        |j, y| Power::new(y, boosts[j]),
        #[inline(always)]
        |j, power| sum.advance(j, power.add_to(sum.run)),
    );
    sum.total()
}

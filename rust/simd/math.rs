//! Exponentials and logarithms of vectors.
//!
//! Error bounds are in ULP of the result, hold for `f32` and `f64` on every instruction set, and
//! are tested in `rust/tests/math.rs`.

use std::f64::consts::{LN_2, LOG2_E};

use super::{Mask, Real, Vector};

#[inline(always)]
fn polynomial<V: Vector>(x: V, coefficients: &[f64]) -> V {
    let mut sum = V::from(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// The integer `n` nearest `x / ln 2`, and `2^(n + boost)`.
#[inline(always)]
fn reduce<V: Vector>(x: V, boost: f64) -> (V, V) {
    // At this magnitude floats are integers, so the sum's low bits are the biased exponent.
    let magic = (3u64 << (V::Real::MANTISSA_BITS - 1)) as f64 + V::Real::EXPONENT_BIAS + boost;
    let shifted = x.mul_add(LOG2_E, magic);
    (shifted - magic, shifted.low_bits_as_exponent())
}

/// `eˣ 2^boost` for an integer `boost`, within 2 ULP where that is within `e^±EXP_RANGE`, and
/// meaningless elsewhere. NaN gives NaN, and 0 gives exactly `2^boost`.
#[inline(always)]
pub fn exp_in_range<V: Vector>(x: V, boost: f64) -> V {
    let (n, scale) = reduce(x, boost);
    let (high, low) = V::Real::LN_2_PARTS;
    let r = n.mul_add(-low, n.mul_add(-high, x));
    let series = polynomial(r, V::Real::EXP_POLYNOMIAL);
    series.mul_add(r, 1.0).mul_add(r, 1.0) * scale
}

/// `eˣ` for `x <= EXP_RANGE`, within 2 ULP. Below `-EXP_RANGE` it is 0, and never subnormal.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    V::select(x.lt(-V::Real::EXP_RANGE), 0.0, exp_in_range(x, 0.0))
}

/// How far from 0 [`remainder_near_zero`] holds.
pub const NEAR_ZERO: f64 = LN_2 / 2.0;

/// `eˣ - 1 - x` for `|x| <= NEAR_ZERO`, within 5 ULP.
#[inline(always)]
pub fn remainder_near_zero<V: Vector>(x: V) -> V {
    polynomial(x, V::Real::EXP_POLYNOMIAL) * (x * x)
}

/// `eˣ - 1 - x` for `|x| <= EXP_RANGE`, within `10 + |x|` ULP, and meaningless elsewhere.
///
/// With `x = n ln 2 + r` it is `2ⁿ r² P(r) + (2ⁿ - 1) + (2ⁿ r - x)`. The last two terms vanish at
/// `n = 0`, which is where the plain formula cancels.
#[inline(always)]
pub fn remainder<V: Vector>(x: V) -> V {
    let (n, scale) = reduce(x, 0.0);
    let r = n.mul_add(-LN_2, x);
    let linear = scale * r;
    let curve = polynomial(r, V::Real::EXP_POLYNOMIAL) * r;
    linear.mul_add(curve, (linear - x) + (scale - 1.0))
}

/// A logarithm, with what is needed to subtract it from its tangent without cancellation.
pub struct Log<V: Vector> {
    /// Within 3 ULP.
    pub value: V,
    /// Where the argument `1 + t` is between √½ and √2.
    pub near_one: V::Mask,
    /// `t - ln(1 + t)` where `near_one`, within 5 ULP.
    pub gap: V,
}

/// `ln q` for a positive normal `q`, given also `t = q - 1`, which may hold more digits. Any other
/// `q` gives a meaningless value.
#[inline(always)]
pub fn log_in_range<V: Vector>(q: V, t: V) -> Log<V> {
    let (n, mantissa) = q.split();
    let near_one = n.eq(0.0);
    let f = V::select(near_one, t, mantissa - 1.0);
    // ln(1 + f) = 2 atanh(s), and 2s = f - fs.
    let s = f / (f + 2.0);
    let z = s * s;
    let gap = s * (-z).mul_add(polynomial(z, V::Real::LOG_POLYNOMIAL), f);
    let value = n.mul_add(LN_2, f - gap);
    Log { value, near_one, gap }
}

#[inline(always)]
fn is_positive_normal<V: Vector>(q: V) -> V::Mask {
    V::from(V::Real::SMALLEST).le(q) & q.lt(f64::INFINITY)
}

/// As [`log_in_range`], but NaN unless `q` is positive and normal.
#[inline(always)]
pub fn log_or_nan<V: Vector>(q: V, t: V) -> Log<V> {
    let log = log_in_range(q, t);
    let value = V::select(is_positive_normal(q), log.value, f64::NAN);
    Log { value, ..log }
}

/// `ln(1 + t)` for finite `t > -1`, within 3 ULP.
#[inline(always)]
pub fn log1p<V: Vector>(t: V) -> V {
    log_or_nan(t + 1.0, t).value
}

/// `ln x` for any `x`, within 3 ULP.
#[inline(always)]
pub fn ln<V: Vector>(x: V) -> V {
    let value = log_in_range(x, x - 1.0).value;
    let normal = is_positive_normal(x);
    if !(!normal).any() {
        return value;
    }
    let mut special = V::select(x.eq(0.0), f64::NEG_INFINITY, V::select(x.lt(0.0), f64::NAN, x));
    let subnormal = x.gt(0.0) & x.lt(V::Real::SMALLEST);
    if subnormal.any() {
        let scaled = x * (1u64 << 60) as f64;
        special = V::select(subnormal, log_in_range(scaled, scaled).value - 60.0 * LN_2, special);
    }
    V::select(normal, value, special)
}

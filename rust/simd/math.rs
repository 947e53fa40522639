//! Exponentials and logarithms of vectors.
//!
//! Error bounds are in ULP of the result, hold for `f32` and `f64` on every instruction set, and
//! are tested in `rust/tests/math.rs`.

use std::f64::consts::{LN_2, LOG2_E};

use super::{InstructionSet, Mask, Real, Vector};

#[inline(always)]
fn polynomial<V: Vector>(x: V, coefficients: &[f64]) -> V {
    let mut sum = V::from(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, coefficient);
    }
    sum
}

/// `a + b`, and exactly its rounding error (Knuth).
#[inline(always)]
pub fn two_sum<V: Vector>(a: V, b: V) -> (V, V) {
    let sum = a + b;
    let part = sum - a;
    (sum, (a - (sum - part)) + (b - part))
}

/// `a - b`, and exactly its rounding error.
#[inline(always)]
pub fn two_difference<V: Vector>(a: V, b: V) -> (V, V) {
    let difference = a - b;
    let part = a - difference;
    (difference, (a - (difference + part)) + (part - b))
}

/// What [`Reduced::new`] takes to multiply its result by `2^boost`, for an integer `boost`.
///
/// At this magnitude floats are integers, so that adding it leaves an exponent field in the low bits.
#[inline(always)]
pub fn boosted<V: Vector>(boost: f64) -> V {
    V::from((3u64 << (V::Real::MANTISSA_BITS - 1)) as f64 + V::Real::EXPONENT_BIAS + boost)
}

/// An x as `n ln 2 + r` with `|r| <= ln(2) / 2`: the first half of an exponential.
#[derive(Clone, Copy)]
pub struct Reduced<V> {
    /// `2^(n + boost)`, if its exponent field is in range, and 0 if that is 0.
    pub scale: V,
    r: V,
}

impl<V: Vector> Reduced<V> {
    /// `boost` is from [`boosted`].
    #[inline(always)]
    pub fn new(x: V, boost: V) -> Self {
        let shifted = x.mul_add(LOG2_E, boost);
        Reduced { scale: shifted.low_bits_as_exponent(), r: (shifted - boost).mul_add(-LN_2, x) }
    }

    /// `eʳ`, which is exactly 1 at 0.
    #[inline(always)]
    pub fn mantissa(self) -> V {
        polynomial(self.r, V::Real::EXP_POLYNOMIAL).mul_add(self.r, 1.0)
    }

    /// `eˣ 2^boost`, where that lies within `e^±EXP_RANGE`. It is within `3 + 2|x|` ULP, which is about what
    /// rounding x itself would cost. NaN gives NaN.
    #[inline(always)]
    pub fn exp(self) -> V {
        self.scale * self.mantissa()
    }

    /// `eˣ - 1` without a boost, within `3 + 2|x|` ULP.
    #[inline(always)]
    pub fn exp_m1(self) -> V {
        let small = (self.r * self.r).mul_add(curvature::<V, false>(self.r), self.r);
        small.mul_add(self.scale, self.scale - 1.0)
    }

    /// [`Reduced::exp`] with a further error of up to a thirtieth of `TOLERANCE`.
    #[inline(always)]
    pub fn rough_exp(self) -> V {
        self.scale * polynomial(self.r, V::Real::ROUGH_POLYNOMIAL).mul_add(self.r, 1.0)
    }
}

/// A y as `n + r` with `|r| <= 1/2`: the first half of `2ʸ`. Of the ways to an exponential this has
/// the fewest multiplications, which CPUs run out of first.
#[derive(Clone, Copy)]
pub struct Power<V> {
    /// As in [`Reduced`].
    scale: V,
    r: V,
}

impl<V: Vector> Power<V> {
    /// For `|y| <= EXPONENT_BIAS`. `boost` is from [`boosted`].
    #[inline(always)]
    pub fn new(y: V, boost: V) -> Self {
        let n = y.round();
        Power { scale: (n + boost).low_bits_as_exponent(), r: y - n }
    }

    /// `sum + 2^(y + boost) / POWER_UNIT`. The term is within `4 + POWER_ROUNDINGS` ULP, and is 0 and
    /// infinite at the ends of y's range.
    #[inline(always)]
    pub fn add_to(self, sum: V) -> V {
        let mut mantissa = self.r + V::Real::POWER_POLYNOMIAL[0];
        for &coefficient in &V::Real::POWER_POLYNOMIAL[1..] {
            mantissa = mantissa.mul_add(self.r, coefficient);
        }
        mantissa.mul_add(self.scale, sum)
    }
}

/// Takes z to `y = (z - origin) slope`, in one operation.
#[derive(Clone, Copy)]
pub struct Origin<V> {
    offset: V,
    slope: V,
}

impl<V: Vector> Origin<V> {
    #[inline(always)]
    pub fn new(origin: V, slope: V) -> Self {
        Origin {
            offset: if V::SET == InstructionSet::Scalar { origin } else { origin * -slope },
            slope,
        }
    }

    /// The origin was rounded when it was scaled, so every y is off by the same small amount. That
    /// amount is `exponent(origin)`, which would otherwise be 0.
    #[inline(always)]
    pub fn exponent(self, z: V) -> V {
        match V::SET {
            // There the product would be rounded as well.
            InstructionSet::Scalar => (z - self.offset) * self.slope,
            _ => z.mul_add(self.slope, self.offset),
        }
    }
}

/// The x whose power of two has an exponent field of 0, and so is 0.
#[inline(always)]
pub fn vanishing<V: Vector>() -> f64 {
    -V::Real::EXPONENT_BIAS * LN_2
}

/// `eˣ` for `x <= EXP_RANGE`, within `3 + 2|x|` ULP or the smallest normal number.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    Reduced::new(x.at_least(vanishing::<V>()), boosted(0.0)).exp()
}

/// How far from 0 [`remainder_near_zero`] holds: just short of where a power of two is taken out.
pub const NEAR_ZERO: f64 = 0.346;

/// The relative error that `ROUGH` adds to a remainder, as a share of `TOLERANCE`.
pub const ROUGHNESS: f64 = 0.1;

/// `(eʳ - 1 - r) / r²`.
#[inline(always)]
fn curvature<V: Vector, const ROUGH: bool>(r: V) -> V {
    let fit =
        if ROUGH { V::Real::ROUGH_REMAINDER_POLYNOMIAL } else { V::Real::REMAINDER_POLYNOMIAL };
    polynomial(r, fit)
}

/// Where `|x| < NEAR_ZERO`. It shares its multiplication with [`add_remainder_near_zero`].
#[inline(always)]
pub fn is_near_zero<V: Vector>(x: V) -> V::Mask {
    (x * x).lt(NEAR_ZERO * NEAR_ZERO)
}

/// [`add_remainder`] to the bit, for `|x| <= NEAR_ZERO`, where the remainder is within 5 ULP.
#[inline(always)]
pub fn add_remainder_near_zero<V: Vector, const ROUGH: bool>(sum: V, weight: V, x: V) -> V {
    (x * x * weight).mul_add(curvature::<V, ROUGH>(x), sum)
}

/// `sum + weight (eˣ - 1 - x)` for `|x| <= EXP_RANGE`, and meaningless elsewhere. The remainder is
/// within `10 + 2|x|` ULP.
///
/// With `x = n ln 2 + r` it is `2ⁿ r² P(r) + 2ⁿ r + (2ⁿ - 1 - x)`. The last two terms add up to
/// exactly 0 at `n = 0`, which is where the plain formula cancels.
#[inline(always)]
pub fn add_remainder<V: Vector, const ROUGH: bool>(sum: V, weight: V, x: V) -> V {
    let Reduced { scale, r } = Reduced::new(x, boosted(0.0));
    let sum = scale.mul_add(r, (scale - 1.0) - x).mul_add(weight, sum);
    (r * r * weight * scale).mul_add(curvature::<V, ROUGH>(r), sum)
}

/// `eˣ - 1 - x`, as [`add_remainder_near_zero`] has it.
#[inline(always)]
pub fn remainder_near_zero<V: Vector, const ROUGH: bool>(x: V) -> V {
    add_remainder_near_zero::<V, ROUGH>(V::from(-0.0), V::from(1.0), x)
}

/// `eˣ - 1 - x`, as [`add_remainder`] has it.
#[inline(always)]
pub fn remainder<V: Vector, const ROUGH: bool>(x: V) -> V {
    add_remainder::<V, ROUGH>(V::from(-0.0), V::from(1.0), x)
}

/// The first half of `h(x)`, the function of `kernels/jensen_shannon.rs`: `x / (x + 5)`.
#[derive(Clone, Copy)]
pub struct JensenShannon<V>(V);

impl<V: Vector> JensenShannon<V> {
    /// For an x without a sign bit. NaN counts as infinity.
    #[inline(always)]
    pub fn new(x: V) -> Self {
        let x = x.min_magnitude(V::Real::JS_RANGE);
        JensenShannon(x / (x + 5.0))
    }

    /// `sum + weight h(x)`, with h within a fifth of `TOLERANCE`.
    #[inline(always)]
    pub fn add_to(self, sum: V, weight: V) -> V {
        // Even and odd powers make two chains, which the CPU can work on side by side.
        let (t, fit) = (self.0 - 0.4, V::Real::JS_POLYNOMIAL);
        let (square, mut even, mut odd) = (t * t, V::from(fit[0]), V::from(fit[1]));
        for pair in fit[2..].chunks(2) {
            even = even.mul_add(square, pair[0]);
            if let Some(&coefficient) = pair.get(1) {
                odd = odd.mul_add(square, coefficient);
            }
        }
        (self.0 * self.0 * weight).mul_add(odd.mul_add(t, even), sum)
    }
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

/// A `t` this near 0 is surely [`Log::near_one`].
pub const NEAR_ONE: f64 = 0.29;

/// [`Log::gap`] alone.
#[inline(always)]
pub fn log_gap<V: Vector>(t: V) -> V {
    log_gap_from(t, t / (t + 2.0))
}

/// `ln(1 + t) = 2 atanh(s)` for `s = t / (t + 2)`, and `2s = t - ts`.
#[inline(always)]
fn log_gap_from<V: Vector>(t: V, s: V) -> V {
    let z = s * s;
    s * (-z).mul_add(polynomial(z, V::Real::LOG_POLYNOMIAL), t)
}

/// `ln q` for a positive normal `q`, given also `t = q - 1`, which may hold more digits. Any other
/// `q` gives a meaningless value.
#[inline(always)]
pub fn log_in_range<V: Vector>(q: V, t: V) -> Log<V> {
    Logarithm::new(q, t).finish()
}

/// The first half of [`log_in_range`], which ends in a slow division.
#[derive(Clone, Copy)]
pub struct Logarithm<V> {
    /// The argument is `(1 + f) 2ⁿ`.
    n: V,
    f: V,
    s: V,
}

impl<V: Vector> Logarithm<V> {
    #[inline(always)]
    pub fn new(q: V, t: V) -> Self {
        let (n, mantissa) = q.split();
        let f = V::select(n.eq(0.0), t, mantissa - 1.0);
        Logarithm { n, f, s: f / (f + 2.0) }
    }

    #[inline(always)]
    pub fn finish(self) -> Log<V> {
        let gap = log_gap_from(self.f, self.s);
        Log { value: self.n.mul_add(LN_2, self.f - gap), near_one: self.n.eq(0.0), gap }
    }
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

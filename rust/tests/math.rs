//! Holds the vector exponentials and logarithms to the bounds that they state.

use super::{scattered, sets};
use bregma_kernels::simd::math::{self, JensenShannon, Power, Reduced, boosted};
use bregma_kernels::simd::{Mask, Real, Task, Vector, dispatch};

/// `eˣ - 1 - x`, summed from its smallest term where the closed form would cancel.
fn remainder(x: f64) -> f64 {
    match x.abs() < 1.0 {
        true => (3..30).rev().fold(1.0, |tail, n| 1.0 + tail * x / f64::from(n)) * x * x / 2.0,
        false => x.exp_m1() - x,
    }
}

/// `t - ln(1 + t)` for `|t| < 1/2`, likewise.
fn log_gap(t: f64) -> f64 {
    (2..60).rev().fold(0.0, |tail, n| 1.0 / f64::from(n) - tail * t) * t * t
}

/// What a class adds to the Jensen-Shannon divergence, over its larger probability, from the definition.
fn jensen_shannon(x: f64) -> f64 {
    // With p = m (1 + t) and q = m (1 - t), the terms that are linear in t cancel exactly.
    let (t, w) = ((x / 2.0).tanh(), (-x).exp());
    match t < 0.4 {
        true => (2.0 * t * t - (1.0 + t) * log_gap(t) - (1.0 - t) * log_gap(-t)) / (2.0 + 2.0 * t),
        false => ((2.0 / (1.0 + w)).ln() + w * (2.0 * w / (1.0 + w)).ln()) / 2.0,
    }
}

/// Checks `ours` on `inputs` against `exact`, whose own error in `f64` is allowed for.
fn hold<V: Vector>(
    name: &str,
    inputs: impl Iterator<Item = f64>,
    ours: impl Fn(V) -> V,
    exact: impl Fn(f64) -> f64,
    bound: impl Fn(f64) -> f64,
) {
    let slack = if size_of::<V::Real>() == 8 { 1.0 } else { 0.0 };
    for x in inputs.take(20_000).map(|x| V::Real::narrow(x).wide()) {
        let (got, expected) = (ours(V::from(x)).lanes()[V::LANES - 1].wide(), exact(x));
        let ulp = 2.0 * V::Real::ROUNDING * expected.abs().log2().floor().exp2();
        let ulps = (got - expected).abs() / ulp;
        assert!(
            got == expected || ulps <= bound(x) + slack,
            "{name}({x:e}) is {ulps:.1} ULP off on {:?}, {} bytes",
            V::SET,
            size_of::<V::Real>()
        );
    }
}

fn remainders<V: Vector, const ROUGH: bool>(
    anywhere: impl Iterator<Item = f64>,
    near_zero: impl Iterator<Item = f64>,
) {
    let rough = f64::from(ROUGH) * math::ROUGHNESS * V::Real::TOLERANCE / V::Real::ROUNDING;
    let bound = |x: f64| 10.0 + 2.0 * x.abs() + rough;
    hold::<V>("remainder", anywhere, math::remainder::<V, ROUGH>, remainder, bound);
    let short = |x: V| {
        let value = math::remainder_near_zero::<V, ROUGH>(x);
        assert!(value.eq(math::remainder::<V, ROUGH>(x)).all(), "{:?}", x.lanes()[0].wide());
        value
    };
    hold::<V>("remainder_near_zero", near_zero, short, remainder, |_| 5.0 + rough);
}

struct Bounds;

impl Task for Bounds {
    type Output = ();

    fn run<V: Vector>(self) {
        let range = V::Real::EXP_RANGE;
        // Both signs, and magnitudes from `most` down to a millionth of it.
        let up_to = |most: f64| {
            scattered()
                .zip([1.0, -1.0].into_iter().cycle())
                .map(move |(u, sign)| sign * most * 1e-6f64.powf(u * u))
        };
        let rough = V::Real::TOLERANCE / 30.0 / V::Real::ROUNDING;
        hold::<V>("exp", up_to(range), math::exp, f64::exp, |x| 3.0 + 2.0 * x.abs());
        hold::<V>(
            "rough_exp",
            up_to(range),
            |x| Reduced::new(x, boosted(0.0)).rough_exp(),
            f64::exp,
            |x| 3.0 + 2.0 * x.abs() + rough,
        );
        hold::<V>(
            "power",
            up_to(V::Real::EXPONENT_BIAS - 30.0),
            |y| Power::new(y, boosted(0.0)).add_to(V::from(0.0)),
            |y| y.exp2() / V::Real::POWER_UNIT,
            |_| 4.0 + V::Real::POWER_ROUNDINGS,
        );
        let exp_m1 = |x: V| math::Reduced::new(x, math::boosted(0.0)).exp_m1();
        hold::<V>("exp_m1", up_to(range), exp_m1, f64::exp_m1, |x| 3.0 + 2.0 * x.abs());
        remainders::<V, false>(up_to(range), up_to(math::NEAR_ZERO));
        remainders::<V, true>(up_to(range), up_to(math::NEAR_ZERO));
        hold::<V>(
            "jensen_shannon",
            up_to(range).map(f64::abs),
            |x| JensenShannon::new(x).add_to(V::from(0.0), V::from(1.0)),
            jensen_shannon,
            |_| V::Real::TOLERANCE / 5.0 / V::Real::ROUNDING,
        );
        hold::<V>("ln", up_to(range).map(f64::exp), math::ln, f64::ln, |_| 3.0);
        hold::<V>("ln", scattered().map(|u| u * V::Real::SMALLEST), math::ln, f64::ln, |_| 3.0);
        hold::<V>(
            "log1p",
            up_to(range).map(f64::exp_m1).filter(|&t| t > -0.999),
            math::log1p,
            f64::ln_1p,
            |_| 3.0,
        );
        hold::<V>(
            "gap",
            up_to(math::NEAR_ONE),
            |t| math::log_in_range(t + 1.0, t).gap,
            log_gap,
            |_| 5.0,
        );
    }
}

struct SpecialValues;

impl Task for SpecialValues {
    type Output = ();

    fn run<V: Vector>(self) {
        let at = |function: fn(V) -> V, x: f64| function(V::from(x)).lanes()[0].wide();
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        assert_eq!([0.0, -1e9, -inf].map(|x| at(math::exp, x)), [1.0, 0.0, 0.0]);
        assert_eq!([1.0, 0.0, inf].map(|x| at(math::ln, x)), [0.0, -inf, inf]);
        assert_eq!(at(math::remainder::<V, false>, 0.0), 0.0);
        assert_eq!(
            [-inf, -1.0, 1.0, inf].map(|x| at(|x| x.within(-2.0, 3.0), x)),
            [-2.0, -1.0, 1.0, 3.0]
        );
        let keep_nan: [fn(V) -> V; 6] = [
            math::exp,
            math::ln,
            math::log1p,
            math::remainder::<V, false>,
            |x| x.at_least(0.0),
            |x| x.at_most(0.0),
        ];
        assert!(
            keep_nan
                .into_iter()
                .all(|function| at(function, nan).is_nan() && at(function, -nan).is_nan())
        );
        assert!(at(math::ln, -1.0).is_nan() && at(math::log1p, inf).is_nan());
    }
}

#[test]
fn errors_are_within_their_bounds() {
    for set in sets() {
        dispatch::<f32, 2, _>(set, Bounds);
        dispatch::<f64, 2, _>(set, Bounds);
    }
}

#[test]
fn special_values() {
    for set in sets() {
        dispatch::<f32, 2, _>(set, SpecialValues);
        dispatch::<f64, 2, _>(set, SpecialValues);
    }
}

//! Vectors of `f32` or `f64` on the instruction set chosen at run time.
//!
//! Code is generic over [`Vector`], and only [`dispatch`] can name a type that implements it. So
//! holding such a type proves that the CPU has its instructions.
//!
//! Those instructions are emitted only inside `vectorised!` and what is inlined into it. So a
//! function that computes with vectors either is wrapped in that macro or is `#[inline(always)]`.

/// Evaluates an expression with the instructions of `V`, the vector type of the calling function.
macro_rules! vectorised {
    ($body:expr) => {
        V::with_target_features(
            #[inline(always)]
            || $body,
        )
    };
}

pub mod math;
mod pack;
mod real;
pub mod shuffle;

use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

pub use pack::{InstructionSet, Task, dispatch};
pub use real::Real;

/// The most lanes that any vector has.
pub const MAX_LANES: usize = 64;

/// The outcome of a comparison, lane by lane.
pub trait Mask:
    Copy + Sync + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self>
{
    fn any(self) -> bool;
    fn all(self) -> bool;
    /// Bit `i` is lane `i`.
    fn bits(self) -> u64;
}

/// Comparisons with NaN are false. `max` and `min` may return either operand if one is NaN.
pub trait Vector:
    Copy
    + Send
    + Sync
    + 'static
    + From<f64>
    + Add<Output = Self>
    + Add<f64, Output = Self>
    + AddAssign
    + Sub<Output = Self>
    + Sub<f64, Output = Self>
    + Mul<Output = Self>
    + Mul<f64, Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    type Real: Real;
    type Mask: Mask;
    /// The `f64` vector of the same instruction set.
    type Double: Vector<Real = f64>;
    const LANES: usize;
    const SET: InstructionSet;
    /// How many vectors the CPU's registers hold.
    const ROOM: usize;

    /// Runs `body`, which must be `#[inline(always)]`, compiled for this instruction set.
    fn with_target_features<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: Self::Real) -> Self;
    /// 0, 1, 2, ...
    fn iota() -> Self;
    fn reals(vectors: &[Self]) -> &[Self::Real];
    fn reals_mut(vectors: &mut [Self]) -> &mut [Self::Real];

    /// `self * a + b`, fused where the CPU can.
    fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self;
    /// `self * a + b`, rounded once on every CPU.
    fn fused(self, a: Self, b: Self) -> Self;
    fn abs(self) -> Self;
    fn sqrt(self) -> Self;
    /// The nearest integer, for magnitudes below 2²².
    fn round(self) -> Self;
    fn max(self, other: impl Into<Self>) -> Self;
    fn min(self, other: impl Into<Self>) -> Self;
    /// `max(self, floor)`, but NaN stays NaN.
    fn at_least(self, floor: f64) -> Self;
    /// `min(self, ceiling)`, but NaN stays NaN.
    fn at_most(self, ceiling: f64) -> Self;
    /// Between a negative `floor` and a positive `ceiling`, at the least cost. NaN may be lost.
    fn within(self, floor: f64, ceiling: f64) -> Self;
    /// `max` of numbers with no sign bit, at the least cost.
    fn max_magnitude(self, other: Self) -> Self;
    /// `min` of numbers with no sign bit, at the least cost. NaN gives `ceiling`.
    fn min_magnitude(self, ceiling: f64) -> Self;
    /// 0 where `mask`, and `self` elsewhere.
    fn unless(self, mask: Self::Mask) -> Self;
    fn lt(self, other: impl Into<Self>) -> Self::Mask;
    fn le(self, other: impl Into<Self>) -> Self::Mask;
    fn gt(self, other: impl Into<Self>) -> Self::Mask;
    fn eq(self, other: impl Into<Self>) -> Self::Mask;
    fn select(mask: Self::Mask, yes: impl Into<Self>, no: impl Into<Self>) -> Self;

    fn sum_lanes(self) -> Self::Real;
    fn max_lanes(self) -> Self::Real;

    /// The number whose exponent field is the low bits of `self`, and whose mantissa is 1.
    fn low_bits_as_exponent(self) -> Self;
    /// `(n, m)` with `self = m 2ⁿ` and `√½ <= m < √2`, for positive normal numbers.
    fn split(self) -> (Self, Self);

    #[inline(always)]
    fn lanes(&self) -> &[Self::Real] {
        Self::reals(std::slice::from_ref(self))
    }

    #[inline(always)]
    fn lanes_mut(&mut self) -> &mut [Self::Real] {
        Self::reals_mut(std::slice::from_mut(self))
    }

    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.eq(self)
    }

    /// `(b, a)` where `swap`, and `(a, b)` elsewhere.
    #[inline(always)]
    fn swap_if(swap: Self::Mask, a: Self, b: Self) -> (Self, Self) {
        (Self::select(swap, b, a), Self::select(swap, a, b))
    }
}

/// Runs `last(j, middle(j, first(j)))` for each j in `0..len`, with each stage a turn behind the one
/// before. Its input is then ready when it starts, where one long chain would fill the CPU's queues
/// with work that has to wait. `len` is at least 1.
#[inline(always)]
pub fn pipeline<A, B>(
    len: usize,
    mut first: impl FnMut(usize) -> A,
    mut middle: impl FnMut(usize, A) -> B,
    mut last: impl FnMut(usize, B),
) {
    let mut b = middle(0, first(0));
    if len > 1 {
        let mut a = first(1);
        for j in 2..len {
            last(j - 2, b);
            b = middle(j - 1, a);
            a = first(j);
        }
        last(len - 2, b);
        b = middle(len - 1, a);
    }
    last(len - 1, b);
}

/// [`pipeline`], but with `middle` and `last` as one stage where registers are too few for three.
#[inline(always)]
pub fn fitted_pipeline<V: Vector, A, B>(
    len: usize,
    mut first: impl FnMut(usize) -> A,
    mut middle: impl FnMut(usize, A) -> B,
    mut last: impl FnMut(usize, B),
) {
    if V::ROOM >= 8 {
        return pipeline(len, first, middle, last);
    }
    let mut a = first(0);
    for j in 1..len {
        last(j - 1, middle(j - 1, a));
        a = first(j);
    }
    last(len - 1, middle(len - 1, a));
}

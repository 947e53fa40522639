//! The one implementation of [`Vector`], over `fearless_simd`, and the choice of instruction set.

use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use fearless_simd::prelude::*;
use fearless_simd::{Fallback, Level};

use super::{Mask, Real, Vector};

/// In order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionSet {
    Scalar,
    Neon,
    Avx2,
    Avx512,
}

impl InstructionSet {
    pub const ALL: [Self; 4] = [Self::Scalar, Self::Neon, Self::Avx2, Self::Avx512];

    pub fn name(self) -> &'static str {
        ["scalar", "neon", "avx2", "avx512"][self as usize]
    }

    pub fn is_available(self) -> bool {
        match self {
            Self::Scalar => true,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => Level::new().as_neon().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => Level::new().as_avx2().is_some(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Level::new().as_avx512().is_some(),
            _ => false,
        }
    }

    /// The best set that this CPU has, up to `self`.
    pub fn or_lower(self) -> Self {
        let usable = |set: &Self| *set <= self && set.is_available();
        Self::ALL.into_iter().rfind(usable).unwrap_or(Self::Scalar)
    }
}

/// Work that is generic over the vector type.
pub trait Task {
    type Output;
    fn run<V: Vector>(self) -> Self::Output;
}

/// Runs `task` on vectors of `N` registers of `T`, with the best instruction set up to `cap`.
pub fn dispatch<T: Real, const N: usize, K: Task>(cap: InstructionSet, task: K) -> K::Output {
    match cap.or_lower() {
        #[cfg(target_arch = "aarch64")]
        InstructionSet::Neon => task.run::<Pack<fearless_simd::Neon, T, N>>(),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => task.run::<Pack<fearless_simd::Avx2, T, N>>(),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => task.run::<Pack<fearless_simd::Avx512, T, N>>(),
        _ => task.run::<Pack<Fallback, T, N>>(),
    }
}

trait Token: Simd {
    const SET: InstructionSet;
    fn get() -> Self;
}

impl Token for Fallback {
    const SET: InstructionSet = InstructionSet::Scalar;

    #[inline(always)]
    fn get() -> Self {
        Fallback::new()
    }
}

macro_rules! token {
    ($arch:literal, $name:ident) => {
        #[cfg(target_arch = $arch)]
        impl Token for fearless_simd::$name {
            const SET: InstructionSet = InstructionSet::$name;

            #[inline(always)]
            fn get() -> Self {
                // SAFETY: only `Pack` calls this. It is private, and `dispatch` names it only for
                // a set that `is_available`.
                unsafe { Self::assume_supported() }
            }
        }
    };
}
token!("aarch64", Neon);
token!("x86_64", Avx2);
token!("x86_64", Avx512);

type Native<S, T> = <T as fearless_simd::SimdFloatElement>::Native<S>;
type NativeMask<S, T> = <Native<S, T> as SimdBase<S>>::Mask;

/// Several registers. An exponential is a long chain of dependent steps, and chains side by side keep
/// the CPU busy where one would leave it waiting.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Pack<S: Token, T: Real, const N: usize>([Native<S, T>; N]);

#[derive(Clone, Copy)]
struct PackMask<S: Token, T: Real, const N: usize>([NativeMask<S, T>; N]);

/// An array with the value of an expression for each register.
macro_rules! each {
    (|$i:ident| $body:expr) => {{
        // `array::from_fn` would take a closure, which need not be inlined.
        let mut all = [{
            let $i = 0;
            $body
        }; N];
        for $i in 1..N {
            all[$i] = $body;
        }
        all
    }};
}

/// The registers of `self`, combined into one.
macro_rules! fold {
    ($self:ident, $method:ident) => {{
        let mut total = $self.0[0];
        for i in 1..N {
            total = total.$method($self.0[i]);
        }
        total
    }};
}

macro_rules! operator {
    ($type:ident, $trait:ident, $method:ident, $other:ty) => {
        impl<S: Token, T: Real, const N: usize> $trait<$other> for $type<S, T, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: $other) -> Self {
                let other = Self::from(other);
                Self(each!(|i| self.0[i].$method(other.0[i])))
            }
        }
    };
    ($type:ident, $trait:ident, $method:ident) => {
        impl<S: Token, T: Real, const N: usize> $trait for $type<S, T, N> {
            type Output = Self;

            #[inline(always)]
            fn $method(self) -> Self {
                Self(each!(|i| self.0[i].$method()))
            }
        }
    };
}
operator!(Pack, Add, add, Self);
operator!(Pack, Add, add, f64);
operator!(Pack, Sub, sub, Self);
operator!(Pack, Sub, sub, f64);
operator!(Pack, Mul, mul, Self);
operator!(Pack, Mul, mul, f64);
operator!(Pack, Div, div, Self);
operator!(Pack, Neg, neg);
operator!(PackMask, BitAnd, bitand, Self);
operator!(PackMask, BitOr, bitor, Self);
operator!(PackMask, Not, not);

impl<S: Token, T: Real, const N: usize> AddAssign for Pack<S, T, N> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<S: Token, T: Real, const N: usize> From<f64> for Pack<S, T, N> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self::splat(T::narrow(value))
    }
}

impl<S: Token, T: Real, const N: usize> Mask for PackMask<S, T, N> {
    #[inline(always)]
    fn any(self) -> bool {
        fold!(self, bitor).any_true()
    }

    #[inline(always)]
    fn all(self) -> bool {
        fold!(self, bitand).all_true()
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        let mut bits = 0;
        for i in 0..N {
            bits |= self.0[i].to_bitmask() << (i * Native::<S, T>::LEN);
        }
        bits
    }
}

macro_rules! binary {
    ($($name:ident = $native:ident -> $type:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, other: impl Into<Self>) -> $type<S, T, N> {
            let other = other.into();
            $type(each!(|i| self.0[i].$native(other.0[i])))
        }
    )*};
}

impl<S: Token, T: Real, const N: usize> Vector for Pack<S, T, N> {
    type Real = T;
    type Mask = PackMask<S, T, N>;
    type Double = Pack<S, f64, 2>;
    const LANES: usize = N * Native::<S, T>::LEN;
    const SET: InstructionSet = S::SET;
    const ROOM: usize =
        if matches!(S::SET, InstructionSet::Avx512 | InstructionSet::Neon) { 32 } else { 16 } / N;

    #[inline(always)]
    fn with_target_features<R>(body: impl FnOnce() -> R) -> R {
        S::get().vectorize(body)
    }

    #[inline(always)]
    fn splat(value: T) -> Self {
        Self([Native::<S, T>::splat(S::get(), value); N])
    }

    #[inline(always)]
    fn iota() -> Self {
        let mut indices = Self::from(0.0);
        for (i, lane) in indices.lanes_mut().iter_mut().enumerate() {
            *lane = T::from(i as u8);
        }
        indices
    }

    #[inline(always)]
    fn reals(vectors: &[Self]) -> &[T] {
        const { assert!(size_of::<Self>() == Self::LANES * size_of::<T>()) };
        // SAFETY: by its size, a pack is its lanes and nothing else.
        unsafe { std::slice::from_raw_parts(vectors.as_ptr().cast(), vectors.len() * Self::LANES) }
    }

    #[inline(always)]
    fn reals_mut(vectors: &mut [Self]) -> &mut [T] {
        let len = Self::reals(vectors).len();
        // SAFETY: as in `reals`, and any values make a valid pack.
        unsafe { std::slice::from_raw_parts_mut(vectors.as_mut_ptr().cast(), len) }
    }

    #[inline(always)]
    fn mul_add(self, a: impl Into<Self>, b: impl Into<Self>) -> Self {
        let (a, b) = (a.into(), b.into());
        Self(each!(|i| self.0[i].mul_add(a.0[i], b.0[i])))
    }

    #[inline(always)]
    fn fused(self, a: Self, b: Self) -> Self {
        Self(each!(|i| self.0[i].mul_add_precise(a.0[i], b.0[i])))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(each!(|i| self.0[i].abs()))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(each!(|i| self.0[i].sqrt()))
    }

    #[inline(always)]
    fn round(self) -> Self {
        let integers = (3u64 << (T::MANTISSA_BITS - 1)) as f64;
        match S::SET {
            InstructionSet::Scalar => (self + integers) - integers,
            _ => Self(each!(|i| self.0[i].round_ties_even())),
        }
    }

    #[inline(always)]
    fn at_least(self, floor: f64) -> Self {
        match S::SET {
            InstructionSet::Scalar => Self::select(self.lt(floor), floor, self),
            // On NaN, x86 returns the second operand and NEON the NaN.
            _ => Self::from(floor).max(self),
        }
    }

    #[inline(always)]
    fn at_most(self, ceiling: f64) -> Self {
        match S::SET {
            InstructionSet::Scalar => Self::select(self.gt(ceiling), ceiling, self),
            _ => Self::from(ceiling).min(self),
        }
    }

    // Integer comparisons order floats of one sign too, and leave the multipliers free. Few CPUs
    // have them in 64 bits.
    #[inline(always)]
    fn within(self, floor: f64, ceiling: f64) -> Self {
        if size_of::<T>() == 8 {
            return self.max(floor).min(ceiling);
        }
        let (floor, ceiling) =
            (Self::from(floor).0[0].to_bits(), Self::from(ceiling).0[0].to_bits().cast_signed());
        Self(each!(|i| SimdFloat::from_bits(
            self.0[i].to_bits().min(floor).cast_signed().min(ceiling).cast_unsigned()
        )))
    }

    #[inline(always)]
    fn max_magnitude(self, other: Self) -> Self {
        if size_of::<T>() == 8 {
            return self.max(other);
        }
        Self(each!(|i| SimdFloat::from_bits(self.0[i].to_bits().max(other.0[i].to_bits()))))
    }

    #[inline(always)]
    fn min_magnitude(self, ceiling: f64) -> Self {
        if size_of::<T>() == 8 {
            return Self::select(self.lt(ceiling), self, ceiling);
        }
        let ceiling = Self::from(ceiling).0[0].to_bits();
        Self(each!(|i| SimdFloat::from_bits(self.0[i].to_bits().min(ceiling))))
    }

    #[inline(always)]
    fn unless(self, mask: Self::Mask) -> Self {
        if S::SET != InstructionSet::Avx2 {
            return Self::select(mask, 0.0, self);
        }
        // A blend costs more there than an `and`.
        Self(each!(|i| {
            let kept =
                SimdBase::from_slice(S::get(), (!mask.0[i].to_vector()).to_bytes().as_slice());
            SimdFloat::from_bits(
                self.0[i].to_bits() & <Native<S, T> as SimdFloat<S>>::Bits::from_bytes(kept),
            )
        }))
    }

    binary! {
        max = max -> Pack;
        min = min -> Pack;
        lt = simd_lt -> PackMask;
        le = simd_le -> PackMask;
        gt = simd_gt -> PackMask;
        eq = simd_eq -> PackMask;
    }

    #[inline(always)]
    fn select(mask: Self::Mask, yes: impl Into<Self>, no: impl Into<Self>) -> Self {
        let (yes, no) = (yes.into(), no.into());
        Self(each!(|i| mask.0[i].select(yes.0[i], no.0[i])))
    }

    #[inline(always)]
    fn sum_lanes(self) -> T {
        fold!(self, add).reduce_sum()
    }

    #[inline(always)]
    fn max_lanes(self) -> T {
        fold!(self, max).reduce_max()
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self(each!(|i| SimdFloat::from_bits(self.0[i].to_bits() << T::MANTISSA_BITS)))
    }

    #[inline(always)]
    fn split(self) -> (Self, Self) {
        let integer_step = (1u64 << T::MANTISSA_BITS) as f64;
        let one = Self::from(1.0).0[0].to_bits();
        let root = Self::from(std::f64::consts::FRAC_1_SQRT_2).0[0].to_bits();
        let integers = Self::from(integer_step).0[0].to_bits();
        // Adding the distance from √½ to 1 carries into the exponent exactly where m would reach √2.
        let field = each!(|i| (self.0[i].to_bits() + (one - root)) >> T::MANTISSA_BITS);
        let exponent = Self(each!(|i| SimdFloat::from_bits(field[i] | integers)));
        let mantissa = Self(each!(|i| SimdFloat::from_bits(
            self.0[i].to_bits() + one - (field[i] << T::MANTISSA_BITS)
        )));
        (exponent - (integer_step + T::EXPONENT_BIAS), mantissa)
    }
}

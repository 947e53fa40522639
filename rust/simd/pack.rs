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

/// Runs `task` on vectors of `T`, with the best instruction set up to `cap`.
pub fn dispatch<T: Real, K: Task>(cap: InstructionSet, task: K) -> K::Output {
    match cap.or_lower() {
        #[cfg(target_arch = "aarch64")]
        InstructionSet::Neon => task.run::<Pack<fearless_simd::Neon, T>>(),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx2 => task.run::<Pack<fearless_simd::Avx2, T>>(),
        #[cfg(target_arch = "x86_64")]
        InstructionSet::Avx512 => task.run::<Pack<fearless_simd::Avx512, T>>(),
        _ => task.run::<Pack<Fallback, T>>(),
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

/// Two registers. An exponential is a long chain of dependent steps, and two chains side by side
/// keep the CPU busy where one would leave it waiting.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Pack<S: Token, T: Real>([Native<S, T>; 2]);

#[derive(Clone, Copy)]
struct PackMask<S: Token, T: Real>([NativeMask<S, T>; 2]);

/// Applies an expression to both registers.
macro_rules! both {
    (|$i:ident| $body:expr) => {
        [
            {
                let $i = 0;
                $body
            },
            {
                let $i = 1;
                $body
            },
        ]
    };
}

macro_rules! operator {
    ($type:ident, $trait:ident, $method:ident, $other:ty) => {
        impl<S: Token, T: Real> $trait<$other> for $type<S, T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: $other) -> Self {
                let other = Self::from(other);
                Self(both!(|i| self.0[i].$method(other.0[i])))
            }
        }
    };
    ($type:ident, $trait:ident, $method:ident) => {
        impl<S: Token, T: Real> $trait for $type<S, T> {
            type Output = Self;

            #[inline(always)]
            fn $method(self) -> Self {
                Self(both!(|i| self.0[i].$method()))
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

impl<S: Token, T: Real> AddAssign for Pack<S, T> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<S: Token, T: Real> From<f64> for Pack<S, T> {
    #[inline(always)]
    fn from(value: f64) -> Self {
        Self::splat(T::narrow(value))
    }
}

impl<S: Token, T: Real> Mask for PackMask<S, T> {
    #[inline(always)]
    fn any(self) -> bool {
        (self.0[0] | self.0[1]).any_true()
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        self.0[0].to_bitmask() | self.0[1].to_bitmask() << Native::<S, T>::LEN
    }
}

macro_rules! binary {
    ($($name:ident = $native:ident -> $type:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, other: impl Into<Self>) -> $type<S, T> {
            let other = other.into();
            $type(both!(|i| self.0[i].$native(other.0[i])))
        }
    )*};
}

impl<S: Token, T: Real> Vector for Pack<S, T> {
    type Real = T;
    type Mask = PackMask<S, T>;
    type Double = Pack<S, f64>;
    const LANES: usize = 2 * Native::<S, T>::LEN;
    const SET: InstructionSet = S::SET;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        S::get().vectorize(body)
    }

    #[inline(always)]
    fn splat(value: T) -> Self {
        Self([Native::<S, T>::splat(S::get(), value); 2])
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
        Self(both!(|i| self.0[i].mul_add(a.0[i], b.0[i])))
    }

    #[inline(always)]
    fn fused(self, a: Self, b: Self) -> Self {
        Self(both!(|i| self.0[i].mul_add_precise(a.0[i], b.0[i])))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        Self(both!(|i| self.0[i].abs()))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(both!(|i| self.0[i].sqrt()))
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
        Self(both!(|i| mask.0[i].select(yes.0[i], no.0[i])))
    }

    #[inline(always)]
    fn sum_lanes(self) -> T {
        (self.0[0] + self.0[1]).reduce_sum()
    }

    #[inline(always)]
    fn max_lanes(self) -> T {
        self.0[0].max(self.0[1]).reduce_max()
    }

    #[inline(always)]
    fn low_bits_as_exponent(self) -> Self {
        Self(both!(|i| SimdFloat::from_bits(self.0[i].to_bits() << T::MANTISSA_BITS)))
    }

    #[inline(always)]
    fn split(self) -> (Self, Self) {
        let integer_step = (1u64 << T::MANTISSA_BITS) as f64;
        let one = Self::from(1.0).0[0].to_bits();
        let root = Self::from(std::f64::consts::FRAC_1_SQRT_2).0[0].to_bits();
        let integers = Self::from(integer_step).0[0].to_bits();
        // Adding the distance from √½ to 1 carries into the exponent exactly where m would reach √2.
        let field = both!(|i| (self.0[i].to_bits() + (one - root)) >> T::MANTISSA_BITS);
        let exponent = Self(both!(|i| SimdFloat::from_bits(field[i] | integers)));
        let mantissa = Self(both!(|i| SimdFloat::from_bits(
            self.0[i].to_bits() + one - (field[i] << T::MANTISSA_BITS)
        )));
        (exponent - (integer_step + T::EXPONENT_BIAS), mantissa)
    }
}

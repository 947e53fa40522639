//! Reading numbers of any type, byte order and alignment.

use crate::simd::{Real, Vector, shuffle};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    F64,
    F32,
    F16,
    Bf16,
    /// With its size in bytes, as has `Unsigned`.
    Signed(u8),
    Unsigned(u8),
}

impl Kind {
    pub fn size(self) -> usize {
        match self {
            Kind::F64 => 8,
            Kind::F32 => 4,
            Kind::F16 | Kind::Bf16 => 2,
            Kind::Signed(size) | Kind::Unsigned(size) => size.into(),
        }
    }

    /// Whether results for this type are `f32`.
    pub fn is_single(self) -> bool {
        matches!(self, Kind::F32 | Kind::F16 | Kind::Bf16)
    }
}

/// Where an array starts, and what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub base: *const u8,
    pub kind: Kind,
    /// Whether the byte order is not this machine's.
    pub swapped: bool,
}

// SAFETY: a source is only an address. Reading through it is `unsafe`, and nothing writes.
unsafe impl Send for Source {}
// SAFETY: as for `Send`.
unsafe impl Sync for Source {}

impl Source {
    /// Numbers of type `T` at `base`.
    #[inline(always)]
    pub fn of<T: Real>(base: *const u8) -> Self {
        Source {
            base,
            kind: if size_of::<T>() == 4 { Kind::F32 } else { Kind::F64 },
            swapped: false,
        }
    }

    /// Whether the stored bytes are already numbers of type `T`.
    #[inline(always)]
    pub fn holds<T: Real>(&self) -> bool {
        *self == Self::of::<T>(self.base)
    }

    /// Fills `out` with the numbers that start `offset` bytes in and are `stride` bytes apart.
    ///
    /// # Safety
    /// Those numbers are inside the array.
    #[inline(always)]
    pub unsafe fn read<V: Vector>(&self, offset: isize, stride: isize, out: &mut [V::Real]) {
        let from = self.base.wrapping_offset(offset);
        if self.holds::<V::Real>()
            && stride == size_of::<V::Real>() as isize
            && out.len() >= V::LANES
        {
            // `memcpy` is slower at these lengths. The last vector overlaps the one before.
            let (last, to) = (size_of_val(out) - size_of::<V>(), out.as_mut_ptr().cast::<u8>());
            let mut next = 0;
            while next < size_of_val(out) {
                let at = next.min(last);
                // SAFETY: by this function's contract; `out` is a buffer of ours.
                unsafe {
                    to.add(at)
                        .cast::<V>()
                        .write_unaligned(from.add(at).cast::<V>().read_unaligned())
                };
                next += size_of::<V>();
            }
        } else {
            // SAFETY: by this function's contract.
            unsafe { self.convert::<V>(from, stride, out) };
        }
    }

    /// # Safety
    /// `out.len()` numbers from `from`, `stride` bytes apart, are inside the array.
    #[inline(never)]
    unsafe fn convert<V: Vector>(&self, from: *const u8, stride: isize, out: &mut [V::Real]) {
        V::with_target_features(
            #[inline(always)]
            move || {
                // Locals cannot alias `out`, as captures might, which would stop the loops from vectorising.
                let (source, from, stride, out) = (*self, from, stride, out);
                // A constant stride lets the compiler vectorise the common case.
                macro_rules! each {
                    ($stored:ty, $widen:expr) => {{
                        let packed = size_of::<$stored>() as isize;
                        match (stride == packed, source.swapped) {
                            (true, false) => each!($stored, $widen, packed, |bits| bits),
                            (true, true) => each!($stored, $widen, packed, <$stored>::swap_bytes),
                            (false, false) => each!($stored, $widen, stride, |bits| bits),
                            (false, true) => each!($stored, $widen, stride, <$stored>::swap_bytes),
                        }
                    }};
                    ($stored:ty, $widen:expr, $stride:expr, $order:expr) => {
                        for (i, number) in out.iter_mut().enumerate() {
                            let at = from.wrapping_offset(i as isize * $stride).cast::<$stored>();
                            // SAFETY: by this function's contract.
                            let bits = $order(unsafe { at.read_unaligned() });
                            *number = V::Real::narrow($widen(bits));
                        }
                    };
                }
                match source.kind {
                    Kind::F32 => each!(u32, |bits| f64::from(f32::from_bits(bits))),
                    Kind::Bf16 => {
                        each!(u16, |bits| f64::from(f32::from_bits(u32::from(bits) << 16)))
                    }
                    Kind::F16 if stride == 2 && !source.swapped && out.len() >= 8 => {
                        let last = out.len() - 8;
                        for start in (0..last).step_by(8).chain([last]) {
                            // SAFETY: these eight are among the numbers of the contract.
                            let bits =
                                unsafe { from.add(2 * start).cast::<[u16; 8]>().read_unaligned() };
                            let wide = shuffle::widen_halves::<V>(bits);
                            for (number, wide) in out[start..start + 8].iter_mut().zip(wide) {
                                *number = V::Real::narrow(wide.into());
                            }
                        }
                    }
                    Kind::F16 => {
                        each!(u16, |bits| f64::from(shuffle::widen_halves::<V>([bits; 8])[0]))
                    }
                    _ if size_of::<V::Real>() == 4 => {
                        unreachable!("only 32-bit floats are read as f32")
                    }
                    Kind::F64 => each!(u64, f64::from_bits),
                    Kind::Signed(1) => each!(i8, f64::from),
                    Kind::Signed(2) => each!(i16, f64::from),
                    Kind::Signed(4) => each!(i32, f64::from),
                    Kind::Signed(_) => each!(i64, |value| value as f64),
                    Kind::Unsigned(1) => each!(u8, f64::from),
                    Kind::Unsigned(2) => each!(u16, f64::from),
                    Kind::Unsigned(4) => each!(u32, f64::from),
                    Kind::Unsigned(_) => each!(u64, |value| value as f64),
                }
            },
        )
    }
}

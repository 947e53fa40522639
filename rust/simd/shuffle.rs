//! Data movement that portable vectors cannot express well: transposing, float16 and prefetching.

#[cfg(target_arch = "x86_64")]
use super::InstructionSet;
use super::Vector;

/// Puts the row of `columns` numbers at `base + offset(l)` bytes into lane `l` of every `pitch`-th
/// vector of `out`.
///
/// # Safety
/// Each lane's row is readable, though perhaps unaligned.
#[inline(always)]
pub unsafe fn transpose<V: Vector>(
    base: *const u8,
    offset: impl Fn(usize) -> isize,
    out: &mut [V],
    (columns, pitch): (usize, usize),
) {
    let (size, out) = (size_of::<V::Real>(), &mut out[..=(columns - 1) * pitch]);
    #[cfg(target_arch = "x86_64")]
    if V::SET >= InstructionSet::Avx2 && columns > 1 {
        let (piece, group) = (16 / size, 32 / size);
        for lane in (0..V::LANES).step_by(group) {
            let rows: [_; 8] =
                std::array::from_fn(|i| base.wrapping_offset(offset(lane + i % group)));
            // The last piece overlaps the one before, so that none reads past a row's end.
            macro_rules! pieces {
                ($width:expr, $transpose:expr) => {{
                    let first = out.as_mut_ptr().cast::<u8>().wrapping_add(lane * size);
                    let (pitch, last) = (pitch * size_of::<V>(), columns - $width);
                    // SAFETY: `V` proves AVX2, and each piece is inside each row and inside `out`.
                    unsafe {
                        for column in (0..last.div_ceil($width)).map(|piece| piece * $width) {
                            $transpose(&rows, column * size, first.add(column * pitch), pitch);
                        }
                        $transpose(&rows, last * size, first.add(last * pitch), pitch);
                    }
                }};
            }
            match columns >= piece {
                true => pieces!(piece, x86::transpose_piece::<V::Real>),
                false => pieces!(2, x86::transpose_pairs),
            }
        }
        return;
    }
    for lane in 0..V::LANES {
        let row = base.wrapping_offset(offset(lane));
        for column in 0..columns {
            // SAFETY: inside the row.
            out[column * pitch].lanes_mut()[lane] =
                unsafe { row.add(column * size).cast::<V::Real>().read_unaligned() };
        }
    }
}

/// [`transpose`] for rows that follow one another without a gap.
///
/// # Safety
/// `out.len() * V::LANES` numbers at `from` are readable, though perhaps unaligned.
#[inline(always)]
pub unsafe fn transpose_packed<V: Vector>(from: *const u8, out: &mut [V]) {
    let (columns, step) = (out.len(), (out.len() * size_of::<V::Real>()) as isize);
    // SAFETY: by this function's contract.
    unsafe {
        match columns {
            2 => deinterleave::<V, 2>(from, out),
            3 => deinterleave::<V, 3>(from, out),
            _ => transpose(from, |lane| lane as isize * step, out, (columns, 1)),
        }
    }
}

/// # Safety
/// `K * V::LANES` numbers at `from` are readable, though perhaps unaligned.
#[inline(always)]
unsafe fn deinterleave<V: Vector, const K: usize>(from: *const u8, out: &mut [V]) {
    #[cfg(target_arch = "x86_64")]
    if V::SET >= InstructionSet::Avx2 && size_of::<V::Real>() == 4 {
        let to = out[..K].as_mut_ptr().cast::<u8>();
        for group in 0..V::LANES / 8 {
            // SAFETY: `V` proves AVX2, and these are eight of the rows and of each column's lanes.
            unsafe {
                x86::deinterleave_piece::<K>(
                    from.add(group * K * 32),
                    to.add(group * 32),
                    size_of::<V>(),
                )
            };
        }
        return;
    }
    // SAFETY: `[V; K]` is that many numbers, and any bits are valid for it.
    let rows = unsafe { from.cast::<[V; K]>().read_unaligned() };
    let mut columns = rows;
    // With all sizes constant, the compiler turns this into a few shuffles.
    for lane in 0..V::LANES {
        for (k, column) in columns.iter_mut().enumerate() {
            column.lanes_mut()[lane] = V::reals(&rows)[lane * K + k];
        }
    }
    out[..K].copy_from_slice(&columns);
}

/// Eight float16 numbers as float32.
#[inline(always)]
pub fn widen_halves<V: Vector>(bits: [u16; 8]) -> [f32; 8] {
    #[cfg(target_arch = "x86_64")]
    if V::SET >= InstructionSet::Avx2 {
        use std::arch::x86_64::{__m128i, __m256, _mm256_cvtph_ps};
        use std::mem::transmute;
        // SAFETY: both sets include F16C, and the arrays have the sizes of the registers.
        return unsafe {
            transmute::<__m256, [f32; 8]>(_mm256_cvtph_ps(transmute::<[u16; 8], __m128i>(bits)))
        };
    }
    let mut wide = [0.0; 8];
    half::slice::HalfFloatSliceExt::convert_to_f32_slice(
        &bits.map(half::f16::from_bits)[..],
        &mut wide,
    );
    wide
}

/// Asks for the cache line at `address`, which need not be readable.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and every x86-64 CPU has it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    // SAFETY: a prefetch never faults, and changes no register or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// [`prefetch`] for `len` numbers that are `step` bytes apart, if they share cache lines.
#[inline(always)]
pub fn prefetch_run(first: *const u8, step: isize, len: usize) {
    if step.abs() < 64 {
        for line in 0..=(len * step.unsigned_abs()).div_ceil(64) as isize {
            prefetch(first.wrapping_offset(64 * line * step.signum()));
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// Splits eight rows of two or three `f32` into columns.
    ///
    /// # Safety
    /// The CPU has AVX2, `32 K` bytes at `from` are readable, and 32 at `to + column * pitch` writable.
    #[inline(always)]
    pub unsafe fn deinterleave_piece<const K: usize>(from: *const u8, to: *mut u8, pitch: usize) {
        // SAFETY: by this function's contract.
        unsafe {
            // Each half of a register gets four whole rows, so that no shuffle crosses halves.
            macro_rules! load {
                ($i:expr) => {
                    _mm256_loadu2_m128(from.add(16 * (K + $i)).cast(), from.add(16 * $i).cast())
                };
            }
            let (a, b) = (load!(0), load!(1));
            if K == 2 {
                _mm256_storeu_ps(to.cast(), _mm256_shuffle_ps::<0x88>(a, b));
                _mm256_storeu_ps(to.add(pitch).cast(), _mm256_shuffle_ps::<0xDD>(a, b));
                return;
            }
            // From x0 y0 z0 x1, y1 z1 x2 y2 and z2 x3 y3 z3, by way of x2 y2 x3 y3 and y0 z0 y1 z1.
            let c = load!(2);
            let (late, early) = (_mm256_shuffle_ps::<0x9E>(b, c), _mm256_shuffle_ps::<0x49>(a, b));
            _mm256_storeu_ps(to.cast(), _mm256_shuffle_ps::<0x8C>(a, late));
            _mm256_storeu_ps(to.add(pitch).cast(), _mm256_shuffle_ps::<0xD8>(early, late));
            _mm256_storeu_ps(to.add(2 * pitch).cast(), _mm256_shuffle_ps::<0xCD>(early, c));
        }
    }

    /// Transposes two `f32` from each of eight rows.
    ///
    /// # Safety
    /// As for [`transpose_piece`].
    #[inline(always)]
    pub unsafe fn transpose_pairs(rows: &[*const u8; 8], skip: usize, to: *mut u8, pitch: usize) {
        // SAFETY: by this function's contract.
        unsafe {
            macro_rules! load {
                ($($row:expr),*) => {
                    _mm256_castpd_ps(_mm256_setr_pd($(rows[$row].add(skip).cast::<f64>().read_unaligned()),*))
                };
            }
            let (a, b) = (load!(0, 1, 4, 5), load!(2, 3, 6, 7));
            _mm256_storeu_ps(to.cast(), _mm256_shuffle_ps::<0x88>(a, b));
            _mm256_storeu_ps(to.add(pitch).cast(), _mm256_shuffle_ps::<0xDD>(a, b));
        }
    }

    /// Transposes 16 bytes from each of as many rows as a register has lanes of `T`.
    ///
    /// # Safety
    /// The CPU has AVX2, those bytes at `rows[i] + skip` are readable, and those at
    /// `to + column * pitch` are writable.
    #[inline(always)]
    pub unsafe fn transpose_piece<T>(
        rows: &[*const u8; 8],
        skip: usize,
        to: *mut u8,
        pitch: usize,
    ) {
        // SAFETY: by this function's contract.
        unsafe {
            macro_rules! load {
                ($low:expr, $high:expr) => {
                    _mm256_loadu2_m128(rows[$high].add(skip).cast(), rows[$low].add(skip).cast())
                };
            }
            macro_rules! store_pairs {
                ($column:expr, $a:expr, $b:expr) => {
                    _mm256_storeu_ps(
                        to.add($column * pitch).cast(),
                        _mm256_shuffle_ps::<0x44>($a, $b),
                    );
                    _mm256_storeu_ps(
                        to.add(($column + 1) * pitch).cast(),
                        _mm256_shuffle_ps::<0xEE>($a, $b),
                    );
                };
            }
            if size_of::<T>() == 8 {
                let (a, b) = (load!(0, 2), load!(1, 3));
                store_pairs!(0, a, b);
            } else {
                let (a, b, c, d) = (load!(0, 4), load!(1, 5), load!(2, 6), load!(3, 7));
                store_pairs!(0, _mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
                store_pairs!(2, _mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            }
        }
    }
}

//! Data movement that portable vectors cannot express well: transposing, float16 and prefetching.

use super::{InstructionSet, Vector};

/// Puts row `l`, which is `columns` numbers at `base + rows[l]` bytes, into lane `l` of the vectors
/// `out[0]`, `out[step]`, `out[2 step]`, ...
///
/// # Safety
/// Each row is readable, though perhaps unaligned.
#[inline(always)]
pub unsafe fn transpose<V: Vector>(
    base: *const u8,
    rows: &[isize],
    columns: usize,
    out: &mut [V],
    step: usize,
) {
    assert!(rows.len() == V::LANES && (columns == 0 || (columns - 1) * step < out.len()));
    let size = size_of::<V::Real>();
    #[cfg(target_arch = "x86_64")]
    if V::SET >= InstructionSet::Avx2 && columns * size >= 16 {
        let out = out.as_mut_ptr().cast::<u8>();
        for (group, rows) in rows.chunks_exact(32 / size).enumerate() {
            let mut column = 0;
            while column < columns {
                // The last piece overlaps the one before, so that none reads past a row's end.
                let first = column.min(columns - 16 / size);
                let pitch = step * size_of::<V>();
                // SAFETY: `V` proves AVX2. The piece is inside each row, and the assertion above
                // keeps its columns inside `out`.
                unsafe {
                    let to = out.add(first * pitch + group * 32);
                    x86::transpose_piece(size, base.wrapping_add(first * size), rows, to, pitch);
                }
                column += 16 / size;
            }
        }
        return;
    }
    for column in 0..columns {
        for (lane, &row) in out[column * step].lanes_mut().iter_mut().zip(rows) {
            let from = base.wrapping_offset(row).wrapping_add(column * size);
            // SAFETY: inside the row.
            *lane = unsafe { from.cast::<V::Real>().read_unaligned() };
        }
    }
}

/// [`transpose`] for rows of two or three numbers that follow one another without a gap.
///
/// # Safety
/// `K * V::LANES` numbers at `from` are readable, though perhaps unaligned.
#[inline(always)]
pub unsafe fn deinterleave<V: Vector, const K: usize>(from: *const u8, out: &mut [V]) {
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

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    /// Transposes 16 bytes from each of `32 / size` rows into 32 bytes of `16 / size` columns.
    ///
    /// # Safety
    /// The CPU has AVX2, those bytes at `from + rows[i]` are readable, and those at
    /// `to + column * pitch` are writable.
    #[inline(always)]
    pub unsafe fn transpose_piece(
        size: usize,
        from: *const u8,
        rows: &[isize],
        to: *mut u8,
        pitch: usize,
    ) {
        // SAFETY: by this function's contract.
        unsafe {
            macro_rules! load {
                ($low:expr, $high:expr) => {
                    _mm256_loadu2_m128(
                        from.wrapping_offset(rows[$high]).cast(),
                        from.wrapping_offset(rows[$low]).cast(),
                    )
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
            if size == 8 {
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

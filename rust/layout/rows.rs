//! Buffers of vectors, and views of their rows.

use crate::simd::Vector;
use crate::{Stop, filled};

/// A vector that may lie anywhere.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Unaligned<V: Copy>(V);

/// A row to read. All but its last vector may still be in the caller's array.
#[derive(Clone, Copy)]
pub struct RowView<'a, V: Copy> {
    pub(super) body: &'a [Unaligned<V>],
    last: &'a Unaligned<V>,
}

impl<'a, V: Vector> RowView<'a, V> {
    #[inline(always)]
    pub fn of(row: &'a [V]) -> Self {
        // SAFETY: the same bytes, with a weaker claim on their alignment.
        let row = unsafe { std::slice::from_raw_parts(row.as_ptr().cast(), row.len()) };
        let (last, body) = row.split_last().expect("a block has a class");
        RowView { body, last }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.body.len() + 1
    }

    /// One lane of [`RowView::get`].
    #[inline(always)]
    pub fn number(&self, j: usize, lane: usize) -> V::Real {
        assert!(lane < V::LANES);
        let vector = std::ptr::from_ref(self.body.get(j).unwrap_or(self.last));
        // SAFETY: a vector is its lanes.
        unsafe { vector.cast::<V::Real>().add(lane).read_unaligned() }
    }

    /// Vector `j`, or the last if there are fewer.
    #[inline(always)]
    pub fn get(&self, j: usize) -> V {
        self.body.get(j).unwrap_or(self.last).0
    }
}

/// Rows of equal length.
pub struct Rows<V> {
    vectors: Vec<V>,
    pitch: usize,
    pub(super) len: usize,
}

impl<V: Vector> Rows<V> {
    pub(super) const NONE: Self = Rows { vectors: Vec::new(), pitch: 0, len: 0 };

    pub(super) fn new(rows: usize, longest: usize) -> Result<Self, Stop> {
        // An odd pitch keeps the rows out of one another's cache sets.
        let pitch = longest | 1;
        let vectors = V::with_target_features(
            #[inline(always)]
            || filled(rows * pitch, V::from(0.0)),
        )?;
        Ok(Rows { vectors, pitch, len: longest })
    }

    pub(super) fn is_none(&self) -> bool {
        self.vectors.is_empty()
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &[V] {
        &self.vectors[i * self.pitch..][..self.len]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, i: usize) -> &mut [V] {
        &mut self.vectors[i * self.pitch..][..self.len]
    }

    /// The first `N` rows, for the caller to name.
    #[inline(always)]
    pub fn lend<const N: usize>(&mut self) -> [&mut [V]; N] {
        self.lend_from(0)
    }

    #[inline(always)]
    pub fn lend_from<const N: usize>(&mut self, first: usize) -> [&mut [V]; N] {
        let (mut rest, len) = (&mut self.vectors[first * self.pitch..], self.len);
        std::array::from_fn(|_| {
            let row;
            (row, rest) = std::mem::take(&mut rest).split_at_mut(self.pitch);
            &mut row[..len]
        })
    }

    /// The vectors from entry `j` of the first row on, and the distance between rows.
    #[inline(always)]
    pub(super) fn column_span(&mut self, j: usize) -> (&mut [V], usize) {
        (&mut self.vectors[j..], self.pitch)
    }
}

/// Room for a kernel's work on one block. Rows are as long as the block's.
pub struct Scratch<V> {
    /// Rows that mean nothing from one block or scan to the next.
    pub rows: Rows<V>,
    /// Each member's `exp(z - max)`, which can last from one scan of a whole block to the next.
    pub exps: Rows<V>,
    /// Some rows for each block, which last from scan to scan. See `Tile::keep_rows`.
    pub kept: Rows<V>,
}

impl<V: Vector> Scratch<V> {
    const ROWS: usize = 6;

    pub(super) fn new(members: usize, longest: usize) -> Result<Self, Stop> {
        let rows = |count| Rows::new(count, longest);
        Ok(Scratch { rows: rows(Self::ROWS)?, exps: rows(members)?, kept: Rows::NONE })
    }

    #[inline(always)]
    pub(super) fn resize(&mut self, len: usize) {
        (self.rows.len, self.exps.len, self.kept.len) = (len, len, len);
    }
}

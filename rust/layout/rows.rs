//! A vector buffer with a row for each member.

use crate::simd::Vector;
use crate::{Stop, filled};

/// A vector that may lie anywhere.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Unaligned<V: Copy>(V);

/// A row to read. All but its last vector may still be in the caller's array.
#[derive(Clone, Copy)]
pub struct Line<'a, V: Copy> {
    body: &'a [Unaligned<V>],
    last: &'a Unaligned<V>,
}

impl<'a, V: Vector> Line<'a, V> {
    #[inline(always)]
    pub fn of(row: &'a [V]) -> Self {
        // SAFETY: the same bytes, with a weaker claim on their alignment.
        let row = unsafe { std::slice::from_raw_parts(row.as_ptr().cast(), row.len()) };
        let (last, body) = row.split_last().expect("a block has a class");
        Line { body, last }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.body.len() + 1
    }

    /// One lane of [`Line::get`].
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

/// Which row of [`Rows`] holds a member, or only its last vector if the rest is `in_place`.
#[derive(Clone, Copy)]
pub struct Handle<'a, V: Copy> {
    pub(super) row: usize,
    pub(super) in_place: Option<&'a [Unaligned<V>]>,
}

/// Rows of equal length.
pub struct Rows<V> {
    vectors: Vec<V>,
    pitch: usize,
    pub(super) len: usize,
}

impl<V: Vector> Rows<V> {
    pub(super) fn new(rows: usize, longest: usize) -> Result<Self, Stop> {
        // An odd pitch keeps the rows out of one another's cache sets.
        let pitch = longest | 1;
        let vectors = V::enter(
            #[inline(always)]
            || filled(rows * pitch, V::from(0.0)),
        )?;
        Ok(Rows { vectors, pitch, len: longest })
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &[V] {
        &self.vectors[i * self.pitch..][..self.len]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, i: usize) -> &mut [V] {
        &mut self.vectors[i * self.pitch..][..self.len]
    }

    #[inline(always)]
    pub fn line<'a>(&'a self, handle: Handle<'a, V>) -> Line<'a, V> {
        let line = Line::of(self.row(handle.row));
        Line { body: handle.in_place.unwrap_or(line.body), ..line }
    }

    /// Entry `j` of every row.
    #[inline(always)]
    pub fn column(&self, j: usize) -> impl Iterator<Item = V> {
        Column { rest: &self.vectors[j..], pitch: self.pitch }
    }

    /// The vectors from entry `j` of the first row on, and the distance between rows.
    #[inline(always)]
    pub(super) fn column_span(&mut self, j: usize) -> (&mut [V], usize) {
        (&mut self.vectors[j..], self.pitch)
    }

    #[inline(always)]
    pub fn column_mut(&mut self, j: usize) -> impl Iterator<Item = &mut V> {
        Column { rest: &mut self.vectors[j..], pitch: self.pitch }
    }
}

/// `step_by` and `chunks` divide to find their length, which costs more than a short column.
struct Column<S> {
    rest: S,
    pitch: usize,
}

impl<V: Copy> Iterator for Column<&[V]> {
    type Item = V;

    #[inline(always)]
    fn next(&mut self) -> Option<V> {
        let first = *self.rest.first()?;
        self.rest = &self.rest[self.pitch.min(self.rest.len())..];
        Some(first)
    }
}

impl<'a, V> Iterator for Column<&'a mut [V]> {
    type Item = &'a mut V;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a mut V> {
        let all = std::mem::take(&mut self.rest);
        let (row, rest) = all.split_at_mut(self.pitch.min(all.len()));
        self.rest = rest;
        row.first_mut()
    }
}

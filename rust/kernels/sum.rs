//! Long sums, in short runs.
//!
//! Quantised logits repeat their values, and equal terms all round to the same side. So the error of
//! a plain sum grows with its length, and not with the root of that. In runs, 256 terms cost 32
//! roundings at the worst.

use std::ops::Range;

use crate::simd::Vector;

const RUN: usize = 16;

/// How many roundings a sum in runs of `count` like terms is taken to be off by.
#[inline(always)]
pub fn roundings(count: usize) -> f64 {
    (count as f64).sqrt() + count as f64 / (4 * RUN) as f64
}

/// `0..len` in runs, for a loop that keeps its own sums.
#[inline(always)]
pub fn runs(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len.div_ceil(RUN)).map(move |run| run * RUN..len.min((run + 1) * RUN))
}

#[derive(Clone, Copy)]
pub struct Sum<V> {
    earlier: V,
    /// What the next term is added to.
    pub run: V,
}

impl<V: Vector> Sum<V> {
    #[inline(always)]
    pub fn new() -> Self {
        Sum { earlier: V::from(0.0), run: V::from(0.0) }
    }

    /// Takes `run` as it is after term `index`.
    #[inline(always)]
    pub fn advance(&mut self, index: usize, run: V) {
        self.run = run;
        if (index + 1).is_multiple_of(RUN) {
            *self = Sum { earlier: self.total(), run: V::from(0.0) };
        }
    }

    /// Adds `a * b` as term `index`.
    #[inline(always)]
    pub fn add_product(&mut self, index: usize, a: V, b: V) {
        self.advance(index, a.mul_add(b, self.run));
    }

    #[inline(always)]
    pub fn total(self) -> V {
        self.earlier + self.run
    }
}

/// A [`Sum`] over the members for each class of a block.
pub struct ClassSums<'a, V> {
    earlier: &'a mut [V],
    /// What the next member's terms are added to.
    pub run: &'a mut [V],
    members: usize,
}

impl<'a, V: Vector> ClassSums<'a, V> {
    /// Starts from 0, in two rows of any content.
    #[inline(always)]
    pub fn new(run: &'a mut [V], earlier: &'a mut [V], members: usize) -> Self {
        run.fill(V::from(0.0));
        ClassSums { earlier, run, members }
    }

    /// Follows the terms of member `index`.
    #[inline(always)]
    pub fn advance(&mut self, index: usize) {
        let last = index + 1 == self.members;
        if self.members > RUN && (last || (index + 1).is_multiple_of(RUN)) {
            for (run, earlier) in self.run.iter_mut().zip(&mut *self.earlier) {
                *earlier = if index < RUN { *run } else { *earlier + *run };
                *run = if last { *earlier } else { V::from(0.0) };
            }
        }
    }

    /// The sums, once the last member is in.
    #[inline(always)]
    pub fn totals(self) -> &'a mut [V] {
        self.run
    }
}

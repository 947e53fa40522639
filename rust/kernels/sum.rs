//! Long sums, in short runs.
//!
//! Quantised logits repeat their values, and equal terms all round to the same side. So the error of
//! a plain sum grows with its length, and not with the root of that. In runs, 256 terms cost 32
//! roundings at the worst.

use crate::layout::Block;
use crate::simd::Vector;

const RUN: usize = 16;

/// How many roundings a sum in runs of `count` like terms is taken to be off by.
#[inline(always)]
pub fn roundings(count: usize) -> f64 {
    (count as f64).sqrt() + count as f64 / (4 * RUN) as f64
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

/// [`Sum::advance`] for a sum over members of each class, after member `i` was added to
/// `per_class[1]`. After the last member, that holds the totals.
#[inline(always)]
pub fn advance_classes<V: Vector>(block: &mut Block<V>, i: usize) {
    let last = i + 1 == block.weights.len();
    if block.weights.len() > RUN && (last || (i + 1).is_multiple_of(RUN)) {
        for (run, earlier) in block.per_class[1][..block.len].iter_mut().zip(&mut block.carried) {
            *earlier = if i < RUN { *run } else { *earlier + *run };
            *run = if last { *earlier } else { V::from(0.0) };
        }
    }
}

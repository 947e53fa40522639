//! The two ways in which kernels read a block: member after member, or all members at once.

use std::ops::Deref;

use super::{Block, Prefetcher, RowView};
use crate::simd::Vector;

/// Rows this short are staged several at a time, to spread the cost of the call.
const SHORT_ROW: usize = 16;
const GROUP: usize = 4;
/// How many members ahead a stream fetches. Members that lie a power of two apart share their cache
/// sets, so that fetching for more of them would evict what was fetched before its use.
const LOOKAHEAD: usize = 8;

/// What a kernel wants to see of probabilities. Logits are the same either way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Read {
    Stored,
    Logits,
}

/// One member's part of a block.
pub struct MemberRow<'b, V: Vector> {
    pub index: usize,
    pub weight: V,
    pub row: RowView<'b, V>,
    /// The first member's row, which many kernels measure the others from.
    pub first: RowView<'b, V>,
    /// For the kernel's slowest loop over this row to advance.
    pub prefetcher: Prefetcher,
}

/// An iterator whose items last only until the next. Members that are read once can therefore take
/// turns in one row, which stays in the first-level cache.
pub struct Members<'b, 'a, V: Vector> {
    block: &'b mut Block<'a, V>,
    read: Read,
    next: usize,
}

impl<V: Vector> Members<'_, '_, V> {
    #[inline(always)]
    #[expect(clippy::should_implement_trait, reason = "`Iterator` cannot lend its items")]
    pub fn next(&mut self) -> Option<MemberRow<'_, V>> {
        let (block, index) = (&mut *self.block, self.next);
        let weight = V::splat(*block.weights.get(index)?);
        self.next += 1;
        if index >= block.loaded {
            if block.len <= SHORT_ROW || block.is_in_place() {
                block.load(block.weights.len().min(index + GROUP));
            } else if index < 2 || block.reread || block.interleaved {
                block.load(index + 1);
            } else {
                block.stage(index..index + 1, block.loaded);
            }
        }
        Some(MemberRow {
            index,
            weight,
            row: block.row(index.min(block.loaded), self.read),
            first: block.row(0, self.read),
            prefetcher: block.streaming_prefetcher(index),
        })
    }
}

/// A block whose members can be read in any order.
#[derive(Clone, Copy)]
pub struct Table<'b, 'a, V: Vector> {
    block: &'b Block<'a, V>,
    read: Read,
}

impl<'b, V: Vector> Table<'b, '_, V> {
    #[inline(always)]
    pub fn row(&self, member: usize) -> RowView<'b, V> {
        self.block.row(member, self.read)
    }

    #[inline(always)]
    pub fn stored(&self, member: usize) -> RowView<'b, V> {
        self.block.view(member)
    }

    #[inline(always)]
    pub fn weight(&self, member: usize) -> V {
        V::splat(self.block.weights[member])
    }

    #[inline(always)]
    pub fn prefetcher(&self, member: usize) -> Prefetcher {
        self.block.next_block(member)
    }
}

impl<'a, V: Vector> Deref for Table<'_, 'a, V> {
    type Target = Block<'a, V>;

    #[inline(always)]
    fn deref(&self) -> &Block<'a, V> {
        self.block
    }
}

impl<'a, V: Vector> Block<'a, V> {
    #[inline(always)]
    pub fn members(&mut self, read: Read) -> Members<'_, 'a, V> {
        if read == Read::Logits {
            self.take_logs();
        }
        Members { block: self, read, next: 0 }
    }

    #[inline(always)]
    pub fn table(&mut self, read: Read) -> Table<'_, 'a, V> {
        self.load(self.weights.len());
        if read == Read::Logits {
            self.take_logs();
        }
        Table { block: self, read }
    }

    /// The first member's stored values.
    #[inline(always)]
    pub fn first(&mut self) -> RowView<'_, V> {
        self.load(1);
        self.view(0)
    }

    #[inline(always)]
    fn row(&self, row: usize, read: Read) -> RowView<'_, V> {
        match read {
            Read::Logits if self.job.probs => RowView::of(self.logs.row(row)),
            _ => self.view(row),
        }
    }

    /// What to fetch while member `i` is worked on: a later member, in this block or in the next.
    #[inline(always)]
    fn streaming_prefetcher(&self, i: usize) -> Prefetcher {
        let members = self.weights.len();
        let later = i + members.min(if self.len < GROUP { 3 * LOOKAHEAD } else { LOOKAHEAD });
        match self.job.members.get(later).filter(|_| !self.interleaved) {
            Some(member) => {
                let start = self.selection.places(member).start;
                let skipped = self.classes.start as isize * member.class_stride;
                self.prefetchers[later].moved(start + skipped)
            }
            None => self.next_block(if self.interleaved { i } else { later - members }),
        }
    }

    /// The memory that member `i` will be read from next.
    #[inline(always)]
    fn next_block(&self, i: usize) -> Prefetcher {
        let member = &self.job.members[i];
        let places = self.selection.places(member);
        let next = match self.classes.end < self.job.classes {
            true => self.classes.end as isize * member.class_stride,
            // A tile of short rows is done before memory could answer.
            false if self.len * self.weights.len() < 64 => {
                8 * self.plan.instances as isize * places.step
            }
            false => self.plan.instances as isize * places.step,
        };
        self.prefetchers[i].moved(places.start + next)
    }
}

//! Reductions over the classes of a row, whichever way its lanes run.

use super::RowView;
use crate::simd::{Real, Vector};

/// What the lanes of a block's vectors hold. A value per instance is in its instance's lane, or
/// else in every lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    Instances,
    Classes,
}

impl Lanes {
    /// Finishes a sum over classes.
    #[inline(always)]
    pub fn sum<V: Vector>(self, partial: V) -> V {
        match self {
            Lanes::Instances => partial,
            Lanes::Classes => V::splat(partial.sum_lanes()),
        }
    }

    /// Finishes a maximum over classes.
    #[inline(always)]
    pub fn max<V: Vector>(self, partial: V) -> V {
        match self {
            Lanes::Instances => partial,
            Lanes::Classes => V::splat(partial.max_lanes()),
        }
    }

    /// The classes in a row's first vector, counted from the block's first, and what to add for
    /// each further vector.
    #[inline(always)]
    pub fn numbering<V: Vector>(self) -> (V, V) {
        match self {
            Lanes::Instances => (V::from(0.0), V::from(1.0)),
            Lanes::Classes => (V::iota(), V::from(V::LANES as f64)),
        }
    }

    /// The largest entry of `row`. NaN may be passed over.
    #[inline(always)]
    pub fn largest<V: Vector>(self, row: RowView<V>) -> V {
        let (mut even, mut odd) = (row.get(0), row.get(1));
        for j in 1..row.count().div_ceil(2) {
            (even, odd) = (even.max(row.get(2 * j)), odd.max(row.get(2 * j + 1)));
        }
        self.max(even.max(odd))
    }

    /// The largest of `value(0..len)` and the first class that has it. NaN is passed over.
    #[inline(always)]
    pub fn top<V: Vector>(self, len: usize, mut value: impl FnMut(usize) -> V) -> (V, V) {
        let (mut class, step) = self.numbering::<V>();
        let (mut best, mut found) = (V::from(f64::NEG_INFINITY), class);
        for j in 0..len {
            let value = value(j);
            let better = value.gt(best);
            (best, found) = (V::select(better, value, best), V::select(better, class, found));
            class += step;
        }
        match self {
            Lanes::Instances => (best, found),
            Lanes::Classes => {
                let top = self.max(best);
                (top, -self.max(V::select(best.eq(top), -found, f64::NEG_INFINITY)))
            }
        }
    }

    /// [`Lanes::top`] of a row.
    #[inline(always)]
    pub fn top_of<V: Vector>(self, row: RowView<V>) -> (V, V) {
        self.top(
            row.count(),
            #[inline(always)]
            |j| row.get(j),
        )
    }

    /// Each instance's entry of `row` at `class`, which is counted from the block's first. For a
    /// class outside the block, some other entry.
    #[inline(always)]
    pub fn pick<V: Vector>(self, row: RowView<V>, class: V) -> V {
        // Blending reads every class, but beats moving lanes one by one on short rows.
        const SHORT: usize = 16;

        let mut picked = row.get(0);
        match self {
            Lanes::Classes => {
                let position = class.lanes()[0].index();
                picked = V::splat(row.number(position / V::LANES, position % V::LANES));
            }
            Lanes::Instances if row.count() <= SHORT => {
                let mut k = V::from(0.0);
                for j in 1..row.count() {
                    k = k + 1.0;
                    picked = V::select(class.eq(k), row.get(j), picked);
                }
            }
            Lanes::Instances => picked = gather(row, class),
        }
        picked
    }
}

/// [`Lanes::pick`], lane by lane. If it were inlined, its set-up would be paid by the other cases too.
#[inline(never)]
fn gather<V: Vector>(row: RowView<V>, class: V) -> V {
    vectorised!({
        let mut picked = class;
        for (lane, number) in picked.lanes_mut().iter_mut().enumerate() {
            *number = row.number(number.index(), lane);
        }
        picked
    })
}

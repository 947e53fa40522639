//! A range of classes of every member, as kernels see it.

use std::ops::Range;

use super::stage::{Selection, stage};
use super::{Job, Output, Plan};
use crate::simd::math::ln;
use crate::simd::{Real, Vector, shuffle};
use crate::{Stop, filled};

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

    /// Each instance's entry of `row` at `class`, which is counted from the block's first. For a
    /// class outside the block, some other entry.
    #[inline(always)]
    pub fn pick<V: Vector>(self, row: &[V], class: V) -> V {
        // Blending reads every class, but beats moving lanes one by one on short rows.
        const SHORT: usize = 16;
        let position = |class: V::Real, len: usize| (class.wide() as i32 as usize).min(len - 1);
        let mut picked = row[0];
        match self {
            Lanes::Classes => {
                picked = V::splat(V::reals(row)[position(class.lanes()[0], row.len() * V::LANES)])
            }
            Lanes::Instances if row.len() <= SHORT => {
                let mut k = V::from(0.0);
                for &entry in &row[1..] {
                    k = k + 1.0;
                    picked = V::select(class.eq(k), entry, picked);
                }
            }
            Lanes::Instances => {
                for (lane, number) in picked.lanes_mut().iter_mut().enumerate() {
                    *number = row[position(class.lanes()[lane], row.len())].lanes()[lane];
                }
            }
        }
        picked
    }
}

/// Rows of equal length.
pub struct Rows<V> {
    vectors: Vec<V>,
    pitch: usize,
    len: usize,
}

impl<V: Vector> Rows<V> {
    fn new(rows: usize, longest: usize) -> Result<Self, Stop> {
        // An odd pitch keeps the rows out of one another's cache sets.
        let pitch = longest | 1;
        Ok(Rows { vectors: filled(rows * pitch, V::from(0.0))?, pitch, len: longest })
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> &[V] {
        &self.vectors[i * self.pitch..][..self.len]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, i: usize) -> &mut [V] {
        &mut self.vectors[i * self.pitch..][..self.len]
    }

    /// Entry `j` of every row.
    #[inline(always)]
    pub fn column(&self, j: usize) -> impl Iterator<Item = V> {
        Column { rest: &self.vectors[j..], pitch: self.pitch }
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

/// Where a member's next block lies. A kernel's slowest loop fetches it as it goes, so that reading
/// memory overlaps computing.
#[derive(Clone, Copy, Default)]
pub struct Ahead {
    address: usize,
    pace: isize,
}

impl Ahead {
    #[inline(always)]
    pub(super) fn new(start: *const u8, pace: isize) -> Self {
        Ahead { address: start.addr(), pace }
    }

    /// Fetches one vector's worth.
    #[inline(always)]
    pub fn fetch<V: Vector>(&mut self) {
        for line in (0..size_of::<V>()).step_by(64) {
            shuffle::prefetch(std::ptr::without_provenance(self.address.wrapping_add(line)));
        }
        self.address = self.address.wrapping_add_signed(self.pace);
    }
}

pub struct Block<'a, V: Vector> {
    pub job: &'a Job<'a>,
    pub lanes: Lanes,
    /// Vectors in each row. Lanes past the last class hold a masked class.
    pub len: usize,
    pub classes: Range<usize>,
    /// Whether these are all the classes, in which case `work` lasts from one scan to the next.
    pub whole: bool,
    /// The members' weights.
    pub weights: Vec<V::Real>,
    /// The stored values, a row per member. A kernel that changes them calls [`Block::spoil`].
    pub values: Rows<V>,
    /// Their logarithms, if they are probabilities, once [`Block::take_logs`] has run.
    pub logs: Rows<V>,
    /// For kernels: a row per member.
    pub work: Rows<V>,
    /// For kernels: two rows.
    pub per_class: [Vec<V>; 2],
    pub ahead: Vec<Ahead>,
    pub(super) plan: Plan,
    pub(super) selection: Selection,
    staged: Option<usize>,
    has_logs: bool,
}

/// Borrows the logits of a block, and none of its other fields.
macro_rules! logits {
    ($block:ident) => {{
        $block.take_logs();
        if $block.job.probs { &$block.logs } else { &$block.values }
    }};
}
pub(crate) use logits;

impl<'a, V: Vector> Block<'a, V> {
    /// # Safety
    /// The job describes readable arrays and writable sinks, for as long as the block lives.
    pub(super) unsafe fn new(job: &'a Job<'a>, needs_work: bool) -> Result<Self, Stop> {
        let (plan, members) = (Plan::new::<V>(job), job.members.len());
        let extra_rows = if needs_work { members } else { 0 };
        let row = filled(plan.vectors, V::from(0.0))?;
        Ok(Block {
            job,
            lanes: plan.lanes,
            len: 0,
            classes: 0..0,
            whole: plan.blocks == 1,
            weights: job.members.iter().map(|member| V::Real::narrow(member.weight)).collect(),
            values: Rows::new(members, plan.vectors)?,
            logs: Rows::new(if job.probs { extra_rows } else { 0 }, plan.vectors)?,
            work: Rows::new(extra_rows, plan.vectors)?,
            per_class: [row.clone(), row],
            ahead: filled(members, Ahead::default())?,
            plan,
            selection: Selection::new(job),
            staged: None,
            has_logs: false,
        })
    }

    pub(super) fn has_work(&self) -> bool {
        !self.work.vectors.is_empty()
    }

    #[inline(always)]
    pub(super) fn load(&mut self, index: usize) {
        if self.staged == Some(index) {
            return;
        }
        self.classes = self.plan.classes(self.job, index);
        self.len = match self.lanes {
            Lanes::Instances => self.classes.len(),
            Lanes::Classes => self.classes.len().div_ceil(V::LANES),
        };
        (self.values.len, self.logs.len, self.work.len) = (self.len, self.len, self.len);
        let spare = &mut self.per_class[0];
        // SAFETY: by the contract of `new`.
        unsafe {
            stage(
                self.job,
                &self.plan,
                &self.selection,
                index,
                &mut self.values,
                spare,
                &mut self.ahead,
            )
        };
        (self.staged, self.has_logs) = (Some(index), false);
    }

    /// Says that `values` no longer holds what is stored.
    #[inline(always)]
    pub fn spoil(&mut self) {
        self.staged = None;
    }

    #[inline(always)]
    pub fn take_logs(&mut self) {
        if self.job.probs && !self.has_logs {
            self.has_logs = true;
            self.compute_logs();
        }
    }

    fn compute_logs(&mut self) {
        V::enter(
            #[inline(always)]
            || {
                for i in 0..self.weights.len() {
                    for (log, &p) in self.logs.row_mut(i).iter_mut().zip(self.values.row(i)) {
                        *log = ln(p);
                    }
                }
            },
        )
    }

    /// Each instance's label, counted from the block's first class, or -1 if it is not in the block.
    #[inline(always)]
    pub fn label(&self) -> V {
        let mut labels = V::from(-1.0);
        if self.job.labels.is_some() {
            for (lane, &instance) in labels.lanes_mut().iter_mut().zip(self.selection.numbers()) {
                let label = self.job.label(instance).map(|label| label as usize);
                let inside = label.filter(|label| self.classes.contains(label));
                *lane = V::Real::narrow(
                    inside.map_or(-1, |label| (label - self.classes.start) as i32).into(),
                );
            }
        }
        match self.lanes {
            Lanes::Instances => labels,
            Lanes::Classes => V::splat(labels.lanes()[0]),
        }
    }

    /// Stores `per_class[0]` as this block's part of a per-class output.
    #[inline(always)]
    pub fn emit(&self, output: Output) {
        let Some(sink) = self.job.sinks[output as usize].filter(|_| output.is_per_class()) else {
            return;
        };
        let row = &self.per_class[0][..self.len];
        for (lane, instance) in self.selection.numbers().iter().enumerate() {
            let start = instance * self.job.classes + self.classes.start;
            // SAFETY: by the contract of `new`. One thread has these classes of this instance.
            unsafe {
                match self.lanes {
                    Lanes::Instances => {
                        sink.write(start, row.iter().map(|v| v.lanes()[lane].wide()))
                    }
                    Lanes::Classes => sink
                        .write(start, V::reals(row)[..self.classes.len()].iter().map(|x| x.wide())),
                }
            }
        }
    }
}

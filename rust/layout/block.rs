//! A range of classes of every member, and bringing its rows within reach of the kernels.

use std::ops::Range;

use super::rows::Unaligned;
use super::selection::Selection;
use super::stage::{interleaved, stage, stage_interleaved};
use super::{Job, Lanes, Member, Plan, Prefetcher, RowView, Rows};
use crate::output::{Output, Outputs};
use crate::simd::math::ln;
use crate::simd::{Real, Vector};
use crate::{Stop, filled};

/// Kernels read it through [`Block::members`] or [`Block::table`].
pub struct Block<'a, V: Vector> {
    pub job: &'a Job<'a>,
    pub lanes: Lanes,
    /// Vectors in each row. Lanes past the last class hold a masked class.
    pub len: usize,
    pub classes: Range<usize>,
    /// Whether these are all the classes.
    pub whole: bool,
    /// The members' weights.
    pub weights: Vec<V::Real>,
    /// Copies of the stored values, a row per member.
    copies: Rows<V>,
    /// If the array's own rows are vectors already, each member's row but for its last vector, which
    /// alone is then copied.
    in_place: Option<Vec<&'a [Unaligned<V>]>>,
    /// The values' logarithms, if they are probabilities.
    pub(super) logs: Rows<V>,
    /// A row for staging to convert types in.
    spare: Vec<V>,
    pub(super) prefetchers: Vec<Prefetcher>,
    /// Whether all members are best staged at once.
    pub(super) interleaved: bool,
    /// Whether members will be read more than once, so that each should keep its row of `copies`.
    pub(super) reread: bool,
    pub(super) plan: Plan,
    pub(super) selection: Selection,
    index: Option<usize>,
    /// How many of the first members are in their own rows.
    pub(super) loaded: usize,
    has_logs: bool,
}

impl<'a, V: Vector> Block<'a, V> {
    /// # Safety
    /// The job describes readable arrays and writable sinks, for as long as the block lives.
    pub(super) unsafe fn new(job: &'a Job<'a>) -> Result<Self, Stop> {
        let (plan, members) = (Plan::new::<V>(job), job.members.len());
        let plain = |member: &Member| {
            member.source.holds::<V::Real>() && member.class_stride == size_of::<V::Real>() as isize
        };
        let in_place = plan.lanes == Lanes::Classes && job.members.iter().all(plain);
        let interleaved = !in_place && interleaved::<V>(job);
        let mut weights = filled(members, V::Real::default())?;
        let mut prefetchers = filled(members, Prefetcher::default())?;
        for (i, member) in job.members.iter().enumerate() {
            weights[i] = V::Real::narrow(member.weight);
            prefetchers[i] = Prefetcher::new::<V>(job, &plan, i, interleaved);
        }
        Ok(Block {
            job,
            lanes: plan.lanes,
            len: 0,
            classes: 0..0,
            whole: plan.blocks == 1,
            weights,
            copies: Rows::new(members, plan.vectors)?,
            in_place: in_place.then(|| filled(members, &[][..])).transpose()?,
            logs: Rows::new(if job.probs { members } else { 0 }, plan.vectors)?,
            spare: filled(plan.vectors, V::from(0.0))?,
            prefetchers,
            interleaved,
            reread: true,
            plan,
            selection: Selection::new(job),
            index: None,
            loaded: 0,
            has_logs: false,
        })
    }

    /// Becomes block `index` of the selected instances. Nothing is read until it is asked for.
    #[inline(always)]
    pub(super) fn turn_to(&mut self, index: usize) {
        if self.index == Some(index) {
            return;
        }
        self.classes = self.plan.classes(self.job, index);
        self.len = match self.lanes {
            Lanes::Instances => self.classes.len(),
            Lanes::Classes => self.classes.len().div_ceil(V::LANES),
        };
        (self.copies.len, self.logs.len) = (self.len, self.len);
        self.index = Some(index);
        self.forget();
    }

    /// Which of a row's blocks this is.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index.unwrap_or(0)
    }

    /// Forgets what has been read.
    #[inline(always)]
    pub(super) fn forget(&mut self) {
        (self.loaded, self.has_logs) = (0, false);
    }

    /// Whether rows are read where they lie.
    #[inline(always)]
    pub(super) fn is_in_place(&self) -> bool {
        self.in_place.is_some()
    }

    /// Puts the first `count` members in their own rows.
    #[inline(always)]
    pub(super) fn load(&mut self, count: usize) {
        if self.loaded >= count {
            return;
        }
        if self.interleaved {
            let classes = self.classes.clone();
            // SAFETY: by the contract of `new`.
            unsafe { stage_interleaved(self.job, &self.selection, classes, &mut self.copies) };
            self.loaded = self.weights.len();
            return;
        }
        if self.is_in_place() && self.len > 1 {
            self.point_at(self.loaded..count);
        } else {
            self.stage(self.loaded..count, self.loaded);
        }
        self.loaded = count;
    }

    /// Copies `members` to the rows from `row` on.
    #[inline(always)]
    pub(super) fn stage(&mut self, members: Range<usize>, row: usize) {
        let (classes, spare) = (self.classes.clone(), &mut self.spare);
        // SAFETY: by the contract of `new`.
        unsafe { stage(self.job, &self.selection, members, classes, &mut self.copies, row, spare) };
    }

    /// Notes where the rows of `members` lie, and copies the last vector of each, which may be partial.
    fn point_at(&mut self, members: Range<usize>) {
        let Some(bodies) = &mut self.in_place else { return };
        let (size, count) = (size_of::<V::Real>(), self.classes.len());
        vectorised!(for i in members {
            let member = &self.job.members[i];
            let start = self.selection.places(member).start + (self.classes.start * size) as isize;
            let row = self.copies.row_mut(i);
            row[self.len - 1] = V::from(self.job.masked());
            let tail = &mut V::reals_mut(row)[count - V::LANES..count];
            // SAFETY: by the contract of `new`, the block's classes lie side by side from `start`.
            // The tail is the last of them, and all vectors but the last are full.
            unsafe {
                let first = member.source.base.offset(start);
                let last = first.add((count - V::LANES) * size).cast::<V>().read_unaligned();
                tail.copy_from_slice(last.lanes());
                bodies[i] = std::slice::from_raw_parts(first.cast(), self.len - 1);
            }
        })
    }

    /// The stored values that were last put in this row.
    #[inline(always)]
    pub(super) fn view(&self, row: usize) -> RowView<'_, V> {
        let mut view = RowView::of(self.copies.row(row));
        if let Some(bodies) = &self.in_place {
            view.body = &bodies[row][..view.body.len().min(bodies[row].len())];
        }
        view
    }

    /// Fills `logs`, if the values are probabilities.
    #[inline(always)]
    pub(super) fn take_logs(&mut self) {
        if self.job.probs && !self.has_logs {
            self.compute_logs();
        }
    }

    fn compute_logs(&mut self) {
        vectorised!({
            self.load(self.weights.len());
            let mut logs = std::mem::replace(&mut self.logs, Rows::NONE);
            for i in 0..self.weights.len() {
                let values = self.view(i);
                for (j, log) in logs.row_mut(i).iter_mut().enumerate() {
                    *log = ln(values.get(j));
                }
            }
            (self.logs, self.has_logs) = (logs, true);
        })
    }

    #[inline(always)]
    pub fn inverse_temperature(&self) -> V {
        V::from(self.job.inverse_temperature)
    }

    /// Each instance's label, counted from the block's first class, or -1 if it is not in the block.
    #[inline(always)]
    pub fn label(&self) -> V {
        let mut labels = V::from(-1.0);
        let Some(all) = self.job.labels else { return labels };
        let local = |label: i64| {
            let local = label.wrapping_sub(self.classes.start as i64);
            V::Real::narrow(
                if (local as u64) < self.classes.len() as u64 { local as i32 } else { -1 }.into(),
            )
        };
        if self.lanes == Lanes::Classes {
            return V::splat(local(all.values[self.selection.number(0)]));
        }
        if let Some(first) = self.selection.full_run(V::LANES) {
            for (lane, &label) in
                labels.lanes_mut().iter_mut().zip(&all.values[first..][..V::LANES])
            {
                *lane = local(label);
            }
        } else {
            for (lane, instance) in labels.lanes_mut().iter_mut().zip(self.selection.numbers()) {
                *lane = local(all.values[instance]);
            }
        }
        labels
    }

    /// Stores `row` as this block's part of an output that has a value for each class.
    #[inline(always)]
    pub fn emit(&self, output: Output, row: &[V]) {
        assert!(Outputs::PER_CLASS.has(output) && row.len() == self.len);
        let Some(sink) = self.job.sinks[output as usize] else { return };
        for (lane, instance) in self.selection.numbers().enumerate() {
            let start = instance * self.job.classes + self.classes.start;
            // SAFETY: by the contract of `new`. One thread has these classes of this instance, since
            // only the first pass has such outputs.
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

    /// Stores `row` as this block's part of a member's gradient, if that is wanted. `spare` is as long.
    #[inline(always)]
    pub fn emit_gradient(&self, member: usize, row: &[V], spare: &mut [V]) {
        let Some(gradient) = self.job.backward.and_then(|all| all.gradients[member]) else {
            return;
        };
        // The first class of a binary row is not stored.
        let (width, skipped) = (self.job.width(), usize::from(self.job.binary));
        let (count, instances) = (self.classes.len() - skipped, self.selection.len());
        let place = |instance: usize| instance * width + self.classes.start;
        let numbers = V::reals_mut(spare);
        if self.lanes == Lanes::Instances {
            for (lane, numbers) in numbers.chunks_exact_mut(count).take(instances).enumerate() {
                for (number, vector) in numbers.iter_mut().zip(&row[skipped..]) {
                    *number = vector.lanes()[lane];
                }
            }
        }
        let numbers = if self.lanes == Lanes::Instances { numbers } else { V::reals(row) };
        // SAFETY: by the contract of `new`. One thread has these classes of these instances.
        unsafe {
            if let Some(first) = self.selection.full_run(V::LANES).filter(|_| self.whole) {
                return gradient.write::<V>(place(first), &numbers[..V::LANES * count]);
            }
            for (instance, numbers) in self.selection.numbers().zip(numbers.chunks_exact(count)) {
                gradient.write::<V>(place(instance), numbers);
            }
        }
    }
}

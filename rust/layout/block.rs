//! A range of classes of every member, as kernels see it.

use std::ops::Range;

use super::selection::Selection;
use super::stage::{interleaved, stage, stage_interleaved};
use super::{Ahead, Handle, Job, Lanes, Member, Output, Plan, Rows};
use crate::simd::math::ln;
use crate::simd::{Real, Vector};
use crate::{Stop, filled};

/// Rows this short are staged several at a time, to spread the cost of the call.
const SHORT_ROW: usize = 16;
const GROUP: usize = 4;
/// How many members ahead a stream fetches. Members that lie a power of two apart share their cache
/// sets, so that fetching for more of them would evict what was fetched before its use.
const LOOKAHEAD: usize = 8;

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
    /// The stored values, a row per member.
    pub values: Rows<V>,
    /// Their logarithms, if they are probabilities, once [`Block::take_logs`] has run.
    pub logs: Rows<V>,
    /// For kernels: a row per member.
    pub work: Rows<V>,
    /// For kernels: two rows.
    pub per_class: [Vec<V>; 2],
    /// For kernels: a row that staging leaves alone.
    pub carried: Vec<V>,
    ahead: Vec<Ahead>,
    /// Whether the array's own rows are vectors already.
    in_place: bool,
    /// Whether all members are best staged at once.
    interleaved: bool,
    pub(super) plan: Plan,
    pub(super) selection: Selection,
    index: Option<usize>,
    /// How many of the first members are in their rows of `values`.
    staged: usize,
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
    pub(super) unsafe fn new(job: &'a Job<'a>) -> Result<Self, Stop> {
        let (plan, members) = (Plan::new::<V>(job), job.members.len());
        let interleaved = interleaved::<V>(job);
        let row = filled(plan.vectors, V::from(0.0))?;
        let mut weights = filled(members, V::Real::default())?;
        let mut ahead = filled(members, Ahead::default())?;
        for (i, member) in job.members.iter().enumerate() {
            (weights[i], ahead[i]) =
                (V::Real::narrow(member.weight), Ahead::new::<V>(job, &plan, i, interleaved));
        }
        let plain = |member: &Member| {
            member.source.holds::<V::Real>() && member.class_stride == size_of::<V::Real>() as isize
        };
        Ok(Block {
            in_place: plan.lanes == Lanes::Classes && job.members.iter().all(plain),
            interleaved,
            job,
            lanes: plan.lanes,
            len: 0,
            classes: 0..0,
            whole: plan.blocks == 1,
            weights,
            values: Rows::new(members, plan.vectors)?,
            logs: Rows::new(if job.probs { members } else { 0 }, plan.vectors)?,
            work: Rows::new(members, plan.vectors)?,
            per_class: [row.clone(), row.clone()],
            carried: row,
            ahead,
            plan,
            selection: Selection::new(job),
            index: None,
            staged: 0,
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
        (self.values.len, self.logs.len, self.work.len) = (self.len, self.len, self.len);
        self.index = Some(index);
        self.forget();
    }

    /// Puts the first `count` members in their rows of `values`.
    #[inline(always)]
    pub fn load(&mut self, count: usize) {
        if self.staged >= count {
            return;
        }
        if self.interleaved {
            // SAFETY: by the contract of `new`.
            unsafe {
                stage_interleaved(self.job, &self.selection, self.classes.clone(), &mut self.values)
            };
            self.staged = self.weights.len();
        } else {
            self.stage(self.staged..count, self.staged);
            self.staged = count;
        }
    }

    /// Says that the first `count` members are about to be read, so that any copies are made once.
    #[inline(always)]
    pub fn prepare(&mut self, count: usize) {
        if !self.in_place {
            self.load(count);
        }
    }

    /// Reads member `i`, with the use of a `row` of `values` that no earlier member was loaded in.
    /// Where the array's own numbers will do, they are not copied.
    #[inline(always)]
    pub fn read(&mut self, i: usize, row: usize) -> Handle<'a, V> {
        if i < self.staged {
            return Handle { row: i, in_place: None };
        }
        assert!(row >= self.staged);
        let (member, size, count) =
            (&self.job.members[i], size_of::<V::Real>(), self.classes.len());
        if !self.in_place || count < V::LANES {
            self.stage(i..i + 1, row);
            return Handle { row, in_place: None };
        }
        let start = self.selection.places(member).start + (self.classes.start * size) as isize;
        let vectors = self.values.row_mut(row);
        vectors[self.len - 1] = V::from(self.job.masked());
        let tail = &mut V::reals_mut(vectors)[count - V::LANES..count];
        // SAFETY: by the contract of `new`, the block's classes lie side by side from `start`. The
        // tail is the last of them, and all vectors but the last are full.
        let body = unsafe {
            member.source.read::<V>(
                start + ((count - V::LANES) * size) as isize,
                size as isize,
                tail,
            );
            std::slice::from_raw_parts(member.source.base.offset(start).cast(), self.len - 1)
        };
        Handle { row, in_place: Some(body) }
    }

    /// Reads member `i` of a stream through the members, and says what to fetch meanwhile. Unless
    /// told to `keep` it, the next call may reuse its row, which then stays in the first-level cache.
    #[inline(always)]
    pub fn glance(&mut self, i: usize, keep: bool) -> (Handle<'a, V>, Ahead) {
        let members = self.weights.len();
        if i >= self.staged && (keep || self.interleaved || self.len <= SHORT_ROW) {
            self.load(members.min(i + if self.len <= SHORT_ROW { GROUP } else { 1 }));
        }
        let later = i + members.min(if self.len < GROUP { 3 * LOOKAHEAD } else { LOOKAHEAD });
        let ahead = match self.job.members.get(later).filter(|_| !self.interleaved) {
            Some(member) => {
                let start = self.selection.places(member).start;
                self.ahead[later].moved(start + self.classes.start as isize * member.class_stride)
            }
            None => self.ahead(if self.interleaved { i } else { later - members }),
        };
        (self.read(i, self.staged), ahead)
    }

    #[inline(always)]
    fn stage(&mut self, members: Range<usize>, slot: usize) {
        let (classes, spare) = (self.classes.clone(), &mut self.per_class[0]);
        // SAFETY: by the contract of `new`.
        unsafe {
            stage(self.job, &self.selection, members, classes, &mut self.values, slot, spare)
        };
    }

    /// Forgets what has been read.
    #[inline(always)]
    pub(super) fn forget(&mut self) {
        (self.staged, self.has_logs) = (0, false);
    }

    /// The memory that member `i` will be read from next.
    #[inline(always)]
    pub fn ahead(&self, i: usize) -> Ahead {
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
        self.ahead[i].moved(places.start + next)
    }

    #[inline(always)]
    pub fn take_logs(&mut self) {
        if self.job.probs && !self.has_logs {
            self.load(self.weights.len());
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
        let Some(all) = self.job.labels else { return labels };
        let local = |label: i64| {
            let local = label.wrapping_sub(self.classes.start as i64);
            V::Real::narrow(
                if (local as u64) < self.classes.len() as u64 { local as i32 } else { -1 }.into(),
            )
        };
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
        for (lane, instance) in self.selection.numbers().enumerate() {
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

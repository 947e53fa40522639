//! Rows whose classes lie far apart, as in a segmentation map or Fortran order.
//!
//! One such row takes a cache line per class, and the rest of each line belongs to the next instances.
//! So many instances are copied at a time, in long runs, and the job is done on the copy.

use std::ops::Range;

use super::stage::interleaved;
use super::{Axes, Job, Lanes, Member, Plan, Source};
use crate::simd::{Vector, shuffle};
use crate::{Stop, filled};

/// A panel aims to stay in cache, but may grow for runs that memory serves well.
const BEST_BYTES: usize = 1 << 20;
const MOST_BYTES: usize = 16 << 20;
const INSTANCES: Range<usize> = 64..1024;
/// How many cache lines are fetched ahead.
const LINES_AHEAD: usize = 64;

/// The shape of a job's panels.
#[derive(Clone, Copy)]
pub struct Paneling {
    pub instances: usize,
    lanes: Lanes,
    /// Members that are read as one, because each instance has them side by side.
    together: usize,
}

impl Paneling {
    /// If panels would help.
    pub fn of<V: Vector>(job: &Job, plan: &Plan) -> Option<Self> {
        let (members, size) = (job.members.len(), size_of::<V::Real>());
        let (step, bytes) = (job.axes[0].step(), members * job.classes * size);
        let wanted = (BEST_BYTES / bytes).clamp(INSTANCES.start, INSTANCES.end);
        let instances =
            wanted.min(MOST_BYTES / bytes).min(job.instances().next_multiple_of(plan.instances));
        let instances = instances - instances % plan.instances;
        let fortran = step == (members * size) as isize && interleaved::<V>(job);
        // Tiles of instances read such rows well, while the CPU can follow them all.
        let (apart, rows) = if plan.lanes == Lanes::Instances { (1024, 256) } else { (64, 0) };
        let scattered = |member: &Member| member.class_stride.abs() >= (2 * step.abs()).max(apart);
        let helps = job.axes.len() == 1
            && instances >= 2
            && (fortran || members * job.classes > rows)
            && job.members.iter().all(scattered);
        helps.then_some(Paneling {
            instances,
            lanes: plan.lanes,
            together: if fortran { members } else { 1 },
        })
    }
}

/// With lanes of instances, `values` has a run for each class of each member. With lanes of classes it
/// has a row for each member of each instance, transposed from the runs in `scratch`.
pub struct Panel<V> {
    shape: Paneling,
    values: Vec<V>,
    scratch: Vec<V>,
    /// Vectors in a run and in a row. Odd numbers keep them out of one another's cache sets.
    run: usize,
    row: usize,
}

impl<V: Vector> Panel<V> {
    pub fn new(job: &Job, shape: Paneling) -> Result<Self, Stop> {
        let run = (shape.instances * shape.together).div_ceil(V::LANES) | 1;
        let (row, members) = (job.classes.div_ceil(V::LANES) | 1, job.members.len());
        let (values, scratch) = match shape.lanes {
            Lanes::Instances => (members / shape.together * job.classes * run, 0),
            Lanes::Classes => (shape.instances * members * row, V::LANES * run),
        };
        let zero = V::from(0.0);
        Ok(Panel {
            shape,
            values: filled(values, zero)?,
            scratch: filled(scratch, zero)?,
            run,
            row,
        })
    }

    /// `job` with every panel's instances at the same place, which is here.
    pub fn job<'a>(&mut self, job: &Job<'a>) -> Result<Job<'a>, Stop> {
        let (Paneling { instances, lanes, together }, count) = (self.shape, job.members.len());
        let (size, run, row) =
            (size_of::<V::Real>(), self.run * size_of::<V>(), self.row * size_of::<V>());
        let (apart, step, class_stride) = match lanes {
            Lanes::Instances if together > 1 => (size, together * size, run),
            Lanes::Instances => (job.classes * run, size, run),
            Lanes::Classes => (row, count * row, size),
        };
        let base = self.values.as_mut_ptr().cast_const().cast::<u8>();
        let mut members = filled(count, job.members[0])?;
        for (i, (copy, member)) in members.iter_mut().zip(&job.members).enumerate() {
            let source = Source::of::<V::Real>(base.wrapping_add(i * apart));
            *copy = Member { source, class_stride: class_stride as isize, ..*member };
        }
        let axes =
            Axes::new([(job.instances().div_ceil(instances), 0), (instances, step as isize)]);
        Ok(Job { members, axes: vec![axes], ..*job })
    }

    /// Copies `instances`, which are one of the job's panels or the start of one.
    ///
    /// # Safety
    /// The job describes readable arrays, and these instances are among its own.
    pub unsafe fn fill(&mut self, job: &Job, instances: Range<usize>) {
        let (Paneling { lanes, together, .. }, axes) = (self.shape, &job.axes[0]);
        let step = axes.step() / together as isize;
        // Each evenly spaced stretch: its offset, and its place in a run.
        let (mut stretches, mut next) = (Vec::new(), instances.start);
        while next < instances.end {
            let (offset, len) = axes.run(next);
            let (start, len) = (next - instances.start, len.min(instances.end - next));
            stretches.push((offset, start * together..(start + len) * together));
            next += len;
        }
        let columns = instances.len() * together;
        let lead = LINES_AHEAD.div_ceil((columns * step.unsigned_abs()).div_ceil(64) + 1) as isize;
        V::with_target_features(
            #[inline(always)]
            || {
                for (i, member) in job.members.iter().step_by(together).enumerate() {
                    let (source, stride) = (&member.source, member.class_stride);
                    for class in 0..job.classes {
                        let run = match lanes {
                            Lanes::Instances => {
                                &mut self.values[(i * job.classes + class) * self.run..]
                            }
                            Lanes::Classes => &mut self.scratch[class % V::LANES * self.run..],
                        };
                        for (offset, place) in &stretches {
                            let start = offset + class as isize * stride;
                            let later = source.base.wrapping_offset(start + lead * stride);
                            shuffle::prefetch_run(later, step, place.len());
                            // SAFETY: this is a class of the member, or of all, at some of the instances.
                            unsafe {
                                source.read::<V>(start, step, &mut V::reals_mut(run)[place.clone()])
                            };
                        }
                        if lanes == Lanes::Classes
                            && (class + 1 == job.classes || (class + 1) % V::LANES == 0)
                        {
                            let pitch = job.members.len() / together * self.row;
                            let run = (self.run * size_of::<V>()) as isize;
                            // SAFETY: `scratch` has a run of that many columns for each lane.
                            unsafe {
                                shuffle::transpose(
                                    self.scratch.as_ptr().cast(),
                                    |lane| lane as isize * run,
                                    &mut self.values[i * self.row + class / V::LANES..],
                                    (columns, pitch),
                                )
                            };
                        }
                    }
                }
            },
        )
    }
}

//! Long rows whose classes lie far apart, as in a segmentation map or Fortran order.
//!
//! Reading one such row takes a cache line per class, and the rest of each line belongs to the next
//! instances. So those are copied together, into rows that later tiles find ready.

use std::ops::Range;

use super::{Job, Lanes, Plan};
use crate::simd::{Vector, shuffle};
use crate::{Stop, filled};

/// One cache line of `f32`.
const INSTANCES: usize = 16;
const MOST_BYTES: usize = 12 << 20;

pub struct Stash<V> {
    /// By instance, then member.
    rows: Vec<V>,
    /// Vectors in a row.
    pitch: usize,
    capacity: usize,
    held: Range<usize>,
}

impl<V: Vector> Stash<V> {
    /// A stash for `job`, if it would help.
    pub fn new(job: &Job, plan: &Plan) -> Result<Option<Self>, Stop> {
        let (axes, pitch) = (&job.axes[0], job.classes.div_ceil(V::LANES) | 1);
        let capacity = INSTANCES
            .min(MOST_BYTES / size_of::<V>() / pitch / job.members.len())
            .min(job.instances());
        let scattered = job
            .members
            .iter()
            .all(|member| member.class_stride.abs() >= (2 * axes.step().abs()).max(64));
        if plan.lanes == Lanes::Instances || job.axes.len() > 1 || capacity < 2 || !scattered {
            return Ok(None);
        }
        let padding = V::from(if job.probs { 0.0 } else { f64::NEG_INFINITY });
        let rows = filled(capacity * job.members.len() * pitch, padding)?;
        Ok(Some(Stash { rows, pitch, capacity, held: 0..0 }))
    }

    /// The row of member `i` at `instance`, if it is here.
    #[inline(always)]
    pub fn row(&self, job: &Job, instance: usize, i: usize) -> Option<&[V]> {
        let index = instance.checked_sub(self.held.start).filter(|_| instance < self.held.end)?;
        Some(&self.rows[(index * job.members.len() + i) * self.pitch..][..self.pitch])
    }

    /// Makes sure that the first of `instances` is here, with as many of the others as fit.
    ///
    /// # Safety
    /// The job describes readable arrays, and these instances are among its own.
    pub unsafe fn fill(&mut self, job: &Job, instances: Range<usize>) {
        if self.held.contains(&instances.start) {
            return;
        }
        let ((start, run), step) = (job.axes[0].run(instances.start), job.axes[0].step());
        let (count, members) = (self.capacity.min(run).min(instances.len()), job.members.len());
        self.held = instances.start..instances.start + count;
        V::enter(
            #[inline(always)]
            || {
                let mut columns = [V::from(0.0); INSTANCES];
                for (j, first) in (0..job.classes).step_by(V::LANES).enumerate() {
                    let classes = V::LANES.min(job.classes - first);
                    for (i, member) in job.members.iter().enumerate() {
                        let (source, stride) = (&member.source, member.class_stride);
                        let start = start + first as isize * stride;
                        let slots = self.rows[i * self.pitch + j..]
                            .chunks_mut(members * self.pitch)
                            .take(count);
                        for class in V::LANES..2 * V::LANES {
                            shuffle::prefetch(
                                source
                                    .base
                                    .wrapping_offset(start + class as isize * stride)
                                    .wrapping_add(63),
                            );
                        }
                        if classes == V::LANES
                            && source.holds::<V::Real>()
                            && step == size_of::<V::Real>() as isize
                        {
                            // SAFETY: each of these classes has `count` instances side by side.
                            unsafe {
                                shuffle::transpose(
                                    source.base.wrapping_offset(start),
                                    |lane| lane as isize * stride,
                                    &mut columns[..count],
                                )
                            };
                            for (slot, &column) in slots.zip(&columns) {
                                slot[0] = column;
                            }
                            continue;
                        }
                        for (n, slot) in slots.enumerate() {
                            // SAFETY: these are classes of one of the instances.
                            unsafe {
                                source.read::<V>(
                                    start + n as isize * step,
                                    stride,
                                    &mut slot[0].lanes_mut()[..classes],
                                )
                            };
                        }
                    }
                }
            },
        )
    }
}

//! Fetching values from memory while earlier ones are worked on.

use super::{Job, Lanes, Plan};
use crate::simd::{Vector, shuffle};

/// Where a row lies that will be read soon. A kernel's slowest loop fetches it as it goes, so that
/// reading memory overlaps computing.
#[derive(Clone, Copy, Default)]
pub struct Prefetcher {
    address: usize,
    pace: isize,
}

impl Prefetcher {
    /// For member `i`, if the next block began at offset 0.
    pub(super) fn new<V: Vector>(job: &Job, plan: &Plan, i: usize, interleaved: bool) -> Self {
        let (member, lanes) = (&job.members[i], V::LANES as isize);
        let (stride, step) = (member.class_stride, job.axes[member.axes].step());
        // Rows seldom start a cache line. The line that one starts in came with the row before.
        let mut ahead = Prefetcher {
            address: member.source.base.addr().wrapping_add(63),
            pace: lanes * stride,
        };
        if interleaved && (plan.lanes == Lanes::Classes || step == job.classes as isize * stride) {
            // The next block is one run, and the members take turns.
            ahead = ahead.moved((i * size_of::<V>()) as isize);
        } else if plan.lanes == Lanes::Instances {
            if job.binary {
                ahead.pace = 0;
            } else if step.abs() < stride.abs() {
                ahead.pace = stride;
            } else if step == (job.members.len() * job.classes) as isize * stride {
                // Members lie inside instances, so the next tile is one run, and each fetches its share.
                ahead = ahead.moved((i * job.classes) as isize * stride * (lanes - 1));
            }
        }
        ahead
    }

    /// Fetches nothing but `row`, for a loop that has nothing to fetch.
    #[inline(always)]
    pub fn idle<V>(row: &[V]) -> Self {
        Prefetcher { address: row.as_ptr().addr(), pace: 0 }
    }

    #[inline(always)]
    pub(super) fn moved(self, offset: isize) -> Self {
        Prefetcher { address: self.address.wrapping_add_signed(offset), ..self }
    }

    /// Two that share the work, for two loops over `len` vectors each. Memory is then kept busy in both.
    #[inline(always)]
    pub fn halves<V>(self, len: usize) -> [Self; 2] {
        // Only a run without gaps can be fetched in smaller steps.
        let pace = if self.pace == size_of::<V>() as isize { self.pace / 2 } else { 0 };
        let second =
            if pace == 0 { self } else { Prefetcher { pace, ..self.moved(pace * len as isize) } };
        [Prefetcher { pace, ..self }, second]
    }

    /// Fetches one vector's worth.
    #[inline(always)]
    pub fn fetch<V: Vector>(&mut self) {
        for line in (0..size_of::<V>()).step_by(64) {
            shuffle::prefetch(std::ptr::without_provenance(self.address.wrapping_add(line)));
        }
        *self = self.moved(self.pace);
    }
}

//! Copying a block of each member from wherever it lies into aligned vectors.

use std::ops::Range;

use super::{Ahead, Job, Lanes, Member, Rows};
use crate::simd::{MAX_LANES, Vector, shuffle};

/// Up to this many classes, lanes hold instances: transposing costs less than summing across lanes.
const FEW_CLASSES: usize = 128;
/// A block of all members should stay in the second-level cache, with room for two more like it.
const BLOCK_BYTES: usize = 160 << 10;
/// Longer sums would lose digits in `f32`.
const BLOCK_VECTORS: usize = 128;

/// How the classes of a job are cut up.
#[derive(Clone, Copy)]
pub struct Plan {
    pub lanes: Lanes,
    /// Instances in a tile.
    pub instances: usize,
    pub blocks: usize,
    /// Vectors in a block, of which the last may have fewer.
    pub vectors: usize,
    /// Classes in a vector.
    pub width: usize,
}

impl Plan {
    pub fn new<V: Vector>(job: &Job) -> Self {
        let (lanes, instances, width) = match job.classes <= FEW_CLASSES {
            true => (Lanes::Instances, V::LANES, 1),
            false => (Lanes::Classes, 1, V::LANES),
        };
        let total = job.classes.div_ceil(width).max(1);
        let most = (BLOCK_BYTES / size_of::<V>() / job.members.len()).clamp(4, BLOCK_VECTORS);
        let vectors = total.div_ceil(total.div_ceil(most));
        Plan { lanes, instances, blocks: total.div_ceil(vectors), vectors, width }
    }

    #[inline(always)]
    pub fn classes(&self, job: &Job, block: usize) -> Range<usize> {
        let size = self.vectors * self.width;
        block * size..job.classes.min((block + 1) * size)
    }
}

/// Where the instances of a tile lie, for the members that share one [`Axes`](super::Axes).
#[derive(Clone, Copy, Default)]
pub struct Places {
    /// By lane. Spare lanes repeat the last instance.
    offsets: [isize; MAX_LANES],
    /// The distance between neighbouring instances.
    step: isize,
    /// Whether all lanes are in use, and that far apart.
    even: bool,
}

/// The instances of a tile.
#[derive(Clone)]
pub struct Selection {
    numbers: [usize; MAX_LANES],
    count: usize,
    /// Whether the numbers follow one another.
    pub consecutive: bool,
    places: Vec<Places>,
}

impl Selection {
    pub fn new(job: &Job) -> Self {
        let places = vec![Places::default(); job.axes.len()];
        Selection { numbers: [0; MAX_LANES], count: 0, consecutive: true, places }
    }

    #[inline(always)]
    pub fn numbers(&self) -> &[usize] {
        &self.numbers[..self.count]
    }

    /// Selects `numbers`, which ascend and are at most `lanes` instances of the job.
    #[inline(always)]
    pub fn set(&mut self, job: &Job, numbers: impl ExactSizeIterator<Item = usize>, lanes: usize) {
        self.count = numbers.len();
        for (slot, number) in self.numbers.iter_mut().zip(numbers) {
            *slot = number;
        }
        let (first, last) = (self.numbers[0], self.numbers[self.count - 1]);
        self.consecutive = last - first + 1 == self.count;
        for (places, axes) in self.places.iter_mut().zip(&job.axes) {
            let (start, run) = axes.run(first);
            places.step = axes.step();
            places.even = self.consecutive && self.count == lanes && run >= lanes;
            let offsets = places.offsets[..lanes].iter_mut().enumerate();
            if places.even {
                offsets.for_each(|(lane, offset)| *offset = start + lane as isize * places.step);
            } else {
                offsets.for_each(|(lane, offset)| {
                    *offset = axes.run(self.numbers[lane.min(self.count - 1)]).0
                });
            }
        }
    }
}

/// Fills `rows` with block `index` of the selected instances, and `ahead` with what comes next.
///
/// # Safety
/// The job describes readable arrays.
pub unsafe fn stage<V: Vector>(
    job: &Job,
    plan: &Plan,
    selection: &Selection,
    index: usize,
    rows: &mut Rows<V>,
    spare: &mut [V],
    ahead: &mut [Ahead],
) {
    V::enter(
        #[inline(always)]
        || {
            let classes = plan.classes(job, index);
            for (i, (member, ahead)) in job.members.iter().zip(ahead).enumerate() {
                let (places, row) = (&selection.places[member.axes], rows.row_mut(i));
                // SAFETY: the classes and the selected instances are the job's.
                unsafe {
                    if job.binary {
                        across(member, places, 0..1, &mut row[1..], spare);
                        row[0] = if job.probs { V::from(1.0) - row[1] } else { V::from(0.0) };
                    } else if plan.lanes == Lanes::Instances {
                        across(member, places, classes.clone(), row, spare);
                    } else {
                        row[row.len() - 1] =
                            V::from(if job.probs { 0.0 } else { f64::NEG_INFINITY });
                        let start =
                            places.offsets[0] + classes.start as isize * member.class_stride;
                        member.source.read::<V>(
                            start,
                            member.class_stride,
                            &mut V::reals_mut(row)[..classes.len()],
                        );
                    }
                }
                *ahead = next::<V>(job, plan, i, places, classes.end);
            }
        },
    )
}

/// One vector per class, one lane per instance.
///
/// # Safety
/// The member's array holds these classes at each of the places.
#[inline(always)]
unsafe fn across<V: Vector>(
    member: &Member,
    places: &Places,
    classes: Range<usize>,
    row: &mut [V],
    spare: &mut [V],
) {
    let (source, stride, count) = (&member.source, member.class_stride, classes.len());
    let (size, shift) = (source.kind.size() as isize, classes.start as isize * stride);
    let (offsets, start) = (&places.offsets[..V::LANES], places.offsets[0] + shift);
    let row_bytes = (count * size_of::<V::Real>()) as isize;
    let packed = places.even && places.step == count as isize * stride;
    // SAFETY: every read is of these classes at these places, or of `spare` just after filling it.
    unsafe {
        if places.even && (count == 1 || places.step.abs() < stride.abs()) {
            for (k, vector) in row[..count].iter_mut().enumerate() {
                source.read::<V>(start + k as isize * stride, places.step, vector.lanes_mut());
            }
            return;
        }
        let mut spare_offsets = [0; MAX_LANES];
        let (base, offsets, packed) = if source.holds::<V::Real>() && stride == size {
            (source.base.wrapping_offset(shift), offsets, packed)
        } else {
            let numbers = V::reals_mut(&mut spare[..count]);
            if packed {
                source.read::<V>(start, stride, numbers);
            }
            for lane in 0..V::LANES {
                spare_offsets[lane] = lane as isize * row_bytes;
                if !packed {
                    source.read::<V>(
                        offsets[lane] + shift,
                        stride,
                        &mut numbers[lane * count..][..count],
                    );
                }
            }
            (spare.as_ptr().cast(), &spare_offsets[..V::LANES], true)
        };
        match count {
            2 if packed => shuffle::deinterleave::<V, 2>(base.wrapping_offset(offsets[0]), row),
            3 if packed => shuffle::deinterleave::<V, 3>(base.wrapping_offset(offsets[0]), row),
            _ => shuffle::transpose(base, offsets, count, row, 1),
        }
    }
}

/// The memory that member `i` will be staged from next, once the classes before `end` are done.
#[inline(always)]
fn next<V: Vector>(job: &Job, plan: &Plan, i: usize, places: &Places, end: usize) -> Ahead {
    let (member, lanes) = (&job.members[i], V::LANES as isize);
    let (stride, step) = (member.class_stride, places.step);
    let mut offset = places.offsets[0]
        + if end < job.classes { end as isize * stride } else { plan.instances as isize * step };
    let mut pace = lanes * stride;
    if plan.lanes == Lanes::Instances {
        if job.binary {
            pace = 0;
        } else if step.abs() < stride.abs() {
            pace = stride;
        } else if step == (job.members.len() * job.classes) as isize * stride {
            // Members lie inside instances, so the next tile is one run, and each fetches its share.
            offset += (i * job.classes) as isize * stride * (lanes - 1);
        }
    }
    Ahead::new(member.source.base.wrapping_offset(offset), pace)
}

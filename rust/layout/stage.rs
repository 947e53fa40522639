//! Copying a block of each member from wherever it lies into aligned vectors.

use std::ops::Range;

use super::selection::{Places, Selection};
use super::{Job, Lanes, Member, Rows, Source};
use crate::simd::{Vector, shuffle};

/// Up to this many classes, lanes hold instances: transposing costs less than summing across lanes.
pub const FEW_CLASSES: usize = 256;
/// A block of all members should stay in the second-level cache, with room for two more like it.
const BLOCK_BYTES: usize = 160 << 10;
/// The most that a block of whole short rows may take.
const WHOLE_BYTES: usize = 4 << 20;
/// Longer sums would lose digits in `f32`.
const BLOCK_VECTORS: usize = 256;
/// A member's row and two more should stay in the first-level cache.
const ROW_BYTES: usize = 10 << 10;
pub const BLOCK_CLASSES: usize = ROW_BYTES / size_of::<f32>();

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
        // Rows that are transposed are best read whole, and merging very short blocks costs more than
        // missing the cache. Both give way when members are so many that memory matters.
        let members = job.members.len();
        let least = match lanes {
            Lanes::Instances if members * total * size_of::<V>() <= WHOLE_BYTES => total,
            _ if members <= 1024 => 32,
            _ => 4,
        };
        let most =
            ((BLOCK_BYTES / members).min(ROW_BYTES) / size_of::<V>()).clamp(least, BLOCK_VECTORS);
        let vectors = total.div_ceil(total.div_ceil(most));
        Plan { lanes, instances, blocks: total.div_ceil(vectors), vectors, width }
    }

    #[inline(always)]
    pub fn classes(&self, job: &Job, block: usize) -> Range<usize> {
        let size = self.vectors * self.width;
        block * size..job.classes.min((block + 1) * size)
    }
}

/// Fills `rows` from `slot` on with the given classes of `members` at the selected instances.
///
/// # Safety
/// The job describes readable arrays, and the classes are among its own.
pub unsafe fn stage<V: Vector>(
    job: &Job,
    selection: &Selection,
    members: Range<usize>,
    classes: Range<usize>,
    rows: &mut Rows<V>,
    slot: usize,
    spare: &mut [V],
) {
    V::with_target_features(
        #[inline(always)]
        || {
            for (i, member) in job.members[members].iter().enumerate() {
                let (places, row) = (selection.places(member), rows.row_mut(slot + i));
                // SAFETY: the classes and the selected instances are the job's.
                unsafe {
                    if job.classes > FEW_CLASSES {
                        row[row.len() - 1] = V::from(job.masked());
                        let start = places.start + classes.start as isize * member.class_stride;
                        member.source.read::<V>(
                            start,
                            member.class_stride,
                            &mut V::reals_mut(row)[..classes.len()],
                        );
                    } else if job.binary {
                        across(member, places, 0..1, &mut row[1..], spare);
                        row[0] = if job.probs { V::from(1.0) - row[1] } else { V::from(0.0) };
                    } else {
                        across(member, places, classes.clone(), row, spare);
                    }
                }
            }
        },
    )
}

/// Whether the members' values for each class lie side by side, as in `(..., classes, members)`.
pub fn interleaved<V: Vector>(job: &Job) -> bool {
    let (first, size) = (&job.members[0], size_of::<V::Real>());
    let follows = |(i, member): (usize, &Member)| {
        member.source == Source { base: first.source.base.wrapping_add(i * size), ..first.source }
            && (member.class_stride, member.axes) == (first.class_stride, first.axes)
    };
    job.members.len() > 1
        && !job.binary
        && first.source.holds::<V::Real>()
        && job.members.iter().enumerate().all(follows)
}

/// [`stage`] for all members at once, which reads each cache line once where they are [`interleaved`].
///
/// # Safety
/// As for [`stage`], and the members are interleaved.
pub unsafe fn stage_interleaved<V: Vector>(
    job: &Job,
    selection: &Selection,
    classes: Range<usize>,
    rows: &mut Rows<V>,
) {
    V::with_target_features(
        #[inline(always)]
        || {
            let (first, members) = (&job.members[0], job.members.len());
            let (places, stride, len) = (selection.places(first), first.class_stride, rows.len);
            let width = if job.classes > FEW_CLASSES { V::LANES } else { 1 };
            for j in 0..len {
                let class = classes.start + j * width;
                let from =
                    first.source.base.wrapping_offset(places.start + class as isize * stride);
                let ((column, pitch), left) = (rows.column_span(j), classes.end - class);
                // SAFETY: each lane's row is all members at a class and instance of the job.
                unsafe {
                    if width == 1 {
                        shuffle::transpose(
                            from,
                            |lane| places.offsets[lane],
                            column,
                            (members, pitch),
                        );
                    } else if left >= width {
                        shuffle::transpose(
                            from,
                            |lane| lane as isize * stride,
                            column,
                            (members, pitch),
                        );
                    } else {
                        let offset = |lane: usize| lane.min(left - 1) as isize * stride;
                        shuffle::transpose(from, offset, column, (members, pitch));
                        for vector in column.iter_mut().step_by(pitch) {
                            *vector = V::select(V::iota().lt(left as f64), *vector, job.masked());
                        }
                    }
                }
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
    let start = places.start + classes.start as isize * stride;
    let packed = places.even && places.step == count as isize * stride;
    // SAFETY: every read is of these classes at these places, or of `spare` just after filling it.
    unsafe {
        // Where neither way is contiguous, the longer reads are the cheaper.
        let gapped = stride != source.kind.size() as isize && count < V::LANES;
        if places.even && (count == 1 || gapped || places.step.abs() < stride.abs()) {
            for (k, vector) in row[..count].iter_mut().enumerate() {
                source.read::<V>(start + k as isize * stride, places.step, vector.lanes_mut());
            }
        } else if !source.holds::<V::Real>() || stride != source.kind.size() as isize {
            let numbers = V::reals_mut(&mut spare[..count]);
            if packed {
                source.read::<V>(start, stride, numbers);
            } else {
                for (lane, numbers) in numbers.chunks_exact_mut(count).enumerate() {
                    source.read::<V>(start + places.offsets[lane], stride, numbers);
                }
            }
            shuffle::transpose_packed(spare.as_ptr().cast(), &mut row[..count]);
        } else if packed {
            shuffle::transpose_packed(source.base.wrapping_offset(start), &mut row[..count]);
        } else {
            shuffle::transpose(
                source.base.wrapping_offset(start),
                |lane| places.offsets[lane],
                row,
                (count, 1),
            );
        }
    }
}

//! What an `Accumulator` does to whole members: it copies them, and averages their logits.
//!
//! Both treat each value by itself, so they know nothing of instances and classes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::layout::Source;
use crate::simd::math::two_sum;
use crate::simd::{InstructionSet, Mask, Real, Task, Vector, dispatch, shuffle};
use crate::team::Team;
use crate::{Stop, filled};

/// `to.copy_from_slice(from)`, shared among threads. So are the page faults of fresh memory, which
/// take longer than the copy.
pub fn copy(from: &[u8], to: &mut [u8], team: &Team) -> Result<(), Stop> {
    // Threads that write to one huge page would each have the system clear one, so parts are large.
    let size = from.len().div_ceil(team.size()).clamp(1, 1 << 23);
    let parts = to.chunks_mut(size).zip(from.chunks(size));
    team.map(parts, |(), (to, from)| {
        to.copy_from_slice(from);
        Ok(())
    })
    .map(drop)
}

/// One member's logits, which follow one another without a gap.
pub struct Member {
    pub values: Source,
    /// What rounding took from the values, if anything.
    pub residues: Option<Source>,
    pub weight: f64,
}

/// Fills `means` with the members' weighted mean, and `residues` with what rounding took from that,
/// unless it is empty. A class that any member masks stays masked, and NaN becomes `-inf`. Returns
/// whether any logit is further from 0 than `far`.
///
/// The plain mean is `Σ wᵢ zᵢ`. This is `z₀ + Σ wᵢ (zᵢ - z₀)`, which is exact for equal members
/// however the weights were rounded. The heaviest member should be first.
///
/// # Safety
/// Each source holds as many numbers as `means`.
pub unsafe fn mean(
    members: &[Member],
    (means, residues): (&mut [f64], &mut [f64]),
    far: f64,
    cap: InstructionSet,
    team: &Team,
) -> Result<bool, Stop> {
    let any_far = AtomicBool::new(false);
    let residues = residues.chunks_mut(PART).chain(std::iter::repeat_with(Default::default));
    team.map(means.chunks_mut(PART).zip(residues).enumerate(), |(), (i, (means, residues))| {
        let part = Part { members, start: i * PART, means, residues, far };
        any_far.fetch_or(dispatch::<f64, 2, _>(cap, part)?, Relaxed);
        Ok(())
    })?;
    Ok(any_far.into_inner())
}

/// The values that a thread takes at a time: a multiple of any vector's lanes.
const PART: usize = 1 << 12;

/// The values from `start` on. Made only by [`mean`], whose contract it carries.
struct Part<'a> {
    members: &'a [Member],
    start: usize,
    means: &'a mut [f64],
    residues: &'a mut [f64],
    far: f64,
}

/// Where a member's values and residues lie in a part, and its weight.
type Row<T> = (*const T, Option<*const f64>, f64);

impl Task for Part<'_> {
    type Output = Result<bool, Stop>;

    /// The usual types are read where they lie. Others, and a ragged end, are copied as `f64`.
    fn run<V: Vector>(self) -> Result<bool, Stop> {
        let (start, len, exact) = (self.start, self.means.len(), !self.residues.is_empty());
        let whole = len.is_multiple_of(V::LANES);
        if whole && !exact && self.members.iter().all(|member| member.values.holds::<f32>()) {
            let place = |source: Source| source.base.cast::<f32>().wrapping_add(start);
            let rows: Vec<_> =
                self.members.iter().map(|m| (place(m.values), None, m.weight)).collect();
            // SAFETY: by the contract of `mean`.
            return Ok(unsafe { self.average::<V, f32, false>(&rows) });
        }
        let (mut copies, mut rows) = (Vec::new(), Vec::new());
        let mut place = |source: Source| -> Result<*const f64, Stop> {
            if whole && source.holds::<f64>() {
                return Ok(source.base.cast::<f64>().wrapping_add(start));
            }
            let (mut copy, size) =
                (filled(len.div_ceil(V::LANES), V::from(0.0))?, source.kind.size() as isize);
            // SAFETY: by the contract of `mean`.
            unsafe {
                source.read::<V>(start as isize * size, size, &mut V::reals_mut(&mut copy)[..len])
            };
            copies.push(copy);
            Ok(copies[copies.len() - 1].as_ptr().cast())
        };
        for member in self.members {
            let residues = member.residues.map(&mut place).transpose()?;
            rows.push((place(member.values)?, residues, member.weight));
        }
        // SAFETY: each row is the member's own, or a copy of whole vectors that is still held.
        Ok(unsafe {
            match exact {
                true => self.average::<V, f64, true>(&rows),
                false => self.average::<V, f64, false>(&rows),
            }
        })
    }
}

impl Part<'_> {
    /// Each sum is `high + low`. If `EXACT`, the error of each operation on `high` goes to `low`.
    ///
    /// # Safety
    /// Each row has as many numbers as `means`, rounded up to whole vectors.
    unsafe fn average<V: Vector, T: Real, const EXACT: bool>(self, rows: &[Row<T>]) -> bool {
        V::with_target_features(
            #[inline(always)]
            move || {
                let Part { means, residues, far, .. } = self;
                let mut any_far = V::from(0.0).gt(far);
                for at in (0..means.len()).step_by(V::LANES) {
                    // SAFETY: by this function's contract.
                    let (first, first_low) = unsafe { load_row::<V, T, EXACT>(&rows[0], at) };
                    let (mut high, mut low) = (first, first_low);
                    any_far = any_far | first.abs().gt(far);
                    for row in &rows[1..] {
                        // SAFETY: by this function's contract.
                        let (other, other_low) = unsafe { load_row::<V, T, EXACT>(row, at) };
                        let ((gap, gap_error), weight) = (two_sum(other, -first), V::from(row.2));
                        let step = gap * weight;
                        let (sum, sum_error) = two_sum(high, step);
                        (high, any_far) = (sum, any_far | other.abs().gt(far));
                        if EXACT {
                            let errors = gap.fused(weight, -step) + sum_error;
                            low += (gap_error + (other_low - first_low)).mul_add(weight, errors);
                        }
                    }
                    // A mask leaves NaN in `low`, and in `high` too if the first member has it.
                    if EXACT {
                        let (sum, error) = two_sum(high, low);
                        high = V::select(error.is_nan(), high, sum);
                        store(error.unless(error.is_nan()), &mut residues[at..]);
                    }
                    store(V::select(high.is_nan(), f64::NEG_INFINITY, high), &mut means[at..]);
                }
                any_far.any()
            },
        )
    }
}

/// # Safety
/// The row has a vector of numbers from `at` on.
#[inline(always)]
unsafe fn load_row<V: Vector, T: Real, const EXACT: bool>(row: &Row<T>, at: usize) -> (V, V) {
    // SAFETY: by this function's contract.
    unsafe {
        match row.1 {
            Some(residues) if EXACT => (load(row.0.add(at)), load(residues.add(at))),
            _ => (load(row.0.add(at)), V::from(0.0)),
        }
    }
}

/// # Safety
/// `V::LANES` numbers at `from` are readable, though perhaps unaligned.
#[inline(always)]
unsafe fn load<V: Vector, T: Real>(from: *const T) -> V {
    shuffle::prefetch(from.cast::<u8>().wrapping_add(1024));
    let mut vector = V::from(0.0);
    for (i, lane) in vector.lanes_mut().iter_mut().enumerate() {
        // SAFETY: by this function's contract.
        *lane = V::Real::narrow(unsafe { from.add(i).read_unaligned() }.wide());
    }
    vector
}

/// Fills the start of `to`, or all of it if it is shorter than a vector.
#[inline(always)]
fn store<V: Vector>(vector: V, to: &mut [f64]) {
    let fill =
        |to: &mut [f64]| to.iter_mut().zip(vector.lanes()).for_each(|(to, lane)| *to = lane.wide());
    // The length is a constant in the first case, which makes it one store.
    match to.get_mut(..V::LANES) {
        Some(to) => fill(to),
        None => fill(to),
    }
}

//! Order statistics of scores, in parallel and without sorting or copying them.
//!
//! A sorted sample brackets each wanted rank. One pass counts what lies below a bracket and keeps
//! the little that lies inside, and the answer is selected from that. A bracket that misses, which
//! is rare, is tried again wider.

use std::ops::Range;

use crate::layout::{Axes, Source};
use crate::simd::{InstructionSet, Mask, Real, Task, Vector, dispatch};
use crate::team::Team;
use crate::{Stop, filled};

const CHUNK: usize = 1 << 17;
/// Vectors read at a time: few enough for the first-level cache.
const BUFFER: usize = 128;

/// Numbers in any order.
pub struct Scores {
    source: Source,
    axes: Axes,
}

impl Scores {
    /// # Safety
    /// The elements that `axes` describe, as lengths and strides, stay readable while this lives.
    pub unsafe fn new(source: Source, mut axes: Vec<(usize, isize)>) -> Self {
        axes.sort_by_key(|&(_, stride)| std::cmp::Reverse(stride.unsigned_abs()));
        Scores { source, axes: Axes::new(axes) }
    }

    pub fn count(&self) -> usize {
        self.axes.count()
    }

    /// The values at 0-based `ranks`, all below the count, in an order that puts NaN last.
    pub fn order_statistics(
        &self,
        ranks: &[usize],
        cap: InstructionSet,
        team: &Team,
    ) -> Result<Vec<f64>, Stop> {
        let mut open = ranks.to_vec();
        open.sort_unstable();
        open.dedup();
        let sample = self.dispatch(cap, Sample(self))?;
        let mut found = Vec::new();
        let mut deviations = 4.0;
        while !open.is_empty() {
            let mut missed = Vec::new();
            for brackets in Bracket::passes(&open, self.count(), &sample, deviations) {
                let tallies =
                    self.dispatch(cap, Count { scores: self, brackets: &brackets, team })?;
                for (bracket, tally) in brackets.iter().zip(tallies) {
                    tally.answer(bracket, &open[bracket.ranks.clone()], &mut found, &mut missed);
                }
            }
            (open, deviations) = (missed, deviations * 4.0);
        }
        found.sort_unstable_by_key(|&(rank, _)| rank);
        Ok(ranks
            .iter()
            .map(|&rank| found[found.partition_point(|&(other, _)| other < rank)].1)
            .collect())
    }

    pub fn count_nan(&self, cap: InstructionSet, team: &Team) -> Result<usize, Stop> {
        let brackets = [Bracket { low: f64::INFINITY, high: f64::INFINITY, ranks: 0..0 }];
        let tally = &self.dispatch(cap, Count { scores: self, brackets: &brackets, team })?[0];
        Ok(self.count() - tally.below - tally.at_low)
    }

    fn dispatch<K: Task>(&self, cap: InstructionSet, task: K) -> K::Output {
        match self.source.kind.is_single() {
            true => dispatch::<f32, 2, K>(cap, task),
            false => dispatch::<f64, 2, K>(cap, task),
        }
    }

    /// Fills `out` with the numbers from `first` on.
    #[inline(always)]
    fn read<V: Vector>(&self, mut first: usize, mut out: &mut [V::Real]) {
        assert!(first + out.len() <= self.count());
        while !out.is_empty() {
            let (offset, run) = self.axes.run(first);
            let (now, later) = out.split_at_mut(run.min(out.len()));
            // SAFETY: these elements exist, as asserted, and `new` promises that they are readable.
            unsafe { self.source.read::<V>(offset, self.axes.step(), now) };
            (first, out) = (first + now.len(), later);
        }
    }
}

/// Draws a sorted sample, one from each of equal strata. NaN counts as infinity.
struct Sample<'a>(&'a Scores);

impl Task for Sample<'_> {
    type Output = Result<Vec<f64>, Stop>;

    fn run<V: Vector>(self) -> Self::Output {
        let count = self.0.count();
        let size = ((count as f64).powf(2.0 / 3.0) as usize / 3).max(1);
        let mut sample = filled(size, 0.0)?;
        let mut number = [V::Real::default()];
        for (i, slot) in sample.iter_mut().enumerate() {
            // An irrational step falls in with no period that the scores might have.
            let place = (i as f64 + (i as f64 * std::f64::consts::SQRT_2).fract()) / size as f64;
            self.0.read::<V>(((place * count as f64) as usize).min(count - 1), &mut number);
            *slot = number[0].wide().min(f64::INFINITY);
        }
        sample.sort_unstable_by(f64::total_cmp);
        Ok(sample)
    }
}

/// Bounds that probably hold some of the open ranks between them.
struct Bracket {
    low: f64,
    high: f64,
    /// Which of the open ranks.
    ranks: Range<usize>,
}

impl Bracket {
    /// Brackets for the ascending `ranks`, grouped so that one pass keeps a bounded share of the scores.
    fn passes(ranks: &[usize], count: usize, sample: &[f64], deviations: f64) -> Vec<Vec<Bracket>> {
        let size = sample.len() as f64;
        let budget = size * ((1 << 22) as f64 / count as f64).max(1.0 / 16.0);
        let bound = |place: f64| match place {
            ..0.0 => f64::NEG_INFINITY,
            _ => sample.get(place as usize).copied().unwrap_or(f64::INFINITY),
        };
        let mut passes: Vec<Vec<Bracket>> = Vec::new();
        let (mut spent, mut end) = (f64::INFINITY, f64::NEG_INFINITY);
        for (i, &rank) in ranks.iter().enumerate() {
            let q = (rank as f64 + 0.5) / count as f64;
            let margin = deviations * ((size * q * (1.0 - q)).sqrt() + 2.0);
            let (from, to) = (q * size - margin, q * size + margin);
            if spent > budget {
                passes.push(Vec::new());
                (spent, end) = (0.0, f64::NEG_INFINITY);
            }
            spent += (to - from.max(end)).max(0.0);
            let pass = passes.last_mut().expect("the first rank starts a pass");
            match pass.last_mut().filter(|last| from <= end || bound(from) == last.low) {
                Some(last) => {
                    (last.low, last.high, last.ranks.end) =
                        (last.low.min(bound(from)), last.high.max(bound(to)), i + 1)
                }
                None => pass.push(Bracket { low: bound(from), high: bound(to), ranks: i..i + 1 }),
            }
            end = end.max(to);
        }
        passes
    }
}

/// The scores up to a bracket's high bound. Ties with the bounds are only counted, as they may be many.
#[derive(Clone, Default)]
struct Tally {
    below: usize,
    at_low: usize,
    inside: Vec<f64>,
    at_high: usize,
}

impl Tally {
    fn answer(
        mut self,
        bracket: &Bracket,
        ranks: &[usize],
        found: &mut Vec<(usize, f64)>,
        missed: &mut Vec<usize>,
    ) {
        let start = self.below + self.at_low;
        let end = start + self.inside.len();
        let mut inner = Vec::new();
        for &rank in ranks {
            match rank {
                _ if rank < self.below => missed.push(rank),
                _ if rank < start => found.push((rank, bracket.low)),
                _ if rank < end => inner.push(rank),
                _ if rank < end + self.at_high => found.push((rank, bracket.high)),
                _ if bracket.high == f64::INFINITY => found.push((rank, f64::NAN)),
                _ => missed.push(rank),
            }
        }
        select_all(&mut self.inside, start, &inner, found);
    }
}

/// Finds the ascending `ranks` among `values`, the least of which has rank `start`.
fn select_all(values: &mut [f64], start: usize, ranks: &[usize], found: &mut Vec<(usize, f64)>) {
    let middle = ranks.len() / 2;
    if let Some(&rank) = ranks.get(middle) {
        let (lower, value, upper) = values.select_nth_unstable_by(rank - start, f64::total_cmp);
        found.push((rank, *value));
        select_all(lower, start, &ranks[..middle], found);
        select_all(upper, rank + 1, &ranks[middle + 1..], found);
    }
}

/// One pass over the scores, with a tally for each bracket.
struct Count<'a> {
    scores: &'a Scores,
    brackets: &'a [Bracket],
    team: &'a Team<'a>,
}

impl Task for Count<'_> {
    type Output = Result<Vec<Tally>, Stop>;

    fn run<V: Vector>(self) -> Self::Output {
        let empty = || vec![Tally::default(); self.brackets.len()];
        let start = || Ok((filled(BUFFER, V::from(0.0))?, empty()));
        let threads =
            self.team.share(self.scores.count(), CHUNK, start, |(buffer, tallies), range| {
                for first in range.clone().step_by(BUFFER * V::LANES) {
                    let len = (range.end - first).min(BUFFER * V::LANES);
                    let vectors = &mut buffer[..len.div_ceil(V::LANES)];
                    vectors[vectors.len() - 1] = V::from(f64::NAN);
                    self.scores.read::<V>(first, &mut V::reals_mut(vectors)[..len]);
                    for (bracket, tally) in self.brackets.iter().zip(&mut *tallies) {
                        tally.inside.try_reserve(len)?;
                        V::with_target_features(
                            #[inline(always)]
                            || count(vectors, bracket, tally),
                        );
                    }
                }
                Ok(())
            })?;
        let mut totals = empty();
        for (_, tallies) in threads {
            for (total, tally) in totals.iter_mut().zip(tallies) {
                total.below += tally.below;
                total.at_low += tally.at_low;
                total.at_high += tally.at_high;
                total.inside.try_reserve_exact(tally.inside.len())?;
                total.inside.extend(tally.inside);
            }
        }
        Ok(totals)
    }
}

#[inline(always)]
fn count<V: Vector>(vectors: &[V], bracket: &Bracket, tally: &mut Tally) {
    let (low, high) = (V::from(bracket.low), V::from(bracket.high));
    let (mut below, mut at_low, mut near, mut hits) = (V::from(0.0), V::from(0.0), [0; BUFFER], 0);
    // Noting which vectors reach into the bracket, without a branch, keeps this loop at memory speed.
    for (j, &x) in vectors.iter().enumerate() {
        below += V::from(1.0).unless(!x.lt(low));
        at_low += V::from(1.0).unless(!x.eq(low));
        near[hits % BUFFER] = j;
        hits += usize::from((x.gt(low) & x.le(high)).any());
    }
    tally.below += below.sum_lanes().wide() as usize;
    tally.at_low += at_low.sum_lanes().wide() as usize;
    for &j in &near[..hits] {
        let x = vectors[j];
        tally.at_high += (x.eq(high) & x.gt(low)).bits().count_ones() as usize;
        let mut inside = (x.gt(low) & x.lt(high)).bits();
        while inside != 0 {
            tally.inside.push(vectors[j].lanes()[inside.trailing_zeros() as usize].wide());
            inside &= inside - 1;
        }
    }
}

/// For each of the sorted `needles`, how many of the sorted `haystack` are less, or if `right`, no greater.
pub fn search_sorted<T: Real>(
    haystack: &[T],
    needles: &[T],
    right: bool,
    positions: &mut [i64],
    team: &Team,
) -> Result<(), Stop> {
    let parts: Vec<_> =
        needles.chunks(CHUNK).zip(positions.chunks_mut(CHUNK)).map(std::sync::Mutex::new).collect();
    let before = |straw: T, needle: T| (straw < needle) | (right & (straw == needle));
    team.share(
        parts.len(),
        1,
        || Ok(()),
        |(), range| {
            let mut part = parts[range.start].lock().expect("each part is locked once");
            let (needles, positions) = &mut *part;
            let mut passed = haystack.partition_point(|&straw| before(straw, needles[0]));
            for (&needle, position) in needles.iter().zip(positions.iter_mut()) {
                // Counting a few at once spares a branch that nothing could predict.
                loop {
                    let count = match haystack[passed..].first_chunk::<8>() {
                        Some(next) => next.iter().filter(|&&straw| before(straw, needle)).count(),
                        None => haystack[passed..].partition_point(|&straw| before(straw, needle)),
                    };
                    passed += count;
                    if count < 8 {
                        break;
                    }
                }
                *position = passed as i64;
            }
            Ok(())
        },
    )
    .map(drop)
}

//! The running total of losses in the order of their scores, behind the risk-coverage curve.
//!
//! The plain algorithm sorts the instances by score, adds up the losses of each group of ties, and
//! takes a cumulative sum. One sort of everything would wait for memory. So a sample first cuts the
//! scores into buckets that fit the cache, and each bucket is sorted and summed on its own.
//! The cuts change no bit of the result, and neither does the order of the instances.

use crate::team::Team;
use crate::{Stop, filled};

/// The instances in a bucket, unless that would make more than `MOST_BUCKETS`.
const BUCKET: usize = 1 << 13;
/// Writing to more places at once would miss the cache.
const MOST_BUCKETS: usize = 1 << 10;
const SAMPLES_PER_BUCKET: usize = 16;
/// The keys that look for their bucket at a time.
const SEARCHES: usize = 8;
/// The longest run that is left to insertion sort.
const SHORT: usize = 16;

/// A key that orders as the score does, and the bits of the loss.
pub type Instance = [i64; 2];

fn loss(instance: &Instance) -> f64 {
    f64::from_bits(instance[1] as u64)
}

/// Returns the number of distinct scores. That many of `scores` become the count of instances up to
/// each, and that many of `losses` their total loss.
///
/// With `floats`, the scores are the bits of `f64` values. Nothing is NaN, and all slices are of one
/// length.
pub fn running_losses(
    scores: &mut [i64],
    floats: bool,
    losses: &mut [f64],
    room: &mut [Instance],
    team: &Team,
) -> Result<usize, Stop> {
    // A float is a sign and a magnitude. This makes both zeros one key.
    let key = move |score: i64| if floats & (score < 0) { -(score & i64::MAX) } else { score };
    let lengths = distribute(scores, key, losses, room, team)?;

    let lens = || lengths.iter().copied();
    let places = split(scores, lens()).zip(split(losses, lens()));
    let buckets = split(room, lens()).zip(places);
    let groups = team.map(buckets, |sorter: &mut Sorter, (bucket, (sizes, sums))| {
        let mut groups = 0;
        for ties in sorter.sort(bucket)?.chunk_by(|a, b| a[0] == b[0]) {
            (sizes[groups], sums[groups]) = (ties.len() as i64, sum_in_any_order(ties));
            groups += 1;
        }
        Ok(groups)
    })?;

    let (mut start, mut done, mut count, mut total) = (0, 0, 0, 0.0);
    for (length, groups) in lens().zip(groups) {
        for i in start..start + groups {
            (count, total) = (count + scores[i], total + losses[i]);
            (scores[done], losses[done]) = (count, total);
            done += 1;
        }
        start += length;
    }
    Ok(done)
}

/// Copies the instances into `room`, bucket after bucket, and returns the buckets' lengths.
fn distribute(
    scores: &[i64],
    key: impl Fn(i64) -> i64 + Copy + Sync,
    losses: &[f64],
    room: &mut [Instance],
    team: &Team,
) -> Result<Vec<usize>, Stop> {
    let tree = Tree::new(&cuts(scores, key));
    let part = scores.len().div_ceil(4 * team.size()).max(BUCKET);
    let counted = team.map(scores.chunks(part), |(), scores| {
        let (mut buckets, mut counts) = (filled(scores.len(), 0)?, vec![0; tree.buckets]);
        for (scores, buckets) in scores.chunks(SEARCHES).zip(buckets.chunks_mut(SEARCHES)) {
            let keys = std::array::from_fn(|i| key(scores[i.min(scores.len() - 1)]));
            for (slot, bucket) in buckets.iter_mut().zip(tree.search(keys)) {
                *slot = bucket as u16;
                counts[bucket] += 1;
            }
        }
        Ok((buckets, counts))
    })?;

    // Each part of the input gets a stretch of each bucket, so that threads share nothing.
    let counts = |bucket: usize| counted.iter().map(move |(_, counts)| counts[bucket]);
    let mut stretches: Vec<_> = counted.iter().map(|_| Vec::new()).collect();
    for (i, stretch) in split(room, (0..tree.buckets).flat_map(counts)).enumerate() {
        stretches[i % counted.len()].push(stretch.iter_mut());
    }
    let parts = scores.chunks(part).zip(losses.chunks(part)).zip(&counted).zip(stretches);
    team.map(parts, |(), (((scores, losses), (buckets, _)), mut stretches)| {
        for ((&score, loss), &bucket) in scores.iter().zip(losses).zip(buckets) {
            let slot = stretches[usize::from(bucket)].next().expect("its place was counted");
            *slot = [key(score), loss.to_bits() as i64];
        }
        Ok(())
    })?;
    Ok((0..tree.buckets).map(|bucket| counts(bucket).sum()).collect())
}

/// The highest key of each bucket but the last, in ascending order.
fn cuts(scores: &[i64], key: impl Fn(i64) -> i64) -> Vec<i64> {
    let buckets = (scores.len() / BUCKET).next_power_of_two().min(MOST_BUCKETS);
    let size = (buckets - 1) * SAMPLES_PER_BUCKET;
    // An irrational step falls in with no period that the scores might have.
    let place = |i| (i as f64 * std::f64::consts::SQRT_2).fract() * scores.len() as f64;
    let mut sample: Vec<_> = (0..size).map(|i| key(scores[place(i) as usize])).collect();
    sample.sort_unstable();
    let picks: Vec<_> = sample.into_iter().step_by(SAMPLES_PER_BUCKET).collect();
    let mut cuts = Vec::new();
    for same in picks.chunk_by(i64::eq) {
        // A frequent key gets a bucket to itself, which needs no sorting.
        cuts.extend((same.len() > 1).then(|| same[0].saturating_sub(1)));
        cuts.push(same[0]);
    }
    cuts
}

/// The cuts as a complete binary tree, in which node `i` has the children `2i` and `2i + 1`.
struct Tree {
    nodes: [i64; MOST_BUCKETS],
    buckets: usize,
}

impl Tree {
    fn new(cuts: &[i64]) -> Self {
        let buckets = (cuts.len() + 1).next_power_of_two();
        let mut nodes = [i64::MAX; MOST_BUCKETS];
        for (i, &cut) in (buckets + 1..).zip(cuts) {
            nodes[i >> (i.trailing_zeros() + 1)] = cut;
        }
        Tree { nodes, buckets }
    }

    /// The bucket of each key. The searches run side by side, since each waits for its loads.
    fn search(&self, keys: [i64; SEARCHES]) -> [usize; SEARCHES] {
        let mut places = [1; SEARCHES];
        for _ in 0..self.buckets.ilog2() {
            for (place, key) in places.iter_mut().zip(keys) {
                *place = 2 * *place + usize::from(self.nodes[*place % MOST_BUCKETS] < key);
            }
        }
        places.map(|place| place - self.buckets)
    }
}

/// One thread's room for sorting buckets.
#[derive(Default)]
struct Sorter {
    sorted: Vec<Instance>,
    places: Vec<usize>,
}

impl Sorter {
    /// Keys lie about evenly within a bucket. So a counting sort into as many bins as instances puts
    /// nearly all in their place, and an insertion sort does the rest.
    fn sort<'a>(&'a mut self, bucket: &'a [Instance]) -> Result<&'a [Instance], Stop> {
        let range = |(low, high): (i64, i64), &[key, _]: &Instance| (low.min(key), high.max(key));
        let (low, high) = bucket.iter().fold((i64::MAX, i64::MIN), range);
        if low >= high {
            return Ok(bucket);
        }
        let shift = high.abs_diff(low).ilog2().saturating_sub(bucket.len().ilog2());
        let bin = |key: i64| (key.abs_diff(low) >> shift) as usize;
        let places = cleared(&mut self.places, bin(high) + 1)?;
        let sorted = cleared(&mut self.sorted, bucket.len())?;
        for instance in bucket {
            places[bin(instance[0])] += 1;
        }
        let (mut start, mut long) = (0, Vec::new());
        for place in places.iter_mut() {
            if *place > SHORT {
                long.push(start..start + *place);
            }
            (*place, start) = (start, start + *place);
        }
        for instance in bucket {
            let place = &mut places[bin(instance[0])];
            sorted[*place] = *instance;
            *place += 1;
        }
        for run in long {
            sorted[run].sort_unstable_by_key(|instance| instance[0]);
        }
        for mut i in 1..sorted.len() {
            let instance = sorted[i];
            while i > 0 && sorted[i - 1][0] > instance[0] {
                sorted[i] = sorted[i - 1];
                i -= 1;
            }
            sorted[i] = instance;
        }
        Ok(sorted)
    }
}

/// The sum of the losses. Floats would round differently in each order, so it is taken in fixed
/// point, with two words that reach 100 bits below the largest loss.
#[inline(always)]
fn sum_in_any_order(ties: &[Instance]) -> f64 {
    const WORD: f64 = (1u64 << 51) as f64;
    match ties {
        [one] => return loss(one),
        [one, other] => return loss(one) + loss(other),
        _ => {}
    }
    let exponent = ties.iter().fold(0, |most, instance| most.max((instance[1] >> 52) & 0x7FF));
    if exponent == 0x7FF {
        return ties.iter().map(loss).filter(|loss| loss.is_infinite()).sum();
    }
    // The power of two that brings the largest loss just below 2⁵⁰, or the largest one there is.
    let scale = f64::from_bits(((2 * 1023 + 49 - exponent).min(0x7FE) as u64) << 52);
    // Adding this rounds to a whole number, and leaves that number in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let whole = |rounded: f64| rounded.to_bits() as i64 - ROUNDER.to_bits() as i64;
    let (mut high, mut low) = (0, 0);
    for few in ties.chunks(1 << 12) {
        let sums = few.iter().fold((0, 0), |(high, low), instance| {
            let scaled = loss(instance) * scale;
            let rest = scaled - (scaled + ROUNDER - ROUNDER);
            (high + whole(scaled + ROUNDER), low + whole(rest * WORD + ROUNDER))
        });
        (high, low) = (high + i128::from(sums.0), low + i128::from(sums.1));
    }
    (high as f64 + low as f64 / WORD) / scale
}

fn cleared<T: Clone + Default>(values: &mut Vec<T>, len: usize) -> Result<&mut [T], Stop> {
    values.clear();
    values.try_reserve(len)?;
    values.resize(len, T::default());
    Ok(values)
}

/// Consecutive pieces of these lengths.
fn split<T>(
    mut values: &mut [T],
    lengths: impl Iterator<Item = usize>,
) -> impl Iterator<Item = &mut [T]> {
    lengths.map(move |len| values.split_off_mut(..len).expect("the lengths add up"))
}

//! The [`RowStats`] of each member and of their mean logits, from one read, and the measures that are
//! means of those.

use super::row_stats::{RowStats, merge_all};
use super::schedule::{Need, Schedule};
use super::sum::{ClassSums, Sum};
use crate::Stop;
use crate::layout::{
    Block, Member, MemberRow, PerMember, Read, RowView, Rows, Scratch, State, Table, Tile,
};
use crate::output::Output::*;
use crate::simd::{Real, Vector};

/// What to find out besides each member's log-sum-exp.
#[derive(Clone, Copy, Default)]
pub struct StatsWanted {
    pub entropies: bool,
    /// Whether [`exponentials`] will be asked for.
    pub exps: bool,
    pub centre: bool,
}

impl StatsWanted {
    #[inline(always)]
    pub fn by(schedule: Schedule) -> Self {
        StatsWanted {
            entropies: schedule.has(Need::Entropies),
            exps: schedule.has(Need::Exps),
            centre: schedule.has(Need::Centre),
        }
    }
}

pub struct EnsembleStats<V> {
    pub members: PerMember<RowStats<V>>,
    /// Of the mean over the members of their u.
    pub centre: RowStats<V>,
}

impl<V: Vector> State for EnsembleStats<V> {
    fn duplicate(&self) -> Result<Self, Stop> {
        Ok(EnsembleStats { members: self.members.duplicate()?, ..*self })
    }
}

/// From a sum of halves, which keeps masks of `finfo.min` from rounding to `-inf`.
#[inline(always)]
pub fn doubled<V: Vector>(half: V) -> V {
    V::select(
        half.eq(f64::NEG_INFINITY),
        f64::NEG_INFINITY,
        (half + half).at_least(-V::Real::LARGEST),
    )
}

/// Adds half of member `index`'s share to the mean of u.
#[inline(always)]
pub fn add_half<V: Vector>(
    halves: &mut ClassSums<V>,
    index: usize,
    row: RowView<V>,
    stats: &RowStats<V>,
    weight: V,
) {
    let (shift, share) = (stats.floored().max, weight * stats.inverse_temperature * 0.5);
    for (j, half) in halves.run.iter_mut().enumerate() {
        *half = (row.get(j) - shift).mul_add(share, *half);
    }
    halves.advance(index);
}

/// The means, once [`add_half`] has had every member.
#[inline(always)]
pub fn double_all<V: Vector>(halves: ClassSums<'_, V>) -> &mut [V] {
    let means = halves.totals();
    for mean in &mut *means {
        *mean = doubled(*mean);
    }
    means
}

/// Member `i`'s `exp(z - max)`, in its row of `exps`. A whole block's are still there from its statistics.
#[inline(always)]
pub fn exponentials<'s, V: Vector>(
    logits: Table<V>,
    i: usize,
    stats: &RowStats<V>,
    exps: &'s mut Rows<V>,
) -> &'s [V] {
    if !logits.whole {
        let (row, exps, prefetcher) = (logits.row(i), exps.row_mut(i), logits.prefetcher(i));
        vectorised!(stats.exponentiate(row, exps, prefetcher));
    }
    exps.row(i)
}

impl<V: Vector> EnsembleStats<V> {
    pub fn empty() -> Self {
        EnsembleStats { members: PerMember::NONE, centre: RowStats::empty() }
    }

    /// Becomes the statistics of one block.
    #[inline(always)]
    fn read(&mut self, block: &mut Block<V>, scratch: &mut Scratch<V>, wanted: StatsWanted) {
        let label = if block.job.labels.is_some() { Some(block.label()) } else { None };
        let (lanes, keep_exps) = (block.lanes, wanted.exps && block.whole);
        let [passing_exps, run, earlier] = scratch.rows.lend();
        let run = &mut run[..if wanted.centre { block.len } else { 0 }];
        let mut halves = ClassSums::new(run, earlier, self.members.len());
        let inverse_temperature = block.inverse_temperature();
        let mut members = block.members(Read::Logits);
        while let Some(MemberRow { index, weight, row, prefetcher, .. }) = members.next() {
            let exps = if keep_exps { scratch.exps.row_mut(index) } else { &mut *passing_exps };
            let mut stats =
                RowStats::of(lanes, (row, inverse_temperature), exps, prefetcher, wanted.entropies);
            if let Some(label) = label {
                stats = stats.with_label(label, lanes.pick(row, label));
            }
            if wanted.centre {
                add_half(&mut halves, index, row, &stats, weight);
            }
            self.members[index] = stats;
        }
        if wanted.centre {
            let means = double_all(halves);
            self.centre = RowStats::plain(lanes, means, passing_exps);
            if let Some(label) = label {
                self.centre = self.centre.with_label(label, lanes.pick(RowView::of(means), label));
            }
        }
    }

    #[inline(always)]
    fn merge(&mut self, other: &Self, wanted: StatsWanted, members: &[Member]) {
        // Each side measured its logits from its own maxima, which now may rise.
        if wanted.centre {
            let (mut later, mut own_fall, mut later_fall) = (other.centre, Sum::new(), Sum::new());
            for (i, (a, b)) in self.members.iter().zip(other.members.iter()).enumerate() {
                let (high, weight) = (a.max.max(b.max), V::from(members[i].weight));
                own_fall.add_product(i, a.fall(high), weight);
                later_fall.add_product(i, b.fall(high), weight);
            }
            self.centre.lower(own_fall.total());
            later.lower(later_fall.total());
            self.centre.merge(&later);
        }
        merge_all(&mut self.members, &other.members);
    }

    /// Becomes the statistics of the tile.
    pub fn take(&mut self, tile: &mut Tile<V>, wanted: StatsWanted) -> Result<(), Stop> {
        let job = tile.job;
        vectorised!({
            self.members.fit(job.members.len(), RowStats::empty())?;
            tile.scan(
                self,
                #[inline(always)]
                |block, scratch, stats| stats.read(block, scratch, wanted),
                #[inline(always)]
                |stats, later| stats.merge(later, wanted, &job.members),
            )?;
            for member in self.members.iter_mut() {
                member.finish();
            }
            if wanted.centre {
                self.centre.finish();
            }
            Ok(())
        })
    }

    /// Emits the measures that need no more than these statistics.
    #[inline(always)]
    pub fn emit_means(&self, tile: &Tile<V>) {
        if tile.wants(Logsumexp) {
            // An infinite maximum is the answer, unless the row holds NaN as well.
            let logsumexp = self.mean(
                tile,
                #[inline(always)]
                |row| {
                    let excess = V::select(row.log_sum.is_nan(), row.rest, row.log_sum);
                    row.max.mul_add(row.inverse_temperature, excess)
                },
            );
            tile.emit(Logsumexp, logsumexp);
        }
        if tile.wants(ExpectedEntropy) {
            tile.emit(ExpectedEntropy, self.mean_entropy(tile));
        }
        if tile.wants(LogError) {
            let half = self.mean(
                tile,
                #[inline(always)]
                |row| row.cross_entropy() * -0.5,
            );
            tile.emit(LogError, V::from(0.0) - doubled(half));
        }
        if let [only] = &self.members[..] {
            tile.emit_probability(Confidence, only.scale, only.rest * only.scale);
        }
    }

    #[inline(always)]
    pub fn mean_entropy(&self, tile: &Tile<V>) -> V {
        self.mean(
            tile,
            #[inline(always)]
            |row| row.entropy(),
        )
    }

    #[inline(always)]
    pub fn mean(&self, tile: &Tile<V>, value: impl Fn(&RowStats<V>) -> V) -> V {
        let mut mean = Sum::new();
        for (i, (member, &weight)) in self.members.iter().zip(tile.weights()).enumerate() {
            mean.add_product(i, value(member), V::splat(weight));
        }
        mean.total()
    }
}

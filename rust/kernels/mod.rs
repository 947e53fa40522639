//! The measures, and the order in which a tile meets them.
//!
//! A kernel scans the blocks of a [`Tile`] and emits results. Which kernels run is worked out once
//! for a job, in its [`Schedule`]. Most are accurate on any input. The divergences cancel when members
//! are close, and so have three forms, each dearer and surer than the last: [`textbook`],
//! [`divergence`] and [`careful`]. The first two estimate their own error and give NaN where it is too
//! large, and such instances go on to a later [`Pass`]. So do the backward kernels of [`gradient`].

mod arithmetic;
mod careful;
mod comparison;
mod divergence;
mod ensemble_stats;
mod geometric;
mod gradient;
mod jensen_shannon;
mod mutual;
mod passes;
mod peak;
mod pivot;
mod probabilities;
mod quadratic;
mod row_stats;
mod schedule;
mod sum;
mod textbook;

use ensemble_stats::{EnsembleStats, StatsWanted};
use gradient::{Gradients, save_stats};
use passes::{Guess, most_lanes};
pub use passes::{Pass, Retries, Tally};
use schedule::Need;
pub use schedule::Schedule;

use crate::Stop;
use crate::layout::{Job, PerMember, Tile};
use crate::output::Output::*;
use crate::simd::{Mask, Vector};

/// What the kernels keep for each member, allocated once per thread.
pub struct Kernels<V: Vector> {
    stats: EnsembleStats<V>,
    totals: PerMember<V>,
    pivot: pivot::Sums<V>,
    parts: divergence::Parts<V>,
    pair: divergence::Pair<V>,
    gradients: Gradients<V>,
}

impl<V: Vector> Kernels<V> {
    pub fn new(job: &Job) -> Self {
        Kernels {
            stats: EnsembleStats::empty(),
            totals: PerMember::NONE,
            pivot: pivot::Sums::new(job),
            parts: divergence::Parts::empty(),
            pair: divergence::Pair::empty(),
            gradients: Gradients::NONE,
        }
    }

    /// Computes what the tile wants in any pass but the careful one.
    pub fn measure(
        &mut self,
        tile: &mut Tile<V>,
        pass: Pass,
        schedule: Schedule,
        retries: &mut Retries,
    ) -> Result<(), Stop> {
        vectorised!({
            let mut guess = Guess::for_pass(pass);
            retries.start_tile();
            if let Some(backward) = tile.job.backward {
                return self.gradients.measure(tile, backward, &mut self.stats, retries);
            }
            if pass == Pass::First && tile.job.probs {
                probabilities::check(tile, &mut self.totals)?;
            }
            if pass == Pass::First && (tile.wants(BregmanInformation) || schedule.has(Need::Mutual))
            {
                guess = Guess::of(tile);
            }
            if schedule.has(Need::RowStats) {
                self.measure_from_stats(tile, schedule, guess, retries)?;
            }
            if schedule.has(Need::Kl) {
                let comparing = schedule.has(Need::Comparison);
                let kl = self.pair.kl(tile, comparing)?;
                retries.emit(tile, KlDivergence, kl, Pass::Careful);
                if comparing {
                    comparison::emit_from_kl(tile, &self.pair, kl, retries);
                }
            }
            if tile.wants(BregmanInformation) {
                let value = self.information(tile, schedule, guess, retries)?;
                tile.emit(BregmanInformation, value);
            }
            if tile.wants(Jackknife) {
                let information = self.parts.information(tile, false)?;
                let left_out = self.parts.information(tile, true)?;
                let estimate = jackknife(information, left_out, tile.weights().len());
                retries.emit(tile, Jackknife, estimate, Pass::Careful);
            }
            Ok(())
        })
    }

    /// Bregman Information, with each instance in the first form that is accurate for it.
    #[inline(always)]
    fn information(
        &mut self,
        tile: &mut Tile<V>,
        schedule: Schedule,
        guess: Guess<V>,
        retries: &mut Retries,
    ) -> Result<V, Stop> {
        let has_stats = schedule.has(Need::Centre);
        let (mut value, Guess { mut close, mut far }) = (V::from(f64::NAN), guess);
        let between = !(close | far);
        if has_stats {
            far = !close;
        } else if retries.run_now(tile, Pass::Pivot, between) {
            let (information, overflow) = self.pivot.information(tile)?;
            value = V::select(between, information, value);
            let failed = between & value.is_nan();
            (far, close) = (far | (failed & overflow), close | (failed & !overflow));
        }
        if has_stats || retries.run_now(tile, Pass::OwnTops, far) {
            value = V::select(far, self.information_from_stats(tile, has_stats)?, value);
            close = close | (far & value.is_nan());
        }
        if retries.run_now(tile, Pass::Steps, close) {
            value = V::select(close, self.parts.information(tile, false)?, value);
            // Masks that differ may lie where the guess did not look.
            let failed = close & value.is_nan();
            if failed.any() {
                value = V::select(failed, self.information_from_stats(tile, has_stats)?, value);
                retries.defer(tile, Pass::Careful, failed & value.is_nan());
            }
        }
        Ok(value)
    }

    fn information_from_stats(&mut self, tile: &mut Tile<V>, taken: bool) -> Result<V, Stop> {
        if !taken {
            self.stats.take(tile, StatsWanted { centre: true, ..StatsWanted::default() })?;
        }
        vectorised!({
            let information = textbook::information_from_stats(tile, &self.stats);
            save_stats(tile, &self.stats.members, information);
            Ok(information)
        })
    }

    /// The measures that start from each member's statistics.
    #[inline(always)]
    fn measure_from_stats(
        &mut self,
        tile: &mut Tile<V>,
        mut schedule: Schedule,
        guess: Guess<V>,
        retries: &mut Retries,
    ) -> Result<(), Stop> {
        // Mutual information is a difference of entropies, but for close members.
        if schedule.has(Need::Mutual) && !guess.close.all() {
            schedule = schedule.and(Need::Entropies).and(Need::PoolEntropy);
        }
        if schedule.has(Need::Mutual) && most_lanes::<V>(guess.close) {
            schedule = schedule.and(Need::ForwardTerms);
        }
        self.stats.take(tile, StatsWanted::by(schedule))?;
        self.stats.emit_means(tile);
        let (stats, members) = (&self.stats, &self.stats.members[..]);
        save_stats(tile, members, members[0].entropy());
        if schedule.has(Need::Centre) {
            geometric::emit_bias(tile, &stats.centre, retries);
        }
        if schedule.has(Need::GeometricPool) {
            geometric::emit_pool(tile, stats)?;
        }
        if schedule.has(Need::Pool) {
            let sums = arithmetic::measure(tile, members, schedule, retries)?;
            if schedule.has(Need::Mutual) {
                mutual::emit(tile, stats, schedule, sums, guess.close, retries)?;
            }
        }
        if schedule.has(Need::JensenShannon) {
            jensen_shannon::measure(tile, members)?;
        }
        if schedule.has(Need::Comparison) && !schedule.has(Need::Kl) {
            retries.serve(tile, Pass::Comparison, V::from(0.0).eq(0.0));
            comparison::measure(tile, members)?;
        }
        if schedule.has(Need::Brier) {
            quadratic::brier(tile, members, &mut self.totals)?;
        }
        if schedule.has(Need::SphericalScore) {
            quadratic::spherical(tile, members, &mut self.totals)?;
        }
        Ok(())
    }
}

impl<V: Vector<Real = f64>> Kernels<V> {
    /// Computes what the tile wants in the careful pass, which is right for any input.
    pub fn measure_carefully(
        &mut self,
        tile: &mut Tile<V>,
        schedule: Schedule,
    ) -> Result<(), Stop> {
        let no_retries = &mut Retries::default();
        if let Some(backward) = tile.job.backward {
            return self.gradients.measure(tile, backward, &mut self.stats, no_retries);
        }
        self.stats.take(tile, StatsWanted::by(schedule))?;
        if schedule.has(Need::Centre) {
            vectorised!(geometric::emit_bias(tile, &self.stats.centre, no_retries));
        }
        if schedule.has(Need::Pool) {
            arithmetic::measure(tile, &self.stats.members, schedule, no_retries)?;
        }
        careful::measure(tile, &self.stats.members)
    }
}

/// The merge of a scan whose state is sums.
#[inline(always)]
fn add_all<V: Vector>(totals: &mut [V], parts: &[V]) {
    for (total, &part) in totals.iter_mut().zip(parts) {
        *total += part;
    }
}

/// The jackknife's estimate is `M BI - (M - 1) mean(BI without one member)`. By the law of total
/// variance that is this sum, which does not cancel. `left_out` is the Bregman Information of the M
/// means that each leave one member out.
#[inline(always)]
fn jackknife<V: Vector>(information: V, left_out: V, members: usize) -> V {
    left_out.mul_add((members - 1) as f64, information)
}

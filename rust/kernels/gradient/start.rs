//! What a backward pass must know of whole rows. The forward pass saves it for long rows in `f32`. For
//! others it is found anew, which costs little where a row stays in the cache.

use crate::Stop;
use crate::kernels::ensemble_stats::{EnsembleStats, StatsWanted};
use crate::kernels::row_stats::RowStats;
use crate::layout::{Backward, PerMember, Read, Tile};
use crate::output::Output::*;
use crate::simd::math::two_sum;
use crate::simd::{Real, Vector};

/// Beyond this Bregman Information, `f32` rounds the members' mean logits too coarsely.
const MOST_INFORMATION: f64 = 30.0;
/// Below this weight, the odds of a Jensen-Shannon mixture leave the range of `f32`.
const LEAST_WEIGHT: f64 = 1e-6;

/// What is saved of a member. Its log-probabilities are `(z - level) / temperature - log_sum`.
#[derive(Clone, Copy)]
pub struct Normaliser<V> {
    pub level: V,
    pub log_sum: V,
    /// `log_sum` less the first member's, with all its digits. The first member holds the function's
    /// value here, which is NaN if the forward pass could not vouch for any of this.
    pub shift: V,
}

impl<V: Vector> Normaliser<V> {
    /// That of a member whose log-sum-exp lies `pivot / temperature + shift` above this one's.
    #[inline(always)]
    pub fn moved(self, tile: &Tile<V>, pivot: V, shift: V) -> Self {
        let (level, lost) = two_sum(self.level, pivot);
        let shift = lost.mul_add(tile.inverse_temperature(), shift);
        Normaliser { level, log_sum: self.log_sum + shift, shift }
    }

    /// Emits the normaliser that `of` gives each member, and `value`, if they are wanted.
    #[inline(always)]
    pub fn save(tile: &Tile<V>, value: V, of: impl Fn(usize) -> Self) {
        for i in 0..if tile.wants(Normalisers) { tile.weights().len() } else { 0 } {
            let Normaliser { level, log_sum, shift } = of(i);
            tile.emit_normaliser(i, [level, log_sum, if i == 0 { value } else { shift }]);
        }
    }
}

/// [`Normaliser::save`] from the members' statistics.
#[inline(always)]
pub fn save_stats<V: Vector>(tile: &Tile<V>, members: &[RowStats<V>], value: V) {
    Normaliser::save(
        tile,
        value,
        #[inline(always)]
        |i| {
            let RowStats { max, log_sum, .. } = members[i];
            Normaliser { level: max, log_sum, shift: log_sum - members[0].log_sum }
        },
    );
}

/// What a member's terms are measured from.
#[derive(Clone, Copy)]
pub struct Anchor<V> {
    /// Its `log_sum` less that of the pair's first member, or of the ensemble's geometric pool.
    pub shift: V,
    /// In a pair, the other's logit at this one's top class, or at least the other's level.
    pub opposite: V,
    pub correction: V,
}

pub struct Start<'a, V: Vector> {
    /// Of these only the log-probabilities may be used, and `max` may be any level.
    pub members: &'a [RowStats<V>],
    pub anchors: &'a mut [Anchor<V>],
    /// Of the mean of the members' gaps, for Bregman Information.
    pub centre: RowStats<V>,
    /// Whether the corrections are probably good enough already.
    pub knows_corrections: bool,
    pub suits_single: V::Mask,
}

impl<'a, V: Vector> Start<'a, V> {
    #[inline(always)]
    pub fn new(
        tile: &mut Tile<V>,
        backward: &Backward,
        stats: &'a mut EnsembleStats<V>,
        anchors: &'a mut PerMember<Anchor<V>>,
    ) -> Result<Self, Stop> {
        let (zero, of) = (V::from(0.0), backward.of);
        anchors
            .fit(tile.weights().len(), Anchor { shift: zero, opposite: zero, correction: zero })?;
        stats.members.fit(anchors.len(), RowStats::empty())?;
        let saved = size_of::<V::Real>() == 4 && !backward.normalisers.is_empty();
        let value = if saved { load(tile, backward, &mut stats.members, anchors) } else { None };
        if value.is_none() {
            find(tile, backward, stats, anchors)?;
        }
        let (mut centre, mut information) = (stats.centre, zero);
        if of == BregmanInformation {
            let mean = stats.mean(
                tile,
                #[inline(always)]
                |row| row.log_sum,
            );
            if let Some(value) = value {
                (centre, information) =
                    (RowStats::normalised(zero, 1.0.into(), mean - value), value);
            } else {
                // The correction makes up for any small error here. Identical members must give 0.
                information = (mean - centre.log_sum) - centre.max;
                information = information.unless(information.lt(mean * (64.0 * V::Real::ROUNDING)));
            }
            move_to_pool(anchors, tile.weights(), information);
        }
        let lightest = V::splat(tile.weights()[anchors.len() - 1]);
        Ok(Start {
            members: &stats.members,
            anchors,
            centre,
            knows_corrections: value.is_some() && of != MutualInformation,
            suits_single: match of {
                MutualInformation => lightest.gt(LEAST_WEIGHT),
                _ => information.lt(MOST_INFORMATION),
            },
        })
    }
}

/// Turns shifts from the first member into shifts from the geometric pool.
#[inline(always)]
fn move_to_pool<V: Vector>(anchors: &mut [Anchor<V>], weights: &[V::Real], information: V) {
    // Where the members have no class in common under huge masks, steps would cancel. NaN leaves them unused.
    let mut pool = V::select(information.lt(1e4), -information, f64::NAN);
    for (anchor, &weight) in anchors.iter().zip(weights) {
        pool = anchor.shift.mul_add(V::splat(weight), pool);
    }
    for anchor in anchors {
        anchor.shift = anchor.shift - pool;
    }
}

/// Takes up what was saved of a tile of one instance, and returns the function's value unless it is NaN.
#[inline(always)]
fn load<V: Vector>(
    tile: &Tile<V>,
    backward: &Backward,
    members: &mut [RowStats<V>],
    anchors: &mut [Anchor<V>],
) -> Option<V> {
    let (instance, count) = (tile.instances_in(1).next()?, members.len());
    let saved = &backward.normalisers.as_chunks::<3>().0[instance * count..][..count];
    let [_, first_log_sum, value] = saved[0].map(f64::from);
    for (i, (stats, anchor)) in members.iter_mut().zip(&mut *anchors).enumerate() {
        let ([level, log_sum, shift], [opposite, ..]) = (saved[i], saved[count - 1 - i]);
        let [level, log_sum, opposite] = [level, log_sum, opposite].map(f64::from);
        *stats = RowStats::normalised(level.into(), tile.inverse_temperature(), log_sum.into());
        let shift = V::from(if i == 0 { 0.0 } else { shift.into() });
        *anchor = Anchor { shift, opposite: opposite.into(), correction: V::from(0.0) };
    }
    // Each value is the sum of the first member's terms, but for what those are measured from.
    anchors[0].correction = match backward.of {
        ExpectedEntropy => V::from(value - first_log_sum),
        KlDivergence => V::from(value) - anchors[1].shift,
        _ => V::from(0.0),
    };
    (!value.is_nan()).then_some(V::from(value))
}

/// Reads the rows for what [`load`] would give.
#[inline(always)]
fn find<V: Vector>(
    tile: &mut Tile<V>,
    backward: &Backward,
    stats: &mut EnsembleStats<V>,
    anchors: &mut [Anchor<V>],
) -> Result<(), Stop> {
    let (zero, centre) = (V::from(0.0), backward.of == BregmanInformation);
    stats.take(tile, StatsWanted { centre, ..StatsWanted::default() })?;
    for (anchor, member) in anchors.iter_mut().zip(stats.members.iter()) {
        let shift = member.log_sum - stats.members[0].log_sum;
        *anchor = Anchor { shift, opposite: zero, correction: zero };
    }
    let anchored = match backward.of {
        KlDivergence => 1,
        MutualInformation => 2,
        _ => 0,
    };
    for i in (0..anchored).filter(|&i| backward.gradients[i].is_some()) {
        let mut at_top = (zero, zero);
        tile.scan(
            &mut at_top,
            #[inline(always)]
            |block, _, at_top| {
                let logits = block.table(Read::Stored);
                let (top, class) = logits.lanes.top_of(logits.row(i));
                *at_top = (top, logits.lanes.pick(logits.row(1 - i), class));
            },
            #[inline(always)]
            |best, later| {
                let better = later.0.gt(best.0);
                *best = (V::select(better, later.0, best.0), V::select(better, later.1, best.1));
            },
        )?;
        anchors[i].opposite = at_top.1;
    }
    Ok(())
}

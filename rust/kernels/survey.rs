//! The one pass with an exponential per logit: a [`Summary`] of each member and of their mean, and
//! the measures that are means of those.

use super::sum::{Sum, advance_classes};
use super::summary::{EXPS, Extras, MEAN, MOMENT, Summary, fall, merge_all};
use crate::Stop;
use crate::layout::Output::*;
use crate::layout::{Block, Line, Member, PerMember, State, Tile, logits};
use crate::simd::math::exp;
use crate::simd::{Real, Vector};

/// What a survey finds out besides each member's log-sum-exp.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    pub moments: bool,
    /// Keep a whole block's values, and leave their `eᵘ` in `work`.
    pub exps: bool,
    /// Also leaves a whole block's mean of `u` in `per_class[1]`.
    pub centre: bool,
}

pub struct Survey<V> {
    pub members: PerMember<Summary<V>>,
    /// Of the members' mean `u`.
    pub centre: Summary<V>,
}

impl<V: Vector> State for Survey<V> {
    fn duplicate(&self) -> Result<Self, Stop> {
        Ok(Survey { members: self.members.duplicate()?, ..*self })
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

/// Makes sure that `block.work` holds `eᵘ`. After a survey with `exps`, a whole block still does.
#[inline(always)]
pub fn exponentiate<V: Vector>(block: &mut Block<V>, members: &[Summary<V>]) {
    if !block.whole {
        for (i, member) in members.iter().enumerate() {
            let mut ahead = block.ahead(i);
            let row = logits!(block).row(i);
            for (e, &z) in block.work.row_mut(i).iter_mut().zip(row) {
                ahead.fetch::<V>();
                *e = exp(z - member.max);
            }
        }
    }
}

impl<V: Vector> Survey<V> {
    pub fn empty() -> Self {
        Survey { members: PerMember::NONE, centre: Summary::empty() }
    }

    /// `EXTRAS` are those of [`Summary::of`].
    #[inline(always)]
    fn members<const EXTRAS: u8>(&mut self, block: &mut Block<V>, label: Option<V>) {
        V::enter(
            #[inline(always)]
            || {
                for (i, member) in self.members.iter_mut().enumerate() {
                    let (handle, ahead) = block.glance(i, EXTRAS & EXPS != 0);
                    let row = logits!(block).line(handle);
                    let exps = if EXTRAS & EXPS != 0 { block.work.row_mut(i) } else { &mut [] };
                    let weight = V::splat(block.weights[i]) * 0.5;
                    *member = Summary::of::<EXTRAS>(
                        block.lanes,
                        row,
                        Extras { exps, mean: &mut block.per_class[1], weight, ahead },
                    );
                    if let Some(label) = label {
                        *member = member.with_label(block.lanes, row, label);
                    }
                    if EXTRAS & MEAN != 0 {
                        advance_classes(block, i);
                    }
                }
            },
        )
    }

    #[inline(always)]
    fn block(&mut self, block: &mut Block<V>, scope: Scope) {
        let label = if block.job.labels.is_some() { Some(block.label()) } else { None };
        let exps = scope.exps && block.whole;
        block.take_logs();
        if scope.centre {
            block.per_class[1][..block.len].fill(V::from(0.0));
        }
        match (scope.moments, exps, scope.centre) {
            (false, false, false) => self.members::<0>(block, label),
            (true, false, false) => self.members::<MOMENT>(block, label),
            (false, false, true) => self.members::<MEAN>(block, label),
            (_, true, false) => self.members::<{ MOMENT | EXPS }>(block, label),
            _ => self.members::<{ MOMENT | EXPS | MEAN }>(block, label),
        }
        if scope.centre {
            let mean = &mut block.per_class[1][..block.len];
            for half in &mut *mean {
                *half = doubled(*half);
            }
            self.centre = Summary::plain(block.lanes, mean);
            if let Some(label) = label {
                self.centre = self.centre.with_label(block.lanes, Line::of(mean), label);
            }
        }
    }

    #[inline(always)]
    fn merge(&mut self, other: &Self, scope: Scope, members: &[Member]) {
        // Each side measured its logits from its own maxima, which now may rise.
        if scope.centre {
            let (mut later, mut own_fall, mut later_fall) = (other.centre, Sum::new(), Sum::new());
            for (i, (a, b)) in self.members.iter().zip(other.members.iter()).enumerate() {
                let (high, weight) = (a.max.max(b.max), V::from(members[i].weight));
                own_fall.add_product(i, fall(high, a.max), weight);
                later_fall.add_product(i, fall(high, b.max), weight);
            }
            self.centre.lower(own_fall.total());
            later.lower(later_fall.total());
            self.centre.merge(&later);
        }
        merge_all(&mut self.members, &other.members);
    }

    pub fn take(&mut self, tile: &mut Tile<V>, scope: Scope) -> Result<(), Stop> {
        V::enter(
            #[inline(always)]
            || {
                let job = tile.job;
                self.members.fit(job.members.len(), Summary::empty())?;
                tile.stream(
                    self,
                    #[inline(always)]
                    |block, survey| survey.block(block, scope),
                    #[inline(always)]
                    |survey, later| survey.merge(later, scope, &job.members),
                )?;
                for member in self.members.iter_mut() {
                    member.finish();
                }
                if scope.centre {
                    self.centre.finish();
                }
                Ok(())
            },
        )
    }

    /// Emits the measures that are means over members.
    #[inline(always)]
    pub fn emit_means(&self, tile: &Tile<V>) {
        if tile.wants(&[Logsumexp]) {
            // An infinite maximum is the answer, unless the row holds NaN as well.
            let logsumexp = self.mean(
                tile,
                #[inline(always)]
                |row| row.max + V::select(row.log_sum.is_nan(), row.rest, row.log_sum),
            );
            tile.emit(Logsumexp, logsumexp);
        }
        if tile.wants(&[ExpectedEntropy]) {
            tile.emit(
                ExpectedEntropy,
                self.mean(
                    tile,
                    #[inline(always)]
                    |row| row.entropy(),
                ),
            );
        }
        if tile.wants(&[LogError]) {
            let half = self.mean(
                tile,
                #[inline(always)]
                |row| row.cross_entropy() * -0.5,
            );
            tile.emit(LogError, V::from(0.0) - doubled(half));
        }
    }

    #[inline(always)]
    pub fn mean(&self, tile: &Tile<V>, value: impl Fn(&Summary<V>) -> V) -> V {
        let mut mean = Sum::new();
        for (i, (member, &weight)) in self.members.iter().zip(tile.weights()).enumerate() {
            mean.add_product(i, value(member), V::splat(weight));
        }
        mean.total()
    }
}

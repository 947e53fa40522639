//! The measures, one row kernel each, and the order in which a tile meets them.
//!
//! A kernel scans the blocks of a [`Tile`] and emits results. Most are accurate on any input. The
//! divergences cancel when members are close, and so have three forms, each dearer and surer than the
//! last: [`textbook`], [`divergence`] and [`careful`]. The first two bound their own error and give
//! NaN where it is too large, and such instances go on to a later [`Pass`].

mod arithmetic;
mod careful;
mod divergence;
mod geometric;
mod mutual;
mod passes;
mod pivot;
mod probabilities;
mod quadratic;
mod sum;
mod summary;
mod survey;
mod textbook;

pub use passes::{Doubts, Pass};
use passes::{Guess, crowded};
use survey::{Scope, Survey};

use crate::Stop;
use crate::layout::Output::{self, *};
use crate::layout::{Job, PerMember, Tile};
use crate::simd::{Mask, Vector};

const DIVERGENCES: &[Output] = &[BregmanInformation, Jackknife, KlDivergence];

/// What the kernels keep for each member, allocated once per thread.
pub struct Kernels<V: Vector> {
    survey: Survey<V>,
    sums: PerMember<V>,
    parts: divergence::Parts<V>,
    pivot: pivot::Sums<V>,
}

impl<V: Vector> Kernels<V> {
    pub fn new(job: &Job) -> Self {
        Kernels {
            survey: Survey::empty(),
            sums: PerMember::NONE,
            parts: divergence::Parts::empty(),
            pivot: pivot::Sums::new(&job.members),
        }
    }

    /// Computes all that the tile wants, in any pass but the last.
    pub fn measure(&mut self, tile: &mut Tile<V>, pass: Pass) -> Result<Doubts, Stop> {
        V::enter(
            #[inline(always)]
            || {
                let mut doubts = Doubts::default();
                if pass == Pass::First && tile.job.probs {
                    probabilities::check(tile, &mut self.sums)?;
                }
                let guess = match pass {
                    Pass::First if tile.wants(&[BregmanInformation, MutualInformation]) => {
                        Guess::of(tile)
                    }
                    Pass::Termwise | Pass::Remainder => Guess::given(true, false),
                    _ => Guess::given(false, pass == Pass::Survey),
                };
                if tile.wants(&Output::ALL[DIVERGENCES.len()..]) {
                    self.surveyed(tile, guess, &mut doubts)?;
                }
                if tile.wants(&[KlDivergence]) {
                    let kl = divergence::kl(tile, &mut self.parts)?;
                    tile.emit_or_doubt(KlDivergence, kl);
                }
                if tile.wants(&[BregmanInformation]) {
                    self.information(tile, guess, &mut doubts)?;
                }
                if tile.wants(&[Jackknife]) {
                    let information = divergence::information(tile, &mut self.parts, false)?;
                    let left_out = divergence::information(tile, &mut self.parts, true)?;
                    tile.emit_or_doubt(
                        Jackknife,
                        jackknife(information, left_out, tile.weights().len()),
                    );
                }
                doubts[Pass::Last as usize] |= tile.doubts();
                Ok(doubts)
            },
        )
    }

    /// Bregman Information, with each instance in the first form that vouches for it.
    #[inline(always)]
    fn information(
        &mut self,
        tile: &mut Tile<V>,
        guess: Guess<V>,
        doubts: &mut Doubts,
    ) -> Result<(), Stop> {
        // The survey for a loss has the sums at hand.
        let surveyed = tile.wants(&[LogError]);
        let (mut value, Guess { mut close, mut far }) = (V::from(f64::NAN), guess);
        let plain = !(close | far);
        if surveyed {
            far = !close;
        } else if crowded::<V>(plain) {
            let (information, overflow) = self.pivot.information(tile)?;
            value = V::select(plain, information, value);
            let failed = plain & value.is_nan();
            (far, close) = (far | (failed & overflow), close | (failed & !overflow));
        } else {
            doubts[Pass::Pivot as usize] = plain.bits();
        }
        if surveyed || crowded::<V>(far) {
            value = V::select(far, self.surveyed_information(tile, surveyed)?, value);
            close = close | (far & value.is_nan());
        } else {
            doubts[Pass::Survey as usize] = far.bits();
        }
        if crowded::<V>(close) {
            value = V::select(close, divergence::information(tile, &mut self.parts, false)?, value);
            // Masks that differ may lie where the guess did not look.
            let failed = close & value.is_nan();
            if failed.any() {
                value = V::select(failed, self.surveyed_information(tile, surveyed)?, value);
                doubts[Pass::Last as usize] = (failed & value.is_nan()).bits();
            }
        } else {
            doubts[Pass::Remainder as usize] = close.bits();
        }
        tile.emit(BregmanInformation, value);
        Ok(())
    }

    #[inline(always)]
    fn surveyed_information(&mut self, tile: &mut Tile<V>, taken: bool) -> Result<V, Stop> {
        if !taken {
            self.survey.take(tile, Scope { centre: true, ..Scope::default() })?;
        }
        Ok(textbook::surveyed_information(tile, &self.survey))
    }

    /// The measures that start from a survey.
    #[inline(always)]
    fn surveyed(
        &mut self,
        tile: &mut Tile<V>,
        guess: Guess<V>,
        doubts: &mut Doubts,
    ) -> Result<(), Stop> {
        let mutual = tile.wants(&[MutualInformation]);
        let entropies = mutual && (!guess.close).any();
        let pooled = entropies || tile.wants(arithmetic::OUTPUTS);
        let reverse = tile.wants(&[ReverseMutualInformation, PairwiseKl]);
        let lone_confidence =
            tile.weights().len() == 1 && !tile.wants(&[Entropy, Prediction, Arithmetic]);
        let scope = Scope {
            moments: entropies || tile.wants(&[ExpectedEntropy]),
            exps: (pooled && !lone_confidence)
                || mutual
                || reverse
                || tile.wants(quadratic::OUTPUTS),
            centre: tile.wants(geometric::OUTPUTS)
                || (tile.wants(&[BregmanInformation]) && tile.wants(&[LogError])),
        };
        self.survey.take(tile, scope)?;
        self.survey.emit_means(tile);
        let (survey, members) = (&self.survey, &self.survey.members[..]);
        if tile.wants(geometric::OUTPUTS) {
            geometric::measure(tile, survey)?;
        }
        let mut information = V::from(f64::NAN);
        if pooled {
            let entropy = arithmetic::measure(tile, members, entropies)?;
            if entropies {
                let difference = textbook::mutual_information(tile, survey, entropy);
                information = V::select(guess.close, information, difference);
            }
        }
        let forward = tile.wants(&[PairwiseKl]) || (mutual && crowded::<V>(information.is_nan()));
        if forward || reverse {
            let termwise = mutual::measure(tile, members, forward, reverse)?;
            if forward {
                information = V::select(information.is_nan(), termwise, information);
            }
        }
        if mutual && !forward {
            doubts[Pass::Termwise as usize] = information.is_nan().bits();
        }
        tile.emit(MutualInformation, information);
        if tile.wants(quadratic::OUTPUTS) {
            quadratic::measure(tile, members, &mut self.sums)?;
        }
        Ok(())
    }
}

impl<V: Vector<Real = f64>> Kernels<V> {
    /// Computes all that the tile wants in the last pass, for any input.
    pub fn settle(&mut self, tile: &mut Tile<V>) -> Result<(), Stop> {
        let (exps, centre) = (tile.wants(&[Prediction]), tile.wants(&[LogBias]));
        self.survey.take(tile, Scope { exps, centre, moments: false })?;
        if centre {
            geometric::measure(tile, &self.survey)?;
        }
        if tile.wants(&[Prediction]) {
            arithmetic::measure(tile, &self.survey.members, false)?;
        }
        if tile.wants(DIVERGENCES) {
            careful::measure(tile, &self.survey.members)?;
        }
        Ok(())
    }
}

/// The merge of a scan whose state is sums.
#[inline(always)]
fn add_all<V: Vector>(totals: &mut [V], parts: &[V]) {
    for (total, &part) in totals.iter_mut().zip(parts) {
        *total += part;
    }
}

/// `M BI - (M - 1) mean(BI without one member)`, which by the law of total variance is this sum of
/// non-negative terms. `left_out` is the information of the M means that each leave one member out.
#[inline(always)]
fn jackknife<V: Vector>(information: V, left_out: V, members: usize) -> V {
    left_out.mul_add((members - 1) as f64, information)
}

//! The measures, one row kernel each, and the order in which a tile meets them.
//!
//! A kernel scans the blocks of a [`Tile`] and emits results. Most are accurate on any input. The
//! divergences cancel when members are close, and so have three forms, each dearer and surer than the
//! last: [`textbook`], [`divergence`] and [`careful`]. The first two bound their own error and emit
//! NaN where it is too large, and the driver gathers such instances for the next [`Pass`]. All such
//! choices are made per instance, so that no result depends on its neighbours.

mod arithmetic;
mod careful;
mod divergence;
mod geometric;
mod mutual;
mod pivot;
mod probabilities;
mod quadratic;
mod summary;
mod survey;
mod textbook;

use survey::{Scope, Survey};
use textbook::Attempt;

use crate::Stop;
use crate::layout::Output::{self, *};
use crate::layout::{Job, Tile};
use crate::simd::{Mask, Vector};

const DIVERGENCES: &[Output] = &[BregmanInformation, Jackknife, KlDivergence];
const TEXTBOOK: &[Output] = &[BregmanInformation, MutualInformation];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Every instance.
    First,
    /// Those that the textbook forms doubted.
    Second,
    /// Those still doubted, in `f64`.
    Last,
}

impl Pass {
    /// The set of the job's outputs that this pass computes.
    pub fn outputs(self, job: &Job) -> u32 {
        job.wanted()
            & match self {
                Pass::First => u32::MAX,
                Pass::Second => Output::set(TEXTBOOK),
                Pass::Last => Output::set(DIVERGENCES) | Output::set(&[Prediction, LogBias]),
            }
    }
}

/// A bit for each instance of a tile that needs another pass.
pub struct Doubts {
    /// For the second pass.
    pub textbook: u64,
    /// For the last.
    pub other: u64,
}

/// What the kernels keep for each member, allocated once per thread.
pub struct Kernels<V: Vector> {
    survey: Survey<V>,
    sums: Vec<V>,
    parts: divergence::Parts<V>,
    pivot: pivot::Sums<V>,
}

impl<V: Vector> Kernels<V> {
    pub fn new(job: &Job) -> Result<Self, Stop> {
        let members = job.members.len();
        Ok(Kernels {
            survey: Survey::new(members)?,
            sums: crate::filled(members, V::from(0.0))?,
            parts: divergence::Parts::new(members)?,
            pivot: pivot::Sums::new(members)?,
        })
    }

    /// Computes all that the tile wants, in the first or second pass.
    pub fn measure(&mut self, tile: &mut Tile<V>, pass: Pass) -> Result<Doubts, Stop> {
        V::enter(
            #[inline(always)]
            || {
                if pass == Pass::First && tile.job.probs {
                    probabilities::check(tile, &mut self.sums)?;
                }
                // The textbook forms are tried unless they would fail throughout.
                let mut attempt = None;
                if pass == Pass::First && tile.wants(TEXTBOOK) {
                    let close = textbook::seem_close(tile);
                    attempt = (!close).any().then_some(Attempt { close, doubts: 0 });
                }
                if tile.wants(&Output::ALL[DIVERGENCES.len()..]) {
                    self.surveyed(tile, &mut attempt)?;
                }
                if tile.wants(&[KlDivergence]) {
                    let kl = divergence::kl(tile, &mut self.parts)?;
                    tile.emit_or_doubt(KlDivergence, kl);
                }
                match &mut attempt {
                    _ if !tile.wants(&[BregmanInformation]) => {}
                    // The survey for a loss had the sums at hand.
                    Some(_) if tile.wants(&[LogError]) => {}
                    Some(attempt) => {
                        let information = self.pivot.information(tile)?;
                        attempt.offer(tile, BregmanInformation, information);
                    }
                    None => {
                        let mut information =
                            divergence::information(tile, &mut self.parts, false)?;
                        if information.is_nan().any() {
                            // Members very far apart, or with masks that differ, defeat both forms that
                            // share one top class, but seldom a survey.
                            self.survey.take(tile, Scope { centre: true, ..Scope::default() })?;
                            let surveyed = textbook::surveyed_information(tile, &self.survey);
                            information = V::select(information.is_nan(), surveyed, information);
                        }
                        tile.emit_or_doubt(BregmanInformation, information);
                    }
                }
                if tile.wants(&[Jackknife]) {
                    let information = divergence::information(tile, &mut self.parts, false)?;
                    let left_out = divergence::information(tile, &mut self.parts, true)?;
                    tile.emit_or_doubt(
                        Jackknife,
                        jackknife(information, left_out, tile.weights().len()),
                    );
                }
                Ok(Doubts {
                    textbook: attempt.map_or(0, |attempt| attempt.doubts),
                    other: tile.doubts(),
                })
            },
        )
    }

    /// The measures that start from a survey.
    #[inline(always)]
    fn surveyed(
        &mut self,
        tile: &mut Tile<V>,
        attempt: &mut Option<Attempt<V>>,
    ) -> Result<(), Stop> {
        let entropies = attempt.is_some() && tile.wants(&[MutualInformation]);
        let pooled = entropies || tile.wants(arithmetic::OUTPUTS);
        let termwise = tile.wants(&[ReverseMutualInformation, PairwiseKl])
            || (!entropies && tile.wants(&[MutualInformation]));
        let lone_confidence =
            tile.weights().len() == 1 && !tile.wants(&[Entropy, Prediction, Arithmetic]);
        let scope = Scope {
            moments: entropies || tile.wants(&[ExpectedEntropy]),
            exps: (pooled && !lone_confidence) || termwise || tile.wants(quadratic::OUTPUTS),
            centre: tile.wants(geometric::OUTPUTS)
                || (tile.wants(&[BregmanInformation]) && tile.wants(&[LogError])),
        };
        self.survey.take(tile, scope)?;
        self.survey.emit_means(tile);
        let (survey, members) = (&self.survey, &self.survey.members[..]);
        if tile.wants(geometric::OUTPUTS) {
            geometric::measure(tile, survey)?;
        }
        let entropy =
            if pooled { arithmetic::measure(tile, members, entropies)? } else { V::from(0.0) };
        if termwise {
            mutual::measure(tile, members, !entropies)?;
        }
        if tile.wants(quadratic::OUTPUTS) {
            quadratic::measure(tile, members, &mut self.sums)?;
        }
        let Some(attempt) = attempt else { return Ok(()) };
        if entropies {
            attempt.offer(
                tile,
                MutualInformation,
                textbook::mutual_information(tile, survey, entropy),
            );
        }
        if tile.wants(&[BregmanInformation]) && tile.wants(&[LogError]) {
            attempt.offer(tile, BregmanInformation, textbook::surveyed_information(tile, survey));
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
fn add_all<V: Vector, S: AsRef<[V]> + AsMut<[V]>>(totals: &mut S, parts: &S) {
    for (total, &part) in totals.as_mut().iter_mut().zip(parts.as_ref()) {
        *total += part;
    }
}

/// `M BI - (M - 1) mean(BI without one member)`, which by the law of total variance is this sum of
/// non-negative terms. `left_out` is the information of the M means that each leave one member out.
#[inline(always)]
fn jackknife<V: Vector>(information: V, left_out: V, members: usize) -> V {
    left_out.mul_add((members - 1) as f64, information)
}

//! The measures, one row kernel each, and the order in which a tile meets them.
//!
//! A kernel scans the blocks of a [`Tile`] and emits results. Most are accurate on any input. The
//! [`divergence`] kernel instead bounds its own error and gives up on the rare instance where that
//! is too large; such instances are gathered and go through [`careful`] in `f64`.

mod arithmetic;
mod careful;
mod divergence;
mod geometric;
mod mutual;
mod probabilities;
mod quadratic;
mod summary;

use crate::Stop;
use crate::layout::Output::{self, *};
use crate::layout::{Job, Tile};
use crate::simd::Vector;

const DIVERGENCES: &[Output] = &[BregmanInformation, Jackknife, KlDivergence];

/// The outputs that a first pass may leave as NaN for [`Kernels::mend`].
pub const MENDABLE: u32 = Output::set(DIVERGENCES) | Output::set(&[Prediction]);

/// Whether a first pass for this set of outputs uses the blocks' extra rows.
pub fn needs_work(wanted: u32) -> bool {
    wanted & !Output::set(DIVERGENCES) != 0
}

/// What the kernels keep for each member, allocated once per thread.
pub struct Kernels<V: Vector> {
    summaries: Vec<summary::Summary<V>>,
    sums: Vec<V>,
    parts: divergence::Parts<V>,
}

impl<V: Vector> Kernels<V> {
    pub fn new(job: &Job) -> Result<Self, Stop> {
        let members = job.members.len();
        Ok(Kernels {
            summaries: crate::filled(members, summary::Summary::empty())?,
            sums: crate::filled(members, V::from(0.0))?,
            parts: divergence::Parts::new(members)?,
        })
    }

    /// Computes all that the tile wants.
    #[inline(always)]
    pub fn measure(&mut self, tile: &mut Tile<V>) -> Result<(), Stop> {
        if tile.job.probs {
            probabilities::check(tile, &mut self.sums)?;
        }
        if tile.wants(&Output::ALL[DIVERGENCES.len()..]) {
            summary::measure(tile, &mut self.summaries)?;
            let members = &self.summaries[..];
            if tile.wants(arithmetic::OUTPUTS) {
                arithmetic::measure(tile, members)?;
            }
            if tile.wants(mutual::OUTPUTS) {
                mutual::measure(tile, members)?;
            }
            if tile.wants(quadratic::OUTPUTS) {
                quadratic::measure(tile, members, &mut self.sums)?;
            }
            if tile.wants(geometric::OUTPUTS) {
                geometric::measure(tile, members)?;
            }
        }
        if tile.wants(DIVERGENCES) {
            divergence::measure(tile, &mut self.parts)?;
        }
        Ok(())
    }
}

impl<V: Vector<Real = f64>> Kernels<V> {
    /// Computes the [`MENDABLE`] outputs that the tile wants, for any input.
    pub fn mend(&mut self, tile: &mut Tile<V>) -> Result<(), Stop> {
        summary::measure(tile, &mut self.summaries)?;
        if tile.wants(&[Prediction]) {
            arithmetic::measure(tile, &self.summaries)?;
        }
        if tile.wants(DIVERGENCES) {
            careful::measure(tile, &self.summaries)?;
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

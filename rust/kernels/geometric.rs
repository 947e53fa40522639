//! The geometric pool `g = softmax(mean zᵢ)`.

use super::summary::Summary;
use crate::Stop;
use crate::layout::Output::{self, *};
use crate::layout::{Ahead, Block, Tile, logits};
use crate::simd::{Real, Vector};

pub const OUTPUTS: &[Output] = &[LogBias, Geometric];

/// Leaves in `per_class[1]` the mean of the first `members.len()` members' logits, each less its
/// maximum, so that a common offset costs no digits. One member alone has weight 1.
#[inline(always)]
pub fn average<V: Vector>(block: &mut Block<V>, members: &[Summary<V>]) {
    let logits = logits!(block);
    for (j, mean) in block.per_class[1][..block.len].iter_mut().enumerate() {
        // Summing halves keeps masks of `finfo.min` from rounding to -inf.
        let mut half = V::from(0.0);
        for ((z, member), &weight) in logits.column(j).zip(members).zip(&block.weights) {
            let weight = if members.len() == 1 { V::from(0.5) } else { V::splat(weight) * 0.5 };
            half = (z - member.max).mul_add(weight, half);
        }
        *mean = V::select(half.gt(f64::NEG_INFINITY), (half * 2.0).max(-V::Real::LARGEST), half);
    }
}

/// Summarises the row of [`average`]. Its maximum is `-inf` if no class is common to the members.
#[inline(always)]
pub fn centre<V: Vector>(tile: &mut Tile<V>, members: &[Summary<V>]) -> Result<Summary<V>, Stop> {
    let mut centre = Summary::empty();
    tile.scan(
        &mut centre,
        #[inline(always)]
        |block, centre| {
            average(block, members);
            let label = block.label();
            let [exps, mean] = &mut block.per_class;
            let mean = &mean[..block.len];
            *centre = Summary::of::<false>(block.lanes, mean, exps, Ahead::default());
            if block.job.labels.is_some() {
                *centre = centre.with_label(block.lanes, mean, label);
            }
        },
        #[inline(always)]
        |centre, part| centre.merge(part),
    )?;
    centre.finish();
    Ok(centre)
}

pub fn measure<V: Vector>(tile: &mut Tile<V>, members: &[Summary<V>]) -> Result<(), Stop> {
    V::enter(
        #[inline(always)]
        || {
            let centre = centre(tile, members)?;
            tile.emit(LogBias, centre.cross_entropy());
            if !tile.wants(&[Geometric]) {
                return Ok(());
            }
            tile.scan(
                &mut (),
                #[inline(always)]
                |block, ()| {
                    if !block.whole {
                        average(block, members);
                    }
                    for j in 0..block.len {
                        block.per_class[0][j] = centre.log_probability(block.per_class[1][j]);
                    }
                    block.emit(Geometric);
                },
                |(), ()| {},
            )
        },
    )
}

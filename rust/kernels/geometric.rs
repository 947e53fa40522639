//! The geometric pool `g = softmax(mean zᵢ)`.

use super::sum::Sum;
use super::summary::Summary;
use super::survey::{Survey, doubled};
use crate::Stop;
use crate::layout::Output::{self, *};
use crate::layout::{Block, Tile, logits};
use crate::simd::{Mask, Real, Vector};

pub const OUTPUTS: &[Output] = &[LogBias, Geometric];

/// Leaves in `per_class[1]` the mean of the first `members.len()` members' logits, each less its
/// maximum, so that a common offset costs no digits. One member alone has weight 1.
#[inline(always)]
pub fn average<V: Vector>(block: &mut Block<V>, members: &[Summary<V>]) {
    let logits = logits!(block);
    for (j, mean) in block.per_class[1][..block.len].iter_mut().enumerate() {
        let mut half = Sum::new();
        for (i, (z, member)) in logits.column(j).zip(members).enumerate() {
            let weight = if members.len() == 1 { V::from(1.0) } else { V::splat(block.weights[i]) };
            half.add_product(i, z - member.max, weight * 0.5);
        }
        *mean = doubled(half.total());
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
            *centre = Summary::plain(block.lanes, &block.per_class[1][..block.len]);
        },
        #[inline(always)]
        |centre, part| centre.merge(part),
    )?;
    centre.finish();
    Ok(centre)
}

pub fn measure<V: Vector>(tile: &mut Tile<V>, survey: &Survey<V>) -> Result<(), Stop> {
    V::enter(
        #[inline(always)]
        || {
            // Where every class is far down in some member, `f32` rounds the mean too coarsely.
            let coarse = survey.centre.max.lt(if size_of::<V::Real>() == 4 {
                -30.0
            } else {
                f64::NEG_INFINITY
            });
            tile.emit_or_doubt(LogBias, V::select(coarse, f64::NAN, survey.centre.cross_entropy()));
            if !tile.wants(&[Geometric]) {
                return Ok(());
            }
            // A survey of several blocks rounds the mean otherwise than `average` does, which shows only
            // where every class is far down in some member.
            let (members, mut centre) = (&survey.members[..], survey.centre);
            let remote = centre.max.lt(-V::Real::EXP_RANGE);
            if !tile.is_whole() && remote.any() {
                let exact = self::centre(tile, members)?;
                centre.max = V::select(remote, exact.max, centre.max);
                centre.log_sum = V::select(remote, exact.log_sum, centre.log_sum);
            }
            tile.stream(
                &mut (),
                #[inline(always)]
                |block, ()| {
                    if !block.whole {
                        block.load(members.len());
                        average(block, members);
                    }
                    for j in 0..block.len {
                        block.per_class[0][j] =
                            centre.log_probability(block.per_class[1][j]).at_most(0.0);
                    }
                    block.emit(Geometric);
                },
                |(), ()| {},
            )
        },
    )
}

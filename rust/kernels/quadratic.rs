//! The Brier and spherical scores. Each is a squared distance from the one-hot label: of `p`, and
//! half that of the unit vector `p / ‖p‖`.

use super::add_all;
use super::mutual::zero_if_identical;
use super::summary::Summary;
use super::survey::exponentiate;
use crate::Stop;
use crate::layout::Output::{self, *};
use crate::layout::{Block, PerMember, Tile};
use crate::simd::Vector;
use crate::simd::math::ln;

pub const OUTPUTS: &[Output] = &[
    BrierError,
    BrierBias,
    BrierVariance,
    SphericalError,
    SphericalBias,
    SphericalVariance,
    Spherical,
];

/// Leaves in `per_class[1]` the mean of the vectors `sᵢ = scalesᵢ eᵘ`.
#[inline(always)]
fn average<V: Vector>(block: &mut Block<V>, members: &[Summary<V>], scales: &[V]) {
    exponentiate(block, members);
    for (j, mean) in block.per_class[1][..block.len].iter_mut().enumerate() {
        *mean = V::from(0.0);
        for ((e, &scale), &weight) in block.work.column(j).zip(scales).zip(&block.weights) {
            *mean = (e * scale).mul_add(V::splat(weight), *mean);
        }
    }
}

/// `mean ‖sᵢ - y‖²`, `‖mean s - y‖²`, `mean ‖sᵢ - mean s‖²` and the sum of `mean s`.
#[inline(always)]
fn distances<V: Vector>(
    tile: &mut Tile<V>,
    members: &[Summary<V>],
    scales: &[V],
) -> Result<[V; 4], Stop> {
    let mut sums = [V::from(0.0); 4];
    tile.scan(
        &mut sums,
        #[inline(always)]
        |block, sums| {
            average(block, members, scales);
            let (label, (mut k, step)) = (block.label(), block.lanes.numbering::<V>());
            let [mut error, mut bias, mut spread, mut total] = [V::from(0.0); 4];
            for (j, &mean) in block.per_class[1][..block.len].iter().enumerate() {
                let target = V::select(k.eq(label), 1.0, 0.0);
                let [mut off_target, mut off_mean] = [V::from(0.0); 2];
                for ((e, &scale), &weight) in block.work.column(j).zip(scales).zip(&block.weights) {
                    let (miss, step) = (e * scale - target, e * scale - mean);
                    off_target = (miss * miss).mul_add(V::splat(weight), off_target);
                    off_mean = (step * step).mul_add(V::splat(weight), off_mean);
                }
                bias = (mean - target).mul_add(mean - target, bias);
                (error, spread, total, k) =
                    (error + off_target, spread + off_mean, total + mean, k + step);
            }
            for (sum, partial) in sums.iter_mut().zip([error, bias, spread, total]) {
                *sum = block.lanes.sum(partial);
            }
        },
        #[inline(always)]
        |totals, parts| add_all(totals, parts),
    )?;
    sums[2] = zero_if_identical(tile, sums[2])?;
    Ok(sums)
}

pub fn measure<V: Vector>(
    tile: &mut Tile<V>,
    members: &[Summary<V>],
    scales: &mut PerMember<V>,
) -> Result<(), Stop> {
    V::enter(
        #[inline(always)]
        || {
            scales.fit(members.len(), V::from(0.0))?;
            if tile.wants(&[BrierError, BrierBias, BrierVariance]) {
                for (scale, member) in scales.iter_mut().zip(members) {
                    *scale = member.scale;
                }
                let [error, bias, spread, _] = distances(tile, members, scales)?;
                tile.emit(BrierError, error);
                tile.emit(BrierBias, bias);
                tile.emit(BrierVariance, spread);
            }
            if tile.wants(&[SphericalError, SphericalBias, SphericalVariance, Spherical]) {
                spherical(tile, members, scales)?;
            }
            Ok(())
        },
    )
}

#[inline(always)]
fn spherical<V: Vector>(
    tile: &mut Tile<V>,
    members: &[Summary<V>],
    scales: &mut PerMember<V>,
) -> Result<(), Stop> {
    tile.scan(
        scales,
        #[inline(always)]
        |block, squares| {
            exponentiate(block, members);
            for (i, total) in squares.iter_mut().enumerate() {
                let mut sum = V::from(0.0);
                for &e in block.work.row(i) {
                    sum = e.mul_add(e, sum);
                }
                *total = block.lanes.sum(sum);
            }
        },
        #[inline(always)]
        |totals, parts| add_all(totals, parts),
    )?;
    for (scale, member) in scales.iter_mut().zip(members) {
        *scale = V::select(member.scale.is_nan(), f64::NAN, V::from(1.0) / scale.sqrt());
    }
    let [error, _, spread, total] = distances(tile, members, scales)?;
    // The root of ‖mean s + λ‖² = 1, given that ‖mean s‖² = 1 - spread.
    let classes = tile.job.classes as f64;
    let lift = spread / (total + spread.mul_add(classes, total * total).sqrt());
    let (mut bias, norm) = ([V::from(0.0)], lift.mul_add(classes, total));
    tile.scan(
        &mut bias,
        #[inline(always)]
        |block, bias| {
            if !block.whole {
                average(block, members, scales);
            }
            let (label, (mut k, step)) = (block.label(), block.lanes.numbering::<V>());
            let mut sum = V::from(0.0);
            for j in 0..block.len {
                let centre = block.per_class[1][j] + lift;
                let miss = centre - V::select(k.eq(label), 1.0, 0.0);
                sum += V::select(k.lt(block.classes.len() as f64), miss * miss, 0.0);
                (block.per_class[0][j], k) = (ln(centre / norm), k + step);
            }
            bias[0] = block.lanes.sum(sum);
            block.emit(Spherical);
        },
        #[inline(always)]
        |totals, parts| add_all(totals, parts),
    )?;
    tile.emit(SphericalError, error * 0.5);
    tile.emit(SphericalBias, bias[0] * 0.5);
    tile.emit(SphericalVariance, lift);
    Ok(())
}

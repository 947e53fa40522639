//! The Brier and spherical scores. Each is a squared distance from the one-hot label: of `p`, and
//! half that of the unit vector `p / ‖p‖`. Either vector is `sᵢ = scalesᵢ exp(zᵢ - max)`.

use super::add_all;
use super::ensemble_stats::exponentials;
use super::mutual::zero_if_identical;
use super::row_stats::RowStats;
use super::sum::ClassSums;
use crate::Stop;
use crate::layout::{Lanes, PerMember, Read, Rows, Table, Tile};
use crate::output::Output::*;
use crate::simd::Vector;
use crate::simd::math::ln;

/// Fills `targets` with the one-hot `label`, or with 0 if that is -1.
#[inline(always)]
fn one_hot<V: Vector>(lanes: Lanes, label: V, targets: &mut [V]) -> &[V] {
    let (mut k, step) = lanes.numbering::<V>();
    for target in &mut *targets {
        (*target, k) = (V::select(k.eq(label), 1.0, 0.0), k + step);
    }
    targets
}

/// `mean (sᵢ - targets)`, which keeps the digits that `mean sᵢ` would lose beside a target of 1. It also
/// fills `exps` with the members' exponentials.
#[inline(always)]
fn mean_miss<'s, V: Vector>(
    logits: Table<V>,
    (members, scales): (&[RowStats<V>], &[V]),
    exps: &mut Rows<V>,
    targets: &[V],
    [run, earlier]: [&'s mut [V]; 2],
) -> &'s mut [V] {
    let mut misses = ClassSums::new(run, earlier, members.len());
    for (i, (member, &scale)) in members.iter().zip(scales).enumerate() {
        let (weight, exps) = (logits.weight(i), exponentials(logits, i, member, exps));
        for ((miss, &e), &target) in misses.run.iter_mut().zip(exps).zip(targets) {
            *miss = (e * scale - target).mul_add(weight, *miss);
        }
        misses.advance(i);
    }
    misses.totals()
}

/// `mean ‖sᵢ - y‖²`, `‖mean s - y‖²`, `mean ‖sᵢ - mean s‖²` and the sum of `mean s`.
fn distances<V: Vector>(
    tile: &mut Tile<V>,
    members: &[RowStats<V>],
    scales: &[V],
) -> Result<[V; 4], Stop> {
    vectorised!({
        let mut sums = [V::from(0.0); 4];
        tile.scan(
            &mut sums,
            #[inline(always)]
            |block, scratch, sums| {
                let (logits, [targets, run, earlier]) =
                    (block.table(Read::Logits), scratch.rows.lend());
                let targets = one_hot(logits.lanes, logits.label(), targets);
                let means = mean_miss(
                    logits,
                    (members, scales),
                    &mut scratch.exps,
                    targets,
                    [run, earlier],
                );
                let [mut error, mut bias, mut spread, mut total] = [V::from(0.0); 4];
                for (&mean, &target) in means.iter().zip(targets) {
                    (bias, total) = (mean.mul_add(mean, bias), total + (mean + target));
                }
                for (i, &scale) in scales.iter().enumerate() {
                    let [mut off_target, mut off_mean] = [V::from(0.0); 2];
                    for ((&e, &target), &mean) in
                        scratch.exps.row(i).iter().zip(targets).zip(&*means)
                    {
                        let miss = e * scale - target;
                        off_target = miss.mul_add(miss, off_target);
                        off_mean = (miss - mean).mul_add(miss - mean, off_mean);
                    }
                    error = off_target.mul_add(logits.weight(i), error);
                    spread = off_mean.mul_add(logits.weight(i), spread);
                }
                for (sum, partial) in sums.iter_mut().zip([error, bias, spread, total]) {
                    *sum = logits.lanes.sum(partial);
                }
            },
            #[inline(always)]
            |totals, parts| add_all(totals, parts),
        )?;
        sums[2] = zero_if_identical(tile, sums[2])?;
        Ok(sums)
    })
}

pub fn brier<V: Vector>(
    tile: &mut Tile<V>,
    members: &[RowStats<V>],
    scales: &mut PerMember<V>,
) -> Result<(), Stop> {
    vectorised!({
        scales.fit(members.len(), V::from(0.0))?;
        for (scale, member) in scales.iter_mut().zip(members) {
            *scale = member.scale;
        }
        let [error, bias, spread, _] = distances(tile, members, scales)?;
        tile.emit(BrierError, error);
        tile.emit(BrierBias, bias);
        tile.emit(BrierVariance, spread);
        Ok(())
    })
}

pub fn spherical<V: Vector>(
    tile: &mut Tile<V>,
    members: &[RowStats<V>],
    scales: &mut PerMember<V>,
) -> Result<(), Stop> {
    vectorised!({
        scales.fit(members.len(), V::from(0.0))?;
        tile.scan(
            scales,
            #[inline(always)]
            |block, scratch, squares| {
                let logits = block.table(Read::Logits);
                for (i, (member, total)) in members.iter().zip(squares.iter_mut()).enumerate() {
                    let mut sum = V::from(0.0);
                    for &e in exponentials(logits, i, member, &mut scratch.exps) {
                        sum = e.mul_add(e, sum);
                    }
                    *total = logits.lanes.sum(sum);
                }
            },
            #[inline(always)]
            |totals, parts| add_all(totals, parts),
        )?;
        for (scale, member) in scales.iter_mut().zip(members) {
            *scale = V::select(member.scale.is_nan(), f64::NAN, V::from(1.0) / scale.sqrt());
        }
        let [error, _, spread, total] = distances(tile, members, scales)?;
        // The pool is `mean s + lift`, with the lift that gives it norm 1. As `‖mean s‖² = 1 - spread`,
        // that is the root of a quadratic.
        let classes = tile.job.classes as f64;
        let lift = spread / (total + spread.mul_add(classes, total * total).sqrt());
        tile.emit(SphericalError, error * 0.5);
        tile.emit(SphericalVariance, lift);
        if tile.wants(SphericalBias) {
            let distance = pool_distance(tile, (members, scales), lift)?;
            tile.emit(SphericalBias, distance * 0.5);
        }
        if tile.wants(Spherical) {
            emit_pool(tile, (members, scales), lift, lift.mul_add(classes, total))?;
        }
        Ok(())
    })
}

/// The squared distance of the spherical pool from the label.
#[inline(always)]
fn pool_distance<V: Vector>(
    tile: &mut Tile<V>,
    vectors: (&[RowStats<V>], &[V]),
    lift: V,
) -> Result<V, Stop> {
    tile.sum(
        #[inline(always)]
        |block, scratch| {
            let (logits, [targets, run, earlier]) =
                (block.table(Read::Logits), scratch.rows.lend());
            let targets = one_hot(logits.lanes, logits.label(), targets);
            let ((mut k, step), mut squares) = (logits.lanes.numbering::<V>(), V::from(0.0));
            for miss in mean_miss(logits, vectors, &mut scratch.exps, targets, [run, earlier]) {
                let lifted = (*miss + lift).unless(!k.lt(logits.classes.len() as f64));
                (squares, k) = (lifted.mul_add(lifted, squares), k + step);
            }
            squares
        },
    )
}

/// Emits the logarithm of the spherical pool, divided by its `sum`.
#[inline(always)]
fn emit_pool<V: Vector>(
    tile: &mut Tile<V>,
    vectors: (&[RowStats<V>], &[V]),
    lift: V,
    sum: V,
) -> Result<(), Stop> {
    tile.scan(
        &mut (),
        #[inline(always)]
        |block, scratch, ()| {
            let (logits, [zeros, run, earlier]) = (block.table(Read::Logits), scratch.rows.lend());
            zeros.fill(V::from(0.0));
            let pool = mean_miss(logits, vectors, &mut scratch.exps, zeros, [run, earlier]);
            for entry in &mut *pool {
                *entry = ln((*entry + lift) / sum);
            }
            logits.emit(Spherical, pool);
        },
        |(), ()| {},
    )
}

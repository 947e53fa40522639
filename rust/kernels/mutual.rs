//! Divergences between the members and their arithmetic pool, as sums of non-negative terms.

use super::add_all;
use super::arithmetic::{log_exact, log_floored, mix};
use super::summary::Summary;
use crate::Stop;
use crate::layout::Output::*;
use crate::layout::{Tile, logits};
use crate::simd::math::{NEAR_ZERO, exp, ln, remainder_near_zero};
use crate::simd::{Mask, Real, Vector};

/// One class's share of KL(p‖q): `p (eˣ - 1 - x)` for a finite `x = ln(q / p)`.
///
/// The usual `-p x` has either sign, and its sum cancels. This adds `q - p`, which sums to 0.
#[inline(always)]
pub fn kl_term<V: Vector>(p: V, q: V, x: V) -> V {
    V::select(x.abs().lt(NEAR_ZERO), p * remainder_near_zero::<V, false>(x), (-p).mul_add(x, q - p))
}

/// [`kl_term`] for any `x`, where `p` or `q` may be masked or have underflowed.
#[inline(always)]
pub fn masked_kl_term<V: Vector>(p: V, log_p: V, q: V, x: V) -> V {
    let mut term = kl_term(p, q, x);
    let masked = x.lt(-1e12);
    if masked.any() {
        // Terms for masks of `finfo.min` must not sum to infinity, and count even where p is too
        // small for a float.
        let depth = (-x).min(V::Real::LARGEST * (1.0 - V::Real::TOLERANCE / 30.0));
        let faint = log_p.lt(40.0 - V::Real::EXP_RANGE);
        let product = V::select(faint, exp(log_p + ln(depth)), p * (depth - 1.0));
        term = V::select(masked, V::select(x.eq(f64::NEG_INFINITY), -x, product), term);
    }
    V::select(log_p.eq(f64::NEG_INFINITY), q, term)
}

/// `value`, but exactly 0 for instances whose members are identical, and never negative.
#[inline(always)]
pub fn zero_if_identical<V: Vector>(tile: &mut Tile<V>, value: V) -> Result<V, Stop> {
    let value = value.at_least(0.0);
    // Identical members give no more than the square of a few roundings.
    if !value.lt(1e4 * V::Real::ROUNDING * V::Real::ROUNDING).any() {
        return Ok(value);
    }
    let mut differences = [V::from(0.0)];
    tile.scan(
        &mut differences,
        #[inline(always)]
        |block, differences| {
            let mut differ = V::from(0.0).is_nan();
            for i in 1..block.weights.len() {
                for (&z, &first) in block.values.row(i).iter().zip(block.values.row(0)) {
                    differ = differ | !z.eq(first);
                }
            }
            differences[0] = block.lanes.sum(V::select(differ, 1.0, 0.0));
        },
        #[inline(always)]
        |totals, parts| add_all(totals, parts),
    )?;
    Ok(V::select(differences[0].eq(0.0) & !value.is_nan(), 0.0, value))
}

/// Emits the reverse and pairwise divergences, and returns the mutual information. Only the directions
/// wanted are summed.
pub fn measure<V: Vector>(
    tile: &mut Tile<V>,
    members: &[Summary<V>],
    forward_wanted: bool,
    reverse_wanted: bool,
) -> Result<V, Stop> {
    V::enter(
        #[inline(always)]
        || {
            let mut sums = [V::from(0.0); 2];
            tile.scan(
                &mut sums,
                #[inline(always)]
                |block, sums| {
                    mix(block, members);
                    let logits = logits!(block);
                    let [mut forward, mut reverse] = [V::from(0.0); 2];
                    for (j, &a) in block.per_class[1][..block.len].iter().enumerate() {
                        let rows = || {
                            logits
                                .column(j)
                                .zip(block.work.column(j))
                                .zip(members)
                                .zip(&block.weights)
                        };
                        if forward_wanted {
                            let (log_a, mut sum) = (log_floored(a), V::from(0.0));
                            for (((z, e), member), &weight) in rows() {
                                // The floor keeps x finite where p is 0.
                                let u = (z - member.max).max(-2.0 * V::Real::EXP_RANGE);
                                let term =
                                    kl_term(e * member.scale, a, (log_a - u) + member.log_sum);
                                sum = term.mul_add(V::splat(weight), sum);
                            }
                            forward += sum;
                        }
                        if reverse_wanted {
                            let (log_a, mut sum) =
                                (log_exact(a, j, logits, members, &block.weights), V::from(0.0));
                            for (((z, e), member), &weight) in rows() {
                                let x = ((z - member.max) - log_a) - member.log_sum;
                                sum = masked_kl_term(a, log_a, e * member.scale, x)
                                    .mul_add(V::splat(weight), sum);
                            }
                            reverse += sum;
                        }
                    }
                    *sums = [block.lanes.sum(forward), block.lanes.sum(reverse)];
                },
                #[inline(always)]
                |totals, parts| add_all(totals, parts),
            )?;
            for (sum, wanted) in sums.iter_mut().zip([forward_wanted, reverse_wanted]) {
                if wanted {
                    *sum = zero_if_identical(tile, *sum)?;
                }
            }
            tile.emit(ReverseMutualInformation, sums[1]);
            tile.emit(PairwiseKl, sums[0] + sums[1]);
            Ok(sums[0])
        },
    )
}

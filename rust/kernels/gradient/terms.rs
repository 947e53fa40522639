//! The terms t of each gradient `t - c p`, for one member's probabilities p in one block.
//!
//! | Function | t |
//! |---|---|
//! | log-sum-exp | `p` |
//! | cross entropy | `p - onehot` |
//! | entropy | `-p ln p` |
//! | KL(p‖q) | `p ln(p / q)` |
//! | KL(q‖p), and Bregman Information with q the geometric pool | `p - q` |
//! | Jensen-Shannon, with m the mixture | `p ln(p / m)` |
//!
//! A constant added to a logarithm here only changes c. So each logarithm is measured from its value at
//! the top class. That class of a confident row then has t = 0, and its entry is minus the sum of the
//! others, where the plain formula would subtract two numbers near 1.

use super::start::Start;
use crate::kernels::geometric::mean_logits;
use crate::kernels::row_stats::RowStats;
use crate::kernels::sum::ClassSums;
use crate::layout::{Rows, Table};
use crate::output::Output::{self, *};
use crate::simd::math::{
    Logarithm, Reduced, add_remainder_near_zero, boosted, exp, is_near_zero, ln, two_difference,
    vanishing,
};
use crate::simd::{Mask, Real, Vector, fitted_pipeline, pipeline};

/// Fills `p` with those of member `i`.
#[inline(never)]
fn probabilities<V: Vector>(logits: Table<V>, i: usize, stats: &RowStats<V>, p: &mut [V]) {
    vectorised!({
        let (row, stats, mut prefetcher) = (logits.row(i), *stats, logits.prefetcher(i));
        pipeline(
            p.len(),
            #[inline(always)]
            |j| {
                prefetcher.fetch::<V>();
                stats.log_probability(row.get(j)).at_least(vanishing::<V>())
            },
            #[inline(always)]
            |_, log| Reduced::new(log, boosted(0.0)),
            #[inline(always)]
            |j, log| p[j] = log.exp(),
        )
    })
}

/// `a - b`, given also `x = ln(a / b)`, which near 0 holds more digits. x may be NaN.
#[inline(always)]
fn difference<V: Vector>(a: V, b: V, x: V) -> V {
    V::select(is_near_zero(x), add_remainder_near_zero::<V, false>(b * x, b, x), a - b)
}

/// The steps from another row's logits to a member's own, less the step for one pair of logits. Each
/// subtraction keeps its rounding error, so the rows may lie at any levels.
#[derive(Clone, Copy)]
struct Steps<V>((V, V));

impl<V: Vector> Steps<V> {
    #[inline(always)]
    fn new(own: V, other: V) -> Self {
        Steps(two_difference(own, other))
    }

    #[inline(always)]
    fn at(self, own: V, other: V) -> V {
        let (high, low) = two_difference(own, other);
        (high - self.0.0) + (low - self.0.1)
    }
}

/// Fills `p` for member `i`, and `t` with p less the `reference`. `log_ratio` gives the logarithm of their
/// ratio, or NaN. It holds the digits that subtracting would lose, and spares an exponential.
#[inline(always)]
fn differences<V: Vector>(
    (logits, i, stats): (Table<V>, usize, &RowStats<V>),
    reference: &[V],
    log_ratio: impl Fn(usize) -> V,
    [p, t]: [&mut [V]; 2],
) {
    // Within this, a reference that underflowed leaves out less than 1e-32. Other classes are redone.
    const MOST: f64 = 12.0;
    let (p, reference, mut prefetcher) =
        (&mut p[..t.len()], &reference[..t.len()], logits.prefetcher(i));
    let mut ordinary = V::from(0.0).eq(0.0);
    fitted_pipeline::<V, _, _>(
        t.len(),
        #[inline(always)]
        |j| {
            prefetcher.fetch::<V>();
            let x = log_ratio(j);
            ordinary = ordinary & x.abs().lt(MOST);
            x
        },
        #[inline(always)]
        |_, x| Reduced::new(x, boosted(0.0)),
        #[inline(always)]
        |j, x| {
            t[j] = x.exp_m1() * reference[j];
            p[j] = t[j] + reference[j];
        },
    );
    for j in 0..if ordinary.all() { 0 } else { t.len() } {
        let ordinary = log_ratio(j).abs().lt(MOST);
        if !ordinary.all() {
            let own = exp(stats.log_probability(logits.row(i).get(j)));
            (p[j], t[j]) =
                (V::select(ordinary, p[j], own), V::select(ordinary, t[j], own - reference[j]));
        }
    }
}

/// Fills `p` and `t` for member `i`, for any function but Bregman Information.
#[inline(never)]
pub fn fill<V: Vector>(
    of: Output,
    logits: Table<V>,
    start: &Start<V>,
    i: usize,
    rows: [&mut [V]; 4],
) {
    let [p, t, spare, ratios] = rows;
    vectorised!({
        let (row, stats, p) = (logits.row(i), start.members[i], &mut p[..t.len()]);
        if of == KlDivergence && i == 1 {
            let (first, shift) = (logits.row(0), start.anchors[1].shift);
            let steps = Steps::new(stats.max, start.members[0].max);
            probabilities(logits, 0, &start.members[0], spare);
            let ratios = &mut ratios[..t.len()];
            for (j, x) in ratios.iter_mut().enumerate() {
                *x = steps.at(row.get(j), first.get(j)).mul_add(stats.inverse_temperature, -shift);
            }
            return differences(
                (logits, i, &stats),
                spare,
                #[inline(always)]
                |j| ratios[j],
                [p, t],
            );
        }
        probabilities(logits, i, &stats, p);
        match of {
            Logsumexp => t.copy_from_slice(p),
            LogError => {
                let (label, (mut k, step)) = (logits.label(), logits.lanes.numbering::<V>());
                let log = stats.log_probability(logits.lanes.pick(row, label));
                let at_label = difference(exp(log), V::from(1.0), log);
                for (t, &p) in t.iter_mut().zip(&*p) {
                    (*t, k) = (V::select(k.eq(label), at_label, p), k + step);
                }
            }
            ExpectedEntropy => {
                for (j, t) in t.iter_mut().enumerate() {
                    *t = p[j] * (-stats.gap(row.get(j))).min(V::Real::LARGEST);
                }
            }
            KlDivergence => kl_by_first(logits, start, p, t),
            _ => jensen_shannon(logits, start, i, p, [t, spare]),
        }
    })
}

#[inline(always)]
fn kl_by_first<V: Vector>(logits: Table<V>, start: &Start<V>, p: &[V], t: &mut [V]) {
    let (first, second, mut prefetcher) = (logits.row(0), logits.row(1), logits.prefetcher(1));
    let own = start.members[0];
    let steps = Steps::new(own.max, start.anchors[0].opposite);
    for (j, t) in t.iter_mut().enumerate() {
        prefetcher.fetch::<V>();
        let d = steps.at(first.get(j), second.get(j)) * own.inverse_temperature;
        let underflowed = p[j].eq(0.0);
        *t = (p[j] * d).unless(underflowed);
        // Against a mask, a class counts even if its probability is too small for a float.
        let lost = underflowed & !d.abs().lt(1e6);
        if lost.any() {
            let log = own.log_probability(first.get(j));
            let size = exp(log + ln(d.abs())).unless(log.eq(f64::NEG_INFINITY));
            *t = V::select(lost, V::select(d.lt(0.0), -size, size), *t);
        }
    }
}

/// With r the odds that the mixture drew a class from the other member, `ln(p / m)` is `-ln(1 + r)` and a
/// constant.
#[inline(always)]
fn jensen_shannon<V: Vector>(
    logits: Table<V>,
    start: &Start<V>,
    i: usize,
    p: &[V],
    [t, spare]: [&mut [V]; 2],
) {
    let (own, other, opposite) =
        (start.members[i], start.members[1 - i], start.anchors[i].opposite);
    let (row, other_row, mut prefetcher) =
        (logits.row(i), logits.row(1 - i), logits.prefetcher(1 - i));
    let prior = ln(logits.weight(1 - i) / logits.weight(i)) + (own.log_sum - other.log_sum);
    macro_rules! log_odds {
        ($own:expr, $other:expr) => {
            ((other.gap($other) - own.gap($own)) + prior)
                .within(vanishing::<V>(), V::Real::EXP_RANGE)
        };
    }
    pipeline(
        t.len(),
        #[inline(always)]
        |j| {
            prefetcher.fetch::<V>();
            log_odds!(row.get(j), other_row.get(j))
        },
        #[inline(always)]
        |_, log| Reduced::new(log, boosted(0.0)),
        #[inline(always)]
        |j, log| t[j] = log.exp(),
    );
    let (at_top, steps) = (exp(log_odds!(own.max, opposite)), Steps::new(own.max, opposite));
    let (unit, excess) = (V::from(1.0) / (at_top + 1.0), &mut spare[..t.len()]);
    // Three short loops keep the CPU busier than one long chain of dependent operations.
    for (j, step) in excess.iter_mut().enumerate() {
        *step = steps.at(row.get(j), other_row.get(j)) * -own.inverse_temperature;
    }
    for (excess, odds) in excess.iter_mut().zip(&mut *t) {
        (*excess, *odds) = (difference(*odds, at_top, *excess) * unit, odds.mul_add(unit, unit));
    }
    pipelined_logs(t, excess, p);
}

/// Turns each ratio into `-p ln(ratio)`. `excess` is each less 1, with more digits.
#[inline(always)]
fn pipelined_logs<V: Vector>(ratios: &mut [V], excess: &[V], p: &[V]) {
    let ratios = std::cell::Cell::from_mut(ratios).as_slice_of_cells();
    let (excess, p) = (&excess[..ratios.len()], &p[..ratios.len()]);
    fitted_pipeline::<V, _, _>(
        ratios.len(),
        #[inline(always)]
        |j| Logarithm::new(ratios[j].get(), excess[j]),
        #[inline(always)]
        |_, log| log,
        #[inline(always)]
        |j, log| ratios[j].set(-p[j] * log.finish().value),
    );
}

/// One block of the geometric pool g, and the members' steps from the first. `ln(pᵢ / g)` is a member's step
/// less the mean step, and a constant.
pub struct Centre<'s, V> {
    pool: &'s [V],
    steps: &'s Rows<V>,
    mean_steps: &'s [V],
}

impl<'s, V: Vector> Centre<'s, V> {
    #[inline(never)]
    pub fn of(
        logits: Table<V>,
        start: &Start<V>,
        steps: &'s mut Rows<V>,
        [pool, mean_steps]: [&'s mut [V]; 2],
        earlier: &mut [V],
    ) -> Self {
        vectorised!({
            let means = mean_logits(logits, start.members, [&mut *mean_steps, &mut *earlier]);
            for (g, &mean) in pool.iter_mut().zip(&*means) {
                *g = exp(start.centre.log_probability(mean));
            }
            // Equal weights count as 1, so that a member just between the others has exactly the mean step.
            let (first, mut total) = (logits.row(0), 1.0);
            let mut sums = ClassSums::new(&mut *mean_steps, earlier, start.members.len());
            steps.row_mut(0).fill(V::from(0.0));
            for (i, member) in logits.job.members.iter().enumerate().skip(1) {
                let origin = Steps::new(start.members[i].max, start.members[0].max);
                let (row, weight) = (logits.row(i), member.weight / logits.job.members[0].weight);
                for (j, (step, sum)) in steps.row_mut(i).iter_mut().zip(&mut *sums.run).enumerate()
                {
                    *step = origin.at(row.get(j), first.get(j));
                    *sum = step.mul_add(weight, *sum);
                }
                sums.advance(i);
                total += weight;
            }
            for step in sums.totals() {
                *step = *step / V::from(total);
            }
            Centre { pool, steps, mean_steps }
        })
    }

    /// Fills `p` and `t` for member `i`.
    #[inline(never)]
    pub fn terms(&self, logits: Table<V>, start: &Start<V>, i: usize, [p, t]: [&mut [V]; 2]) {
        vectorised!({
            let (stats, shift) = (start.members[i], start.anchors[i].shift);
            let (steps, means) = (&self.steps.row(i)[..t.len()], &self.mean_steps[..t.len()]);
            differences(
                (logits, i, &stats),
                self.pool,
                #[inline(always)]
                |j| (steps[j] - means[j]).mul_add(stats.inverse_temperature, -shift),
                [p, t],
            )
        })
    }
}

//! A look at the first values of each member, which shows for nearly all logits that they are logits.
//!
//! It only spares small calls the guard in `_boundary/probabilities.py`, which decides the rest. So it
//! may suspect logits, but must never clear what that guard would refuse.

use crate::layout::{Axes, Source};
use crate::simd::{InstructionSet, Real, Task, Vector, dispatch};

/// How many values of each member are looked at.
const HEAD: usize = 32;
/// Rounding takes no probability beyond these.
const UNIT: [f64; 2] = [-1e-4, 1.01];
/// Nor the sum of a row of percentages beyond these.
const PERCENT: [f64; 2] = [94.0, 106.0];
/// The shortest row that is taken for sorted top log-probabilities.
const LEAST_TOP: usize = 5;

/// The members that may hold probabilities. The first is also among them if it may hold percentages
/// along any axis, or sorted log-probabilities, or starts with a row that is missing or padding.
///
/// # Safety
/// `axes`, the lengths and strides of `(members, ..., width)`, describe readable numbers at `source`.
pub unsafe fn suspects(source: Source, axes: &[(usize, isize)]) -> Vec<usize> {
    if axes.len() < 2 || axes.iter().any(|&(len, _)| len == 0) {
        return Vec::new();
    }
    dispatch::<f64, 2, _>(InstructionSet::Scalar, Look { source, axes })
}

struct Look<'a> {
    source: Source,
    axes: &'a [(usize, isize)],
}

impl Task for Look<'_> {
    type Output = Vec<usize>;

    fn run<V: Vector>(self) -> Vec<usize> {
        let at = |offset: isize| {
            let mut number = [V::Real::default()];
            // SAFETY: every offset below is made from `axes`, for which `suspects` vouches.
            unsafe { self.source.read::<V>(offset, 0, &mut number) };
            number[0].wide()
        };
        let along = |(len, stride): (usize, isize)| (0..len).map(move |i| at(i as isize * stride));
        let (members, between) = self.axes[0];
        let within = Axes::new(self.axes[1..].iter().copied());
        let head = |member: usize| {
            let offsets = (0..within.count().min(HEAD)).map(|i| within.run(i).0);
            offsets.map(move |offset| at(member as isize * between + offset))
        };
        let row = self.axes[self.axes.len() - 1];
        let first_in_doubt = along(row).take(HEAD).any(|z| z.is_nan() || z == f64::INFINITY)
            || (row.0 > 1 && along(row).take(HEAD).all(|z| z == at(0)))
            || self.axes.iter().any(|&axis| may_be_percentages(along(axis)))
            || (row.0 >= LEAST_TOP && may_be_top(along(row).take(HEAD)));
        let rules_out = |z: f64| z.is_finite() && !(UNIT[0]..=UNIT[1]).contains(&z);
        (0..members).filter(|&i| (i == 0 && first_in_doubt) || !head(i).any(rules_out)).collect()
    }
}

fn may_be_percentages(values: impl Iterator<Item = f64>) -> bool {
    let mut sum = 0.0;
    for value in values {
        sum += value;
        if value < UNIT[0] || sum > PERCENT[1] {
            return false;
        }
    }
    sum >= PERCENT[0]
}

fn may_be_top(row: impl DoubleEndedIterator<Item = f64> + Clone) -> bool {
    row.clone().all(|z| z <= 0.0) && (row.clone().is_sorted() || row.rev().is_sorted())
}

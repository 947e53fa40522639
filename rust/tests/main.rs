//! Each test runs on every instruction set that the CPU has. Accuracy on hard inputs is tested from
//! Python, against mpmath.

mod first_look;
mod math;
mod passes;
mod select;
mod tails;

use bregma_kernels::simd::InstructionSet;

fn sets() -> impl Iterator<Item = InstructionSet> {
    InstructionSet::ALL.into_iter().filter(|set| set.is_available())
}

/// Numbers in `[0, 1)` that fill it evenly and in no order.
fn scattered() -> impl Iterator<Item = f64> {
    (1..).map(|i: u64| {
        (i.wrapping_mul(i).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 11) as f64 / 2f64.powi(53)
    })
}

//! The array kernels of bregma. Each layer uses only those listed before it.
//!
//! - [`simd`]: vectors on the instruction set chosen at run time, and their exponential and logarithm.
//! - [`float_mode`]: the default floating-point mode, whatever the caller has set.
//! - [`team`]: threads, and stopping them.
//! - [`output`]: the names of the results.
//! - [`layout`]: any array's values as aligned blocks of vectors.
//! - [`kernels`]: the measures. They know neither threads nor strides.
//! - [`worker`]: one thread's passes over its instances.
//! - [`driver`], [`select`] and [`ranking`]: whole jobs on logits and on scores.
//! - [`running`]: copies and means of members that arrive one at a time.
//! - [`first_look`]: whether an array is plainly one of logits.

#[macro_use]
pub mod simd;

pub mod driver;
pub mod first_look;
pub mod float_mode;
pub mod kernels;
pub mod layout;
pub mod output;
pub mod ranking;
pub mod running;
pub mod select;
pub mod team;
pub mod worker;

/// Why a job stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Interrupted,
    OutOfMemory,
    /// The first instance whose label is neither a class nor ignored.
    BadLabel(usize),
    /// The first instance with a row that is no probability distribution.
    NotProbabilities(usize),
}

impl From<std::collections::TryReserveError> for Stop {
    fn from(_: std::collections::TryReserveError) -> Self {
        Stop::OutOfMemory
    }
}

/// `vec![value; len]`, but running out of memory is an error and not an abort.
#[inline(always)]
pub(crate) fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>, Stop> {
    let mut values = Vec::new();
    values.try_reserve_exact(len)?;
    values.extend(std::iter::repeat_n(value, len));
    Ok(values)
}

//! What a scan carries from block to block.

use std::ops::{Deref, DerefMut};

use crate::{Stop, filled};

/// Like `Clone`, but running out of memory is an error and not an abort.
pub trait State: Sized + Send + Sync {
    fn duplicate(&self) -> Result<Self, Stop>;
}

impl<T: Copy + Send + Sync> State for T {
    fn duplicate(&self) -> Result<Self, Stop> {
        Ok(*self)
    }
}

/// Values of which there are more with more members. A small call would spend half its time making
/// those of the kernels that it never runs, so each makes its own when it starts.
pub struct PerMember<T>(Vec<T>);

impl<T: Copy> PerMember<T> {
    pub const NONE: Self = PerMember(Vec::new());

    #[inline(always)]
    pub fn new(len: usize, value: T) -> Result<Self, Stop> {
        filled(len, value).map(PerMember)
    }

    /// Makes `len` copies of `value`, unless there are that many values already.
    #[inline(always)]
    pub fn fit(&mut self, len: usize, value: T) -> Result<(), Stop> {
        if self.0.len() != len {
            *self = Self::new(len, value)?;
        }
        Ok(())
    }
}

impl<T: Copy + Send + Sync> State for PerMember<T> {
    fn duplicate(&self) -> Result<Self, Stop> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.len())?;
        values.extend_from_slice(self);
        Ok(PerMember(values))
    }
}

impl<T> Deref for PerMember<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T> DerefMut for PerMember<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

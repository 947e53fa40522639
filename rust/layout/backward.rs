//! What a backward pass is given besides the logits, and where its gradients go.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Kind;
use crate::output::Output;
use crate::simd::{Real, Vector};

pub struct Backward<'a> {
    /// The function whose gradient is wanted.
    pub of: Output,
    /// For each instance, the derivative of the caller's loss by that function's value.
    pub upstream: &'a [f64],
    /// What the forward pass gave as [`Output::Normalisers`], or nothing.
    pub normalisers: &'a [f32],
    /// For each member, if its gradient is wanted.
    pub gradients: Vec<Option<Gradient>>,
}

/// An aligned, C-ordered array of floats, with an element for each stored value of one member.
#[derive(Clone, Copy)]
pub struct Gradient {
    pub base: *mut u8,
    pub kind: Kind,
}

// SAFETY: this is only an address. Writing through it is `unsafe`, and threads write disjoint parts.
unsafe impl Send for Gradient {}
// SAFETY: as for `Send`.
unsafe impl Sync for Gradient {}

impl Gradient {
    /// Stores `values` from element `start` on, rounded to the nearest of the array's type.
    ///
    /// # Safety
    /// Those elements exist, and no other thread touches them.
    #[inline(never)]
    pub(super) unsafe fn write<V: Vector>(self, start: usize, values: &[V::Real]) {
        macro_rules! target {
            ($type:ty) => {
                // SAFETY: by this function's contract.
                unsafe {
                    std::slice::from_raw_parts_mut(
                        self.base.cast::<$type>().add(start),
                        values.len(),
                    )
                }
            };
        }
        macro_rules! each {
            ($type:ty, |$value:ident| $converted:expr) => {
                for (element, value) in target!($type).iter_mut().zip(values) {
                    let $value = value.wide();
                    *element = $converted;
                }
            };
        }
        vectorised!(match self.kind {
            Kind::F64 => each!(f64, |value| value),
            Kind::F32 => each!(f32, |value| value as f32),
            Kind::Bf16 => each!(bf16, |value| bf16::from_f32(value as f32)),
            Kind::F16 => {
                let mut singles = [0.0; 64];
                for (halves, run) in target!(f16).chunks_mut(64).zip(values.chunks(64)) {
                    for (single, value) in singles.iter_mut().zip(run) {
                        *single = value.wide() as f32;
                    }
                    halves.convert_from_f32_slice(&singles[..run.len()]);
                }
            }
            _ => unreachable!("only floats have gradients"),
        })
    }

    /// Stores `len` zeros from element `start` on.
    ///
    /// # Safety
    /// As for [`Gradient::write`].
    pub(super) unsafe fn clear(self, start: usize, len: usize) {
        // SAFETY: by this function's contract.
        unsafe { self.base.add(start * self.kind.size()).write_bytes(0, len * self.kind.size()) }
    }
}

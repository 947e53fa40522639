//! Result arrays.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkType {
    F32,
    F64,
    I64,
    Bool,
}

/// How NaN is stored among booleans, until a retry replaces it.
const UNDECIDED: u8 = 2;

/// An aligned, C-ordered result array.
#[derive(Clone, Copy, Debug)]
pub struct Sink {
    pub base: *mut u8,
    pub kind: SinkType,
}

// SAFETY: a sink is only an address. Writing through it is `unsafe`, and threads write disjoint parts.
unsafe impl Send for Sink {}
// SAFETY: as for `Send`.
unsafe impl Sync for Sink {}

impl Sink {
    /// Stores `values` from element `start` on. NaN becomes -1 in an integer array.
    ///
    /// # Safety
    /// Those elements exist, and no other thread touches them.
    #[inline(always)]
    pub(super) unsafe fn write(&self, start: usize, values: impl Iterator<Item = f64>) {
        macro_rules! store {
            ($type:ty, |$value:ident| $converted:expr) => {{
                let first = self.base.cast::<$type>().wrapping_add(start);
                for (i, $value) in values.enumerate() {
                    // SAFETY: by this function's contract.
                    unsafe { first.add(i).write($converted) };
                }
            }};
        }
        match self.kind {
            SinkType::F32 => store!(f32, |value| value as f32),
            SinkType::F64 => store!(f64, |value| value),
            SinkType::I64 => store!(i64, |value| if value.is_nan() { -1 } else { value as i64 }),
            SinkType::Bool => store!(u8, |value| u8::from(value != 0.0) + u8::from(value.is_nan())),
        }
    }

    /// Whether NaN was stored as element `index`.
    ///
    /// # Safety
    /// That element exists and was written, and no other thread touches it.
    pub(super) unsafe fn is_nan(&self, index: usize) -> bool {
        // SAFETY: by this function's contract.
        unsafe {
            match self.kind {
                SinkType::F32 => self.base.cast::<f32>().add(index).read().is_nan(),
                SinkType::F64 => self.base.cast::<f64>().add(index).read().is_nan(),
                SinkType::I64 => self.base.cast::<i64>().add(index).read() < 0,
                SinkType::Bool => self.base.add(index).read() == UNDECIDED,
            }
        }
    }
}

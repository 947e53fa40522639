//! What is to be read, and where the results go.

use super::{Axes, Source};

macro_rules! outputs {
    ($($variant:ident = $name:literal,)*) => {
        /// The results on offer. `python/bregma/_backends/outputs.py` defines them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Output { $($variant,)* }

        impl Output {
            pub const ALL: &[Output] = &[$(Output::$variant,)*];

            pub fn name(self) -> &'static str {
                [$($name,)*][self as usize]
            }
        }
    };
}

outputs! {
    BregmanInformation = "bregman_information",
    Jackknife = "jackknife",
    KlDivergence = "kl_divergence",
    MutualInformation = "mutual_information",
    ReverseMutualInformation = "reverse_mutual_information",
    PairwiseKl = "pairwise_kl",
    Entropy = "entropy",
    Confidence = "confidence",
    Prediction = "prediction",
    Logsumexp = "logsumexp",
    ExpectedEntropy = "expected_entropy",
    BrierVariance = "brier_variance",
    SphericalVariance = "spherical_variance",
    LogError = "log_error",
    LogBias = "log_bias",
    BrierError = "brier_error",
    BrierBias = "brier_bias",
    SphericalError = "spherical_error",
    SphericalBias = "spherical_bias",
    Arithmetic = "arithmetic",
    Geometric = "geometric",
    Spherical = "spherical",
}

impl Output {
    /// A set of outputs, one bit each.
    #[inline(always)]
    pub const fn set(outputs: &[Output]) -> u32 {
        match outputs {
            [] => 0,
            [first, rest @ ..] => 1 << *first as u32 | Self::set(rest),
        }
    }

    pub fn needs_labels(self) -> bool {
        (Output::LogError as u8..=Output::SphericalBias as u8).contains(&(self as u8))
    }

    pub fn is_per_class(self) -> bool {
        self as u8 >= Output::Arithmetic as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkType {
    F32,
    F64,
    I64,
}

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
            ($type:ty, $convert:expr) => {
                for (i, value) in values.enumerate() {
                    // SAFETY: by this function's contract.
                    unsafe { self.base.cast::<$type>().add(start + i).write($convert(value)) };
                }
            };
        }
        match self.kind {
            SinkType::F32 => store!(f32, |value| value as f32),
            SinkType::F64 => store!(f64, |value| value),
            SinkType::I64 => {
                store!(i64, |value: f64| if value.is_nan() { -1 } else { value as i64 })
            }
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
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub source: Source,
    pub class_stride: isize,
    /// Its instance axes, as an index into [`Job::axes`].
    pub axes: usize,
    /// Positive. The weights of a job sum to 1.
    pub weight: f64,
}

#[derive(Clone, Copy)]
pub struct Labels<'a> {
    /// One per instance.
    pub values: &'a [i64],
    pub ignored: Option<i64>,
}

pub struct Job<'a> {
    /// At least one, and the heaviest first: kernels measure steps from it.
    pub members: Vec<Member>,
    /// At least one, all with the same count.
    pub axes: Vec<Axes>,
    pub classes: usize,
    /// Whether the fast kernels compute in `f32`.
    pub in_float32: bool,
    pub probs: bool,
    /// How far a row of probabilities may miss a sum of 1.
    pub sum_tolerance: f64,
    /// One stored value stands for two classes: z for `[0, z]`, and p for `[1 - p, p]`.
    pub binary: bool,
    pub labels: Option<Labels<'a>>,
    /// By [`Output`].
    pub sinks: [Option<Sink>; Output::ALL.len()],
}

impl Job<'_> {
    pub fn instances(&self) -> usize {
        self.axes[0].count()
    }

    /// How many logits there are.
    pub fn size(&self) -> usize {
        self.instances().saturating_mul(self.members.len()).saturating_mul(self.classes)
    }

    /// The stored value of a masked class.
    #[inline(always)]
    pub fn masked(&self) -> f64 {
        if self.probs { 0.0 } else { f64::NEG_INFINITY }
    }

    /// The set of outputs that have a sink.
    pub fn wanted(&self) -> u32 {
        self.sinks.iter().rev().fold(0, |set, sink| set << 1 | u32::from(sink.is_some()))
    }

    /// The label of `instance`, unless there is none or it is ignored.
    #[inline(always)]
    pub fn label(&self, instance: usize) -> Option<i64> {
        let labels = self.labels?;
        Some(labels.values[instance]).filter(|&label| Some(label) != labels.ignored)
    }
}

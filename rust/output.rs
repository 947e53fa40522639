//! The names of the results on offer. `python/bregma/_backends/outputs.py` defines them.

macro_rules! outputs {
    ($($variant:ident = $name:literal,)*) => {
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
    MutualInformation = "mutual_information",
    ReverseMutualInformation = "reverse_mutual_information",
    PairwiseKl = "pairwise_kl",
    Entropy = "entropy",
    ExpectedEntropy = "expected_entropy",
    Confidence = "confidence",
    Prediction = "prediction",
    Jackknife = "jackknife",
    KlDivergence = "kl_divergence",
    Logsumexp = "logsumexp",
    BrierVariance = "brier_variance",
    SphericalVariance = "spherical_variance",
    Agreement = "agreement",
    ReferenceConfidence = "reference_confidence",
    LogError = "log_error",
    ReferenceLoss = "reference_loss",
    CandidateLoss = "candidate_loss",
    LogBias = "log_bias",
    BrierError = "brier_error",
    BrierBias = "brier_bias",
    SphericalError = "spherical_error",
    SphericalBias = "spherical_bias",
    Arithmetic = "arithmetic",
    Geometric = "geometric",
    Spherical = "spherical",
    Normalisers = "normalisers",
}

/// A set of outputs.
#[derive(Clone, Copy, Default)]
pub struct Outputs(u32);

use Output::*;

impl Outputs {
    /// Those that need labels. They are 0 where the label is ignored.
    pub const LABELLED: Self = Self::of(&[
        LogError,
        ReferenceLoss,
        CandidateLoss,
        LogBias,
        BrierError,
        BrierBias,
        SphericalError,
        SphericalBias,
    ]);
    /// Those that have a value for each class.
    pub const PER_CLASS: Self = Self::of(&[Arithmetic, Geometric, Spherical]);
    /// Those that have a backward pass.
    pub const DIFFERENTIABLE: Self = Self::of(&[
        Logsumexp,
        ExpectedEntropy,
        LogError,
        KlDivergence,
        MutualInformation,
        BregmanInformation,
    ]);
    /// Those that exist only for two members.
    pub const OF_PAIR: Self =
        Self::of(&[KlDivergence, Agreement, ReferenceConfidence, ReferenceLoss, CandidateLoss]);

    pub const fn of(outputs: &[Output]) -> Self {
        match outputs {
            [] => Outputs(0),
            [first, rest @ ..] => Self::of(rest).with(*first),
        }
    }

    pub const fn with(self, output: Output) -> Self {
        Outputs(self.0 | 1 << output as u32)
    }

    #[inline(always)]
    pub fn has(self, output: Output) -> bool {
        self.0 >> output as u32 & 1 == 1
    }
}

//! What each output needs, and so what a pass does with every tile of a job.

use super::Pass;
use crate::layout::{Job, Request};
use crate::output::Output::{self, *};

/// A piece of work that outputs can share.
#[derive(Clone, Copy)]
pub enum Need {
    /// Each member's maximum and normaliser.
    RowStats,
    /// Each member's entropy.
    Entropies,
    /// The statistics of the members' mean logits.
    Centre,
    /// The geometric pool, class by class.
    GeometricPool,
    /// Each member's exponentials, class by class.
    Exps,
    /// The arithmetic pool, class by class.
    Pool,
    /// Its top class and the mass off it.
    Peak,
    PoolEntropy,
    /// Mutual information, in the cheapest form that is accurate.
    Mutual,
    /// Mutual information as a sum of non-negative terms, and the same in the other direction.
    ForwardTerms,
    ReverseTerms,
    /// Mutual information of two members with equal weights.
    JensenShannon,
    Brier,
    SphericalScore,
    /// KL of a pair.
    Kl,
    /// The top classes and losses of a pair.
    Comparison,
}

impl Need {
    /// The work that this starts from.
    #[inline(always)]
    fn builds_on(self) -> Option<Need> {
        use Need::*;
        match self {
            RowStats | Kl | Comparison => None,
            Entropies | Centre | Exps => Some(RowStats),
            GeometricPool => Some(Centre),
            JensenShannon | Pool | Brier | SphericalScore => Some(Exps),
            Peak | Mutual | ForwardTerms | ReverseTerms => Some(Pool),
            PoolEntropy => Some(Peak),
        }
    }
}

/// The work that `output` needs in `pass`, besides any kernel that is all its own.
fn needs(output: Output, job: &Job, pass: Pass) -> &'static [Need] {
    use Need::*;
    match output {
        BregmanInformation | Jackknife | KlDivergence if pass == Pass::Careful => &[RowStats],
        // A decomposition has the members' statistics anyway, which leaves only the centre to do.
        BregmanInformation if pass == Pass::First && job.wanted().any(|o| o == LogError) => {
            &[Centre]
        }
        BregmanInformation | Jackknife | Normalisers => &[],
        KlDivergence => &[Kl],
        Agreement | ReferenceConfidence | ReferenceLoss | CandidateLoss if pass == Pass::First => {
            &[Kl, Comparison]
        }
        Agreement | ReferenceConfidence | ReferenceLoss | CandidateLoss => &[RowStats, Comparison],
        MutualInformation if job.members.len() == 2 && !job.is_weighted() => &[JensenShannon],
        MutualInformation => &[Mutual],
        ReverseMutualInformation => &[ReverseTerms],
        PairwiseKl => &[ForwardTerms, ReverseTerms],
        Entropy => &[PoolEntropy],
        Confidence if job.members.len() == 1 => &[RowStats],
        Confidence | Prediction => &[Peak],
        Arithmetic => &[Pool],
        ExpectedEntropy => &[Entropies],
        Logsumexp | LogError => &[RowStats],
        LogBias => &[Centre],
        Geometric => &[GeometricPool],
        BrierError | BrierBias | BrierVariance => &[Brier],
        SphericalError | SphericalBias | SphericalVariance | Spherical => &[SphericalScore],
    }
}

/// The outputs of one pass over a job, and all that they need.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub request: Request,
    needs: u32,
}

impl Schedule {
    pub fn new(job: &Job, pass: Pass) -> Self {
        let (mut schedule, mut own_kernels) = (Schedule::default(), 0);
        for output in job.wanted().filter(|&output| pass.computes(output)) {
            let needs = needs(output, job, pass);
            schedule = needs.iter().fold(schedule, |schedule, &need| schedule.and(need));
            schedule.request.outputs = schedule.request.outputs.with(output);
            own_kernels += usize::from(needs.is_empty() && output != Normalisers);
        }
        let reads = own_kernels + usize::from(schedule.has(Need::RowStats));
        let second_scan = schedule.has(Need::Exps) || schedule.has(Need::GeometricPool);
        schedule.request.reread = reads > 1 || second_scan || job.probs || job.backward.is_some();
        schedule
    }

    /// With this work too.
    #[inline(always)]
    pub fn and(mut self, need: Need) -> Self {
        for need in std::iter::successors(Some(need), |need| need.builds_on()) {
            self.needs |= 1 << need as u32;
        }
        self
    }

    #[inline(always)]
    pub fn has(self, need: Need) -> bool {
        self.needs >> need as u32 & 1 == 1
    }
}

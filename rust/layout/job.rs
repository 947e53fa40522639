//! What is to be read, and where the results go.

use super::{Axes, Backward, Sink, Source};
use crate::output::Output;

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
    /// Whether the fast kernels compute in `f32`, which must then be able to number the classes.
    pub in_float32: bool,
    pub probs: bool,
    /// How far a row of probabilities may miss a sum of 1.
    pub sum_tolerance: f64,
    /// One stored value stands for two classes: z for `[0, z]`, and p for `[1 - p, p]`.
    pub binary: bool,
    pub labels: Option<Labels<'a>>,
    /// Whether each instance counts. If not, its results are left as they are, and its gradient is 0.
    pub mask: Option<&'a [bool]>,
    /// What logits are multiplied by. Kernels multiply their differences, so that no logit is rounded.
    pub inverse_temperature: f64,
    /// By [`Output`].
    pub sinks: [Option<Sink>; Output::ALL.len()],
    /// If the job is to find gradients, and no outputs.
    pub backward: Option<&'a Backward<'a>>,
}

impl Job<'_> {
    pub fn instances(&self) -> usize {
        self.axes[0].count()
    }

    /// The numbers that are stored for each member and instance.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.classes - usize::from(self.binary)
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

    /// The outputs that have a sink.
    pub fn wanted(&self) -> impl Iterator<Item = Output> {
        Output::ALL.iter().copied().filter(|&output| self.sinks[output as usize].is_some())
    }

    /// Whether the members' weights differ.
    pub fn is_weighted(&self) -> bool {
        self.members.iter().any(|member| member.weight != self.members[0].weight)
    }

    /// Whether `instance` is not masked.
    #[inline(always)]
    pub fn counts(&self, instance: usize) -> bool {
        self.mask.is_none_or(|mask| mask[instance])
    }

    /// The first instance that counts and whose label is neither a class nor ignored.
    pub fn first_bad_label(&self) -> Option<usize> {
        const RUN: usize = 1024;
        let (labels, classes) = (self.labels?.values, self.classes as i64);
        let bad = |&n: &usize| {
            self.counts(n) && self.label(n).is_some_and(|label| !(0..classes).contains(&label))
        };
        // Nearly always all are classes. This shows that by sign bits alone, so it vectorises.
        let signs = |run: &[i64]| {
            run.iter().fold(0, |signs, &label| signs | label | (classes - 1).wrapping_sub(label))
        };
        let mut suspects = labels.chunks(RUN).enumerate().filter(|(_, run)| signs(run) < 0);
        suspects.find_map(|(i, run)| (RUN * i..RUN * i + run.len()).find(bad))
    }

    /// The label of `instance`, unless there is none or it is ignored.
    #[inline(always)]
    pub fn label(&self, instance: usize) -> Option<i64> {
        let labels = self.labels?;
        Some(labels.values[instance]).filter(|&label| Some(label) != labels.ignored)
    }
}

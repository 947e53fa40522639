//! Every length of row and of batch against the textbook formulas. Each member and result is an
//! allocation of exactly its size, so that a memory checker sees any step past its end.

use super::{scattered, sets};
use bregma_kernels::driver;
use bregma_kernels::layout::{Axes, Job, Kind, Labels, Member, Sink, SinkType, Source};
use bregma_kernels::output::Output;
use bregma_kernels::simd::InstructionSet;
use bregma_kernels::team::Team;

fn log_softmax(row: &[f64]) -> Vec<f64> {
    let total = row.iter().map(|z| z.exp()).sum::<f64>().ln();
    row.iter().map(|z| z - total).collect()
}

fn textbook(output: Output, p: &[f64], q: &[f64], label: usize) -> Vec<f64> {
    let (p, q) = (log_softmax(p), log_softmax(q));
    let kl = |p: &[f64], q: &[f64]| {
        p.iter().zip(q).filter(|(p, _)| p.is_finite()).map(|(p, q)| p.exp() * (p - q)).sum::<f64>()
    };
    let mix = |mean: fn(f64, f64) -> f64| {
        log_softmax(&p.iter().zip(&q).map(|(&p, &q)| mean(p, q)).collect::<Vec<_>>())
    };
    let (arithmetic, geometric) = (mix(|p, q| (p.exp() + q.exp()).ln()), mix(f64::midpoint));
    match output {
        Output::KlDivergence => vec![kl(&p, &q)],
        Output::BregmanInformation => vec![f64::midpoint(kl(&geometric, &p), kl(&geometric, &q))],
        Output::MutualInformation => vec![f64::midpoint(kl(&p, &arithmetic), kl(&q, &arithmetic))],
        Output::LogError => vec![-f64::midpoint(p[label], q[label])],
        Output::CandidateLoss => vec![-q[label]],
        Output::PairwiseKl => vec![(kl(&p, &q) + kl(&q, &p)) / 4.0],
        Output::Geometric => geometric,
        _ => unreachable!(),
    }
}

/// `values` as the bytes of `kind`, which holds them exactly.
fn encode(values: &[f64], kind: Kind) -> Box<[u8]> {
    let mut bytes = Vec::new();
    for &value in values {
        match kind {
            Kind::F64 => bytes.extend(value.to_ne_bytes()),
            Kind::F32 => bytes.extend((value as f32).to_ne_bytes()),
            _ => bytes.extend(half::f16::from_f64(value).to_ne_bytes()),
        }
    }
    bytes.into()
}

const OUTPUTS: [Output; 7] = [
    Output::KlDivergence,
    Output::BregmanInformation,
    Output::MutualInformation,
    Output::LogError,
    Output::CandidateLoss,
    Output::PairwiseKl,
    Output::Geometric,
];

/// Two members in C order, and what each of `OUTPUTS` should be.
struct Case {
    shape: (usize, usize),
    members: [Vec<f64>; 2],
    labels: Box<[i64]>,
    expected: [Vec<f64>; 7],
}

impl Case {
    fn new((instances, classes): (usize, usize)) -> Self {
        let size = instances * classes;
        let mut p: Vec<f64> =
            scattered().take(2 * size).map(|u| (u * 1024.0).floor() / 256.0).collect();
        let mut q = p.split_off(size);
        // One instance for each of the later passes: close members, and a mask in one member alone.
        (0..classes).for_each(|k| q[k] = p[k] + (k % 2) as f64 / 256.0);
        p[size - 1] = f64::NEG_INFINITY;
        let labels: Box<[i64]> = (0..instances).map(|n| (n % (classes - 1)) as i64).collect();
        let expected = OUTPUTS.map(|output| {
            let rows = p.chunks(classes).zip(q.chunks(classes)).zip(&labels);
            rows.flat_map(|((p, q), &label)| textbook(output, p, q, label as usize)).collect()
        });
        Case { shape: (instances, classes), members: [p, q], labels, expected }
    }
}

/// With `interleaved`, both members are one allocation, in which they take turns.
fn check(case: &Case, set: InstructionSet, kind: Kind, transposed: bool, interleaved: bool) {
    let (instances, classes) = case.shape;
    let place = |n: usize, k: usize| if transposed { k * instances + n } else { n * classes + k };
    let [p, q] = &case.members.clone().map(|rows| {
        let mut placed = rows.clone();
        rows.iter().enumerate().for_each(|(i, &z)| placed[place(i / classes, i % classes)] = z);
        placed
    });
    let both: Vec<f64> = p.iter().zip(q).flat_map(|(&p, &q)| [p, q]).collect();
    let stored = [encode(p, kind), encode(q, kind), encode(&both, kind)];
    let (first, second, spacing) = match interleaved {
        true => (&stored[2][..], &stored[2][kind.size()..], 2 * kind.size()),
        false => (&stored[0][..], &stored[1][..], kind.size()),
    };
    let bytes = |n: usize, k: usize| (place(n, k) * spacing) as isize;
    let member = |data: &[u8]| Member {
        source: Source { base: data.as_ptr(), kind, swapped: false },
        class_stride: bytes(0, 1),
        axes: 0,
        weight: 0.5,
    };
    for (output, expected) in OUTPUTS.into_iter().zip(&case.expected) {
        let mut got = vec![0.0f64; expected.len()];
        let mut job = Job {
            members: vec![member(first), member(second)],
            axes: vec![Axes::new([(instances, bytes(1, 0))])],
            classes,
            in_float32: kind.is_single(),
            probs: false,
            sum_tolerance: 0.0,
            binary: false,
            labels: Some(Labels { values: &case.labels, ignored: None }),
            mask: None,
            inverse_temperature: 1.0,
            sinks: [None; _],
            backward: None,
        };
        job.sinks[output as usize] =
            Some(Sink { base: got.as_mut_ptr().cast(), kind: SinkType::F64 });
        // SAFETY: the job describes `stored`, `labels` and `got`.
        unsafe { driver::run(&job, set, &Team::alone(&|| false)) }.unwrap();
        for (got, &expected) in got.into_iter().zip(expected) {
            let near = got == expected || (got - expected).abs() <= 1e-4 * expected.abs() + 1e-12;
            assert!(
                near,
                "{output:?} {got} for {expected}: {set:?} {kind:?} {instances} x {classes}, transposed {transposed}, interleaved {interleaved}"
            );
        }
    }
}

fn check_all(shapes: impl Iterator<Item = (usize, usize)>) {
    for case in shapes.map(Case::new) {
        for set in sets() {
            for kind in [Kind::F16, Kind::F32, Kind::F64] {
                for order in 0..4 {
                    check(&case, set, kind, order % 2 == 1, order > 1);
                }
            }
        }
    }
}

#[test]
fn every_tail_of_a_row() {
    check_all(
        (2..=36)
            .map(|classes| (if classes <= 24 { 320 } else { 64 }, classes))
            .chain((254..=290).chain(4090..4100).map(|classes| (2, classes))),
    );
}

#[test]
fn every_tail_of_a_batch() {
    // Larger batches of short rows get wider vectors.
    let batches = (1..=34).chain(257..=321);
    check_all(batches.flat_map(|instances| [(instances, 2), (instances, 3)]));
    check_all((1..=34).map(|instances| (instances, 27)));
}

#[test]
fn every_tail_of_a_panel() {
    check_all((16..=33).chain([64, 65]).map(|n| (n, 242 + n)).chain([(257, 129), (1025, 2)]));
}

//! Which passes serve which inputs. Every result would be right if all went the careful way, only
//! ten times as slow.

use super::{scattered, sets};
use bregma_kernels::driver;
use bregma_kernels::kernels::Pass;
use bregma_kernels::layout::{
    Axes, BLOCK_CLASSES, Backward, FEW_CLASSES, Gradient, Job, Kind, Labels, Member, Sink,
    SinkType, Source,
};
use bregma_kernels::output::Output::{self, *};
use bregma_kernels::simd::InstructionSet;
use bregma_kernels::team::Team;

const INSTANCES: usize = 300;
const CLASSES: [usize; 5] = [2, 10, FEW_CLASSES, FEW_CLASSES + 1, 2 * BLOCK_CLASSES + 1];

/// How the members of an instance differ from its common logits, in which class 0 leads.
#[derive(Clone, Copy, Debug)]
struct Regime {
    /// The standard deviation of each logit.
    spread: f64,
    /// What is added to all logits, times the member's number.
    drift: f64,
}

const APART: Regime = Regime { spread: 1.5, drift: 0.0 };
const CLOSE: Regime = Regime { spread: 1e-3, drift: 0.0 };

fn ensemble(members: usize, classes: usize, regime: Regime) -> Vec<Vec<f32>> {
    let mut noise = scattered().skip(1000).map(|u| (u - 0.5) * 12f64.sqrt());
    let lead = |at: usize| if at.is_multiple_of(classes) { 8.0 } else { 0.0 };
    let common: Vec<f64> =
        (0..INSTANCES * classes).zip(&mut noise).map(|(at, u)| u + lead(at)).collect();
    let member = |i: usize| {
        let own = common.iter().zip(&mut noise).map(|(z, u)| z + regime.spread * u);
        own.map(|z| (z + regime.drift * i as f64) as f32).collect()
    };
    (0..members).map(member).collect()
}

fn job<'a>(rows: &[Vec<f32>], classes: usize, labels: &'a [i64]) -> Job<'a> {
    let member = |row: &Vec<f32>| Member {
        source: Source::of::<f32>(row.as_ptr().cast()),
        class_stride: 4,
        axes: 0,
        weight: 1.0 / rows.len() as f64,
    };
    Job {
        members: rows.iter().map(member).collect(),
        axes: vec![Axes::new([(INSTANCES, 4 * classes as isize)])],
        classes,
        in_float32: true,
        probs: false,
        sum_tolerance: 0.0,
        binary: false,
        labels: Some(Labels { values: labels, ignored: None }),
        mask: None,
        inverse_temperature: 1.0,
        sinks: [None; _],
        backward: None,
    }
}

/// Checks that each pass in `shares` serves a share of the instances within its range, and that each
/// other retry serves hardly any.
fn check(outputs: &[Output], members: usize, regime: Regime, shares: &[(Pass, f64, f64)]) {
    for classes in CLASSES {
        let (rows, labels) = (ensemble(members, classes, regime), [0; INSTANCES]);
        let mut results = vec![[0f64; INSTANCES]; outputs.len()];
        let mut job = job(&rows, classes, &labels);
        for (&output, result) in outputs.iter().zip(&mut results) {
            job.sinks[output as usize] =
                Some(Sink { base: result.as_mut_ptr().cast(), kind: SinkType::F64 });
        }
        for set in sets() {
            // SAFETY: the job describes `rows`, `labels` and `results`.
            let tally = unsafe { driver::run(&job, set, &Team::alone(&|| false)) }.unwrap();
            assert_eq!(tally[Pass::First as usize], INSTANCES);
            for &pass in &Pass::ALL[1..] {
                let named = shares.iter().find(|share| share.0 == pass);
                let (_, least, most) = named.copied().unwrap_or((pass, 0.0, 0.01));
                let share = tally[pass as usize] as f64 / INSTANCES as f64;
                assert!(
                    (least..=most).contains(&share),
                    "{pass:?} served {share}: {outputs:?} of {classes} classes, {regime:?}, {set:?}"
                );
            }
        }
    }
}

#[test]
fn members_that_differ_get_the_textbook_forms() {
    let shares = [(Pass::Pivot, 0.75, 1.0), (Pass::Steps, 0.0, 0.25), (Pass::Termwise, 0.0, 0.4)];
    check(&[BregmanInformation, MutualInformation], 8, APART, &shares);
}

#[test]
fn close_members_skip_them() {
    let shares = [(Pass::Steps, 1.0, 1.0), (Pass::Termwise, 1.0, 1.0)];
    check(&[BregmanInformation, MutualInformation, Jackknife], 4, CLOSE, &shares);
}

#[test]
fn distant_members_keep_their_own_tops() {
    let regime = Regime { spread: 100.0, ..APART };
    check(&[BregmanInformation], 8, regime, &[(Pass::Pivot, 0.0, 0.3), (Pass::OwnTops, 0.9, 1.0)]);
}

#[test]
fn a_pair_takes_one_pass() {
    let outputs = [KlDivergence, MutualInformation, Agreement, ReferenceLoss, CandidateLoss];
    check(&outputs, 2, CLOSE, &[]);
    check(&outputs, 2, Regime { spread: 0.3, drift: 1.0 }, &[]);
    check(&outputs, 2, APART, &[(Pass::Comparison, 0.0, 0.5)]);
}

#[test]
fn close_members_at_different_levels_need_f64() {
    let regime = Regime { drift: 100.0, ..CLOSE };
    check(&[KlDivergence], 2, regime, &[(Pass::Careful, 0.95, 1.0)]);
}

#[test]
fn gradients_seldom_need_f64() {
    let functions =
        [(ExpectedEntropy, 1), (KlDivergence, 2), (MutualInformation, 2), (BregmanInformation, 4)];
    for ((of, members), classes) in functions.into_iter().flat_map(|f| CLASSES.map(|k| (f, k))) {
        for regime in [APART, CLOSE, Regime { drift: 100.0, ..CLOSE }] {
            let (rows, team) = (ensemble(members, classes, regime), Team::alone(&|| false));
            let (mut forward, set) = (job(&rows, classes, &[0; INSTANCES]), InstructionSet::Avx512);
            let mut values = [0f32; INSTANCES];
            let mut saved =
                vec![0f32; 3 * members * INSTANCES * usize::from(classes > FEW_CLASSES)];
            let sink = |numbers: &mut [f32]| {
                (!numbers.is_empty())
                    .then_some(Sink { base: numbers.as_mut_ptr().cast(), kind: SinkType::F32 })
            };
            forward.sinks[of as usize] = sink(&mut values);
            forward.sinks[Normalisers as usize] = sink(&mut saved);
            // SAFETY: the job describes `rows`, `values` and `saved`.
            unsafe { driver::run(&forward, set, &team) }.unwrap();

            let mut rooms = rows.clone();
            let gradient = |room: &mut Vec<f32>| {
                Some(Gradient { base: room.as_mut_ptr().cast(), kind: Kind::F32 })
            };
            let gradients = rooms.iter_mut().map(gradient).collect();
            let backward =
                Backward { of, upstream: &[1.0; INSTANCES], normalisers: &saved, gradients };
            let job = Job { sinks: [None; _], backward: Some(&backward), ..forward };
            // SAFETY: likewise, and each room is as large as its member.
            let tally = unsafe { driver::run(&job, set, &team) }.unwrap();
            let share = tally[Pass::Careful as usize] as f64 / INSTANCES as f64;
            assert!(share < 0.15, "{share} of {of:?}, {classes} classes, {regime:?}");
        }
    }
}

//! Selection against sorting.

use super::{scattered, sets};
use bregma_kernels::layout::{Kind, Source};
use bregma_kernels::select::{Scores, search_sorted};
use bregma_kernels::team::Team;

#[test]
fn order_statistics_are_those_of_the_sorted_scores() {
    let shapes: [fn(f64) -> f64; 4] = [
        |u| u,
        |u| (u * 3.0).floor(),
        |_| 7.0,
        |u| [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, u][(u * 4.0) as usize],
    ];
    let team = Team::for_job(usize::MAX, &|| false);
    for (len, shape) in
        (1..70).chain([5_000, 300_001]).flat_map(|len| shapes.map(|shape| (len, shape)))
    {
        let values: Box<[f64]> = scattered().take(len).map(shape).collect();
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let ranks: Vec<usize> = (0..len).step_by(len.div_ceil(40)).chain([len - 1, 0]).collect();
        let source = Source { base: values.as_ptr().cast(), kind: Kind::F64, swapped: false };
        // SAFETY: this describes `values`.
        let scores = unsafe { Scores::new(source, vec![(len, 8)]) };
        for set in sets() {
            let got = scores.order_statistics(&ranks, set, &team).unwrap();
            assert!(
                got.iter().zip(&ranks).all(|(got, &rank)| got.total_cmp(&sorted[rank]).is_eq()),
                "{len} scores on {set:?}"
            );
            assert_eq!(
                scores.count_nan(set, &team),
                Ok(values.iter().filter(|x| x.is_nan()).count())
            );
        }
    }
}

#[test]
fn sorted_search_counts_ties_on_either_side() {
    let ascending =
        |len: usize, step: usize| (0..len).map(|i| (i / step) as f32).collect::<Vec<_>>();
    for (haystack, needles) in
        [(ascending(500, 20), ascending(70, 2)), (ascending(5, 1), ascending(90, 9))]
    {
        for right in [false, true] {
            let mut got = vec![0; needles.len()];
            search_sorted(&haystack, &needles, right, &mut got, &Team::alone(&|| false)).unwrap();
            let count = |needle: &f32| {
                haystack.iter().filter(|&x| x < needle || (right && x == needle)).count() as i64
            };
            assert_eq!(got, needles.iter().map(count).collect::<Vec<_>>());
        }
    }
}

//! Which members the first look leaves to the guard.

use bregma_kernels::first_look::suspects;
use bregma_kernels::layout::Source;

/// The suspects among members of two rows of five.
fn among(members: &[[[f64; 5]; 2]]) -> Vec<usize> {
    let source = Source::of::<f64>(members.as_ptr().cast());
    // SAFETY: this describes `members`.
    unsafe { suspects(source, &[(members.len(), 80), (2, 40), (5, 8)]) }
}

#[test]
fn logits_are_cleared_and_what_resembles_probabilities_is_not() {
    let (logits, probs) = ([[0.5, 0.25, 2.0, -1.0, 3.0]; 2], [[0.2; 5]; 2]);
    assert_eq!(among(&[logits, probs, logits, probs]), [1, 3]);
    for row in [[30.0, 25.0, 28.0, 31.0, 22.0], [-3.0, -1.0, -2.0, -4.0, -5.0]] {
        assert!(among(&[[row; 2], logits]).is_empty());
    }
    let (percentages, top) = ([60.0, 10.0, 10.0, 10.0, 10.0], [-1.0, -2.0, -3.0, -4.0, -5.0]);
    for row in [percentages, top, [f64::NAN; 5], [200.0; 5], [50.0, 0.0, 7.0, 0.0, 0.0]] {
        assert_eq!(among(&[[row; 2], logits]), [0]);
    }
    assert!(among(&[]).is_empty());
}

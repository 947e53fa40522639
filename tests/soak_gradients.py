"""Random gradients against mpmath: `python tests/soak_gradients.py [CASES] [FIRST_SEED]`.

A case is one seed: a function, a temperature, and logits as `soak.py` draws them. In half of the
cases some classes are repeated, up to a row of 60,000, so that roundings all fall to one side.
"""

import sys

import numpy as np

import gradients
import soak


def draw(rng):
    """A function, its logits of a few classes, how often each is repeated, and its settings."""
    name = list(gradients.FUNCTIONS)[rng.choice(6, p=[0.04, 0.12, 0.04, 0.25, 0.25, 0.3])]
    while True:
        logits, weights, probs = soak.draw(rng)
        if not probs and logits.itemsize > 2:
            break
    logits, settings = logits[: gradients.FUNCTIONS[name] or 12, :4, -12:], {}
    if weights is not None and name in ("mutual_information", "bregman_information"):
        settings["weights"] = tuple((weights[: len(logits)] + 1e-12).tolist())
    if rng.random() < 0.4:  # below 1, the quotient of the largest masks would overflow
        settings["temperature"] = 10 ** rng.uniform(0 if (logits < -1e30).any() else -1, 1)
    repeats = np.ones(logits.shape[-1], int)
    if rng.random() < 0.5:
        repeats[1:] += rng.integers(10 ** rng.uniform(1, 4), size=len(repeats) - 1)
        repeats[logits[0].argmax(-1)[: rng.integers(5)]] = 1
    return name, logits, repeats, settings


def error(seed, of_kernels=gradients.of_kernels):
    """The worst of one case, as a multiple of the tolerance."""
    with np.errstate(all="ignore"):
        name, logits, repeats, settings = draw(np.random.default_rng(seed))
        labels = np.zeros(logits.shape[1], int)
        got = of_kernels(name, [np.repeat(logits, repeats, -1)], labels, **settings)[0]
        expected = gradients.exact(name, logits, labels, repeats, **settings)
    broken = ~np.isfinite(logits.max(-1)).all(0)
    if not (np.isnan(got) | (got == 0))[:, broken].all():
        return np.inf
    # The manual's exceptions: no class in common under huge masks, a gradient at the end of
    # float64's range, and a member next to the pool.
    judged = ~broken & (logits > -9e3).all(0).any(-1)
    judged &= ~(abs(expected) > 1e290).any((0, 2)) | np.isinf(expected).any((0, 2))
    got, expected, atol = got[:, judged], expected[:, judged], 1e-30
    if name == "bregman_information":
        atol += 1e-13 * np.nan_to_num(np.linalg.norm(expected, axis=-1)).max(0, initial=0)
    return gradients.errors(got, expected, atol).max(initial=0)


if __name__ == "__main__":
    cases, first = map(int, [*sys.argv[1:], *["20000", "0"][len(sys.argv) - 1 :]])
    worst = 0
    for seed in range(first, first + cases):
        if (found := error(seed)) > 1:
            print(f"seed {seed} is off by {found:.3g} times the tolerance")
        worst = max(worst, found)
    print(f"{cases} cases; the worst error is {worst:.2f} of the tolerance")
    sys.exit(int(worst > 1))

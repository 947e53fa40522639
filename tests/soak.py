"""Random calls against extended precision: `python tests/soak.py [CASES] [FIRST_SEED]`.

A case is one seed: a shape, type, layout, scale, masks and non-finite values, all measures of it,
and a comparison with `np.longdouble`. Where that is too near its own limit to judge, mpmath does.
On the CPU, a tenth of the cases must also give the same bits as part of a larger batch.
"""

import sys

import ml_dtypes
import numpy as np

import bregma as bg
import reference

WIDE = np.longdouble
TYPES = [np.float32, np.float32, np.float32, np.float64, np.float64, np.float16, ml_dtypes.bfloat16]


def draw(rng):
    """Logits or probabilities (members, instances, classes), their weights, and which they are."""
    dtype = TYPES[rng.integers(len(TYPES))]
    most_classes = rng.choice([4, 40, 300, 9000], p=[0.4, 0.45, 0.14, 0.01])
    classes = int(rng.integers(2, most_classes))
    members = int(rng.integers(2, 200 if classes < 300 and rng.random() < 0.01 else 8))
    instances = int(rng.integers(1, max(2, min(70, 400 // (members * classes)))))
    shape = (members, instances, classes)
    centre = rng.normal(0, 10 ** rng.uniform(-1, 1), shape[1:])
    centre[:, rng.integers(classes)] += rng.choice([0, 5, 20, 60, 100, 750]) * rng.random()
    values = rng.normal(
        centre, 10 ** rng.uniform(-7 if rng.random() < 0.4 else -2, 2, (instances, 1)), shape
    )
    values += rng.normal(
        rng.choice([0, 0, -100, 3e3]), rng.choice([0, 0, 0.1, 10, 100]), (members, instances, 1)
    )
    probs = rng.random() < 0.2
    if rng.random() < 0.35:
        hidden = rng.random(shape[rng.integers(2) :]) < rng.random() ** 2
        if rng.random() < 0.3:
            hidden = np.sort(hidden, -1)[..., :: rng.choice([1, -1])]
        lowest = float(ml_dtypes.finfo(dtype).min)
        mask = rng.choice([-np.inf, -np.inf, -1e4, max(lowest, -1e9), lowest])
        values = np.where(hidden, mask, values)
    values = (reference.softmax(values) if probs else values).astype(dtype)
    if rng.random() < 0.1:
        values[tuple(rng.integers(shape))] = rng.choice([np.nan, -np.nan, np.inf])
    weights = None
    if rng.random() < 0.2:
        weights = 10 ** rng.uniform(-rng.choice([1, 12]), 0, members) * (rng.random(members) < 0.8)
        weights[rng.integers(members)] += 0.1
    return values, weights, probs


def repeat(values, weights, probs, rng):
    """A few of the members and classes many times over, so that roundings all fall to one side."""
    members, classes = [(2, 250), (4, 3000), (500, 2), (120, 17)][rng.integers(4)]
    which = rng.integers(min(3, len(values)), size=members)
    values = values[which, :2]
    if not probs:
        values = values[..., rng.integers(min(3, values.shape[2]), size=classes)]
    return values, None if weights is None else weights[which] + 0.1


def scatter(values, rng):
    """The same values, with their axes in any order in memory, and perhaps strided or reversed."""
    order, steps = rng.permutation(3), rng.choice([1, 1, 1, 2, -1], 3)
    if rng.random() < 0.5:
        return values
    room = np.zeros((np.array(values.shape) * abs(steps))[order], values.dtype)
    view = room.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = values
    return view


def log_softmax(z):
    shifted = z - z.max(-1, keepdims=True)
    others = np.exp(shifted)
    np.put_along_axis(others, shifted.argmax(-1)[..., None], 0, -1)
    return shifted - np.log1p(others.sum(-1, keepdims=True))


def kl(log_p, log_q):
    p, x = np.exp(log_p), log_q - log_p
    series = p * x * x * (1 + x / 3 * (1 + x / 4 * (1 + x / 5))) / 2
    terms = np.where(abs(x) < 1e-4, series, np.exp(log_q) - p - p * x)
    terms = np.where(log_q == -np.inf, np.inf, terms)
    return np.where(log_p == -np.inf, np.exp(log_q), terms).sum(-1)


def entropy(log_p):
    return -np.where(log_p == -np.inf, 0, np.exp(log_p) * log_p).sum(-1)


def information(logs, weights):
    mean = np.tensordot(weights, logs, 1)
    return np.where(mean.max(-1) == -np.inf, np.inf, weights @ kl(log_softmax(mean), logs))


def expected(values, weights, probs, labels):
    double = values.dtype == np.float64
    weights = np.ones(len(values), WIDE) if weights is None else weights.astype(WIDE)
    values, weights = (
        values[weights > 0].astype(float).astype(WIDE),
        weights[weights > 0] / weights.sum(),
    )
    logs = log_softmax(np.log(values) if probs else values)
    pool = log_softmax(np.logaddexp.reduce(logs + np.log(weights)[:, None, None]))
    results = {
        "bregman_information": information(logs, weights),
        "mutual_information": weights @ kl(logs, pool),
        "reverse_mutual_information": weights @ kl(pool, logs),
        "entropy": entropy(pool),
        "expected_entropy": weights @ entropy(logs),
        "confidence": np.exp(pool.max(-1)),
    }
    rows, probabilities = np.arange(len(labels)), np.exp(logs)
    results["log_error"] = -weights @ logs[:, rows, labels]
    results["log_bias"] = -log_softmax(np.tensordot(weights, logs, 1))[rows, labels]
    # The manual's one exception: no class in common, under masks too large to add to a logit.
    if (results["bregman_information"] > (1e4 if double else 1e10)).any():
        del results["log_bias"]
    results["log_variance"] = results["bregman_information"]
    results["brier_variance"] = weights @ ((probabilities - np.exp(pool)) ** 2).sum(-1)
    count = len(logs)
    if count < 8 and np.ptp(weights) == 0 and count > 1:
        rests = np.stack([np.delete(logs, i, 0).mean(0) for i in range(count)])
        whole = results["bregman_information"]
        results["jackknife"] = whole + (count - 1) * np.where(
            whole == np.inf, 0, information(log_softmax(rests), weights)
        )
    if count > 1:
        results["kl_divergence"] = np.where(np.isnan(logs[:2]).any((0, 2)), np.nan, kl(*logs[:2]))
    spoilt = np.isnan(logs).any((0, 2))
    return {
        name: np.where(spoilt & (name != "kl_divergence"), np.nan, value)
        for name, value in results.items()
    }


def errors(name, got, exact, single):
    """As multiples of the tolerance."""
    rtol, atol = (1e-4, 1e-9) if single else (1e-10, 1e-20)
    error = abs(got - exact) / (rtol * exact + (1e-30 if name in reference.STRICT else atol))
    same = (got == exact.astype(got.dtype)) | (np.isnan(got) & np.isnan(exact))
    return np.where(same, 0, np.where(np.isnan(error) | (got < 0), np.inf, error))


def measured(api, view, labels, weights, pair, kind, score):
    got = api.uncertainty(view, weights=weights, input=kind).to_dict()
    if len(pair) == 2:
        got["kl_divergence"] = api.kl_divergence(view[pair[0]], view[pair[1]], input=kind)
    if weights is None:
        got["jackknife"] = api.bregman_information(view, input=kind, estimator="jackknife")
    if score:
        terms = api.decompose(view, labels, score=score, weights=weights, input=kind)
        got |= {f"{score}_{term}": getattr(terms, term) for term in ["error", "bias", "variance"]}
    return got


def worst_error(seed, api=bg):
    """The largest error of one case, as a multiple of the tolerance, and its measure."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        values, weights, probs = draw(rng)
        if seed % 25 == 1:
            values, weights = repeat(values, weights, probs, rng)
        view, kind = scatter(values, rng), "probs" if probs else "logits"
        labels = rng.integers(values.shape[2], size=values.shape[1])
        labels[::2] = values[0, ::2].astype(float).argmax(-1)
        exacts = expected(values, weights, probs, labels)
        pair = np.arange(2) if weights is None else np.flatnonzero(weights)[:2]
        score = str(rng.choice(["log", "log", "brier"])) if seed % 3 == 0 else None
        got = measured(api, view, labels, weights, pair, kind, score)
        if seed % 10 == 0 and values.size // len(labels) < 400 and api is bg:
            picks = rng.integers(len(labels), size=rng.integers(257, 400))
            batch = scatter(values[:, picks], rng)
            for name, value in measured(
                api, batch, labels[picks], weights, pair, kind, score
            ).items():
                if not np.array_equal(value, got[name][picks], equal_nan=True):
                    return np.inf, f"{name} in a larger batch"
        worst, single = (0.0, ""), values.dtype != np.float64
        for name in exacts.keys() & got.keys():
            misses = errors(name, got[name], exacts[name], single)
            for i in np.flatnonzero((misses > 0.5) & np.isfinite(exacts[name])):
                rows, shares = (
                    (values[pair], None) if name == "kl_divergence" else (values, weights)
                )
                exact = reference.exact(
                    name, rows[:, i : i + 1], labels[i : i + 1], weights=shares, probs=probs
                )
                misses[i] = errors(name, got[name][i : i + 1], exact, single)[0]
            worst = max(worst, (float(misses.max()), name))
    return worst


if __name__ == "__main__":
    cases, first = map(int, [*sys.argv[1:], *["1000000", "0"][len(sys.argv) - 1 :]])
    worst, missed = (0.0, "", 0), 0
    for seed in range(first, first + cases):
        error, name = worst_error(seed)
        worst = max(worst, (error, name, seed))
        if error > 1:
            missed += 1
            print(f"seed {seed}: {name} is off by {error:.3g} times the tolerance", flush=True)
    print(f"{cases} cases on {bg.instruction_set()}, {missed} missed")
    print("the worst error is {:.3g} times the tolerance ({}, seed {})".format(*worst))
    sys.exit(missed > 0)

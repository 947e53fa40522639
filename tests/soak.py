"""Random calls against extended precision: `python tests/soak.py [CASES] [FIRST_SEED]`.

A case is one seed: a shape, type, layout, scale, masks and non-finite values, all measures of it,
and a comparison with `np.longdouble`. Where that is too near its own limit to judge, mpmath does.
On the CPU, a tenth of the cases must also give the same bits as part of a larger batch.
One case in 11 is binary, and one in 13 has weights down to 1e-300. One in 7 has a temperature,
and one in 17 has rows far from 0.
"""

import sys

import ml_dtypes
import numpy as np

import bregma as bg
import reference
from bregma._backends.dispatch import reduce
from bregma._backends.outputs import COMPARISON
from bregma._boundary.ensemble import pair as paired
from bregma._boundary.labels import labelled

WIDE = np.longdouble
TYPES = [np.float32, np.float32, np.float32, np.float64, np.float64, np.float16, ml_dtypes.bfloat16]
POOLS = ("arithmetic", "geometric")
# What a case computes besides the measures and KL, by its seed.
EXTRAS = ("score", "compare", "pool", "score", "compare", "spherical")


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


def displaced(values, rng):
    """Very confident rows, and others so far from 0 that the steps between them lose all digits."""
    moved, rows = values.astype(float), (*values.shape[:2], 1)
    moved[..., rng.integers(values.shape[2])] += rng.uniform(0, 300)
    moved -= (rng.random(rows) < 0.4) * 10 ** rng.uniform(4, 25, rows)
    return moved.astype(values.dtype)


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


def squared(rows):
    return (rows**2).sum(-1)


def log_probabilities(values, probs, binary, temperature):
    values = values.astype(float).astype(WIDE)
    if binary:
        values = np.concatenate([1 - values if probs else np.zeros_like(values), values], -1)
    logits = np.log(values) if probs else values
    logs = log_softmax((logits - logits.max(-1, keepdims=True)) / temperature)
    return np.where(np.isnan(logs).any(-1, keepdims=True), np.nan, logs)


def arithmetic_pool(logs, weights):
    return log_softmax(np.logaddexp.reduce(logs + np.log(weights)[:, None, None]))


def expected_of_ensemble(logs, weights, labels, double):
    pool, mean = arithmetic_pool(logs, weights), np.tensordot(weights, logs, 1)
    results = {
        "bregman_information": information(logs, weights),
        "mutual_information": weights @ kl(logs, pool),
        "reverse_mutual_information": weights @ kl(pool, logs),
        "entropy": entropy(pool),
        "expected_entropy": weights @ entropy(logs),
        "confidence": np.exp(pool.max(-1)),
        "arithmetic": pool,
        "geometric": log_softmax(mean),
    }
    rows = np.arange(len(labels))
    results["log_error"] = -weights @ logs[:, rows, labels]
    results["log_bias"] = -results["geometric"][rows, labels]
    # The manual's one exception: no class in common, under masks too large to add to a logit.
    if (results["bregman_information"] > (1e4 if double else 1e10)).any():
        del results["log_bias"]
    results["log_variance"] = results["bregman_information"]
    count = len(logs)
    if count < 8 and np.ptp(weights) == 0 and count > 1:
        rests = np.stack([np.delete(logs, i, 0).mean(0) for i in range(count)])
        whole = results["bregman_information"]
        results["jackknife"] = whole + (count - 1) * np.where(
            whole == np.inf, 0, information(log_softmax(rests), weights)
        )
    return results


def expected_of_score(score, logs, weights, labels):
    """The Brier and spherical terms. For unit vectors, 1 - s·t is half of ‖s - t‖²."""
    points, classes = np.exp(logs), logs.shape[-1]
    target, factor = np.arange(classes) == labels[:, None], 1
    if score == "spherical":
        points, factor = points / np.sqrt(squared(points))[..., None], 0.5
    centre = np.tensordot(weights, points, 1)
    variance = weights @ squared(points - centre)
    if score == "spherical":
        total = centre.sum(-1)
        variance /= np.sqrt(total**2 + classes * variance) + total
        centre += variance[:, None]
    return {
        f"{score}_error": factor * (weights @ squared(points - target)),
        f"{score}_bias": factor * squared(centre - target),
        f"{score}_variance": variance,
    }


def expected_of_pair(logs, labels):
    halves, spoilt = np.full(2, WIDE(0.5)), np.isnan(logs).any((0, 2))
    js = halves @ kl(logs, arithmetic_pool(logs, halves))
    losses = -logs[:, np.arange(len(labels)), labels]
    return {
        "kl_divergence": np.where(spoilt, np.nan, kl(*logs)),
        "js_divergence": np.where(spoilt, np.nan, js),
        "reference_confidence": np.exp(logs[0].max(-1)),
        "reference_loss": losses[0],
        "candidate_loss": losses[1],
    }


def agreement(values, probs, binary):
    """From the stored values, since a logarithm may round two of them to one."""
    tops = values[..., 0] > (0.5 if probs else 0) if binary else values.astype(float).argmax(-1)
    return tops[0] == tops[1]


def errors(name, got, exact, single):
    """As multiples of the tolerance."""
    rtol, atol = (1e-4, 1e-9) if single else (1e-10, 1e-20)
    error = abs(got - exact) / (rtol * exact + (1e-30 if name in reference.STRICT else atol))
    same = (got == exact.astype(got.dtype)) | (np.isnan(got) & np.isnan(exact))
    return np.where(same, 0, np.where(np.isnan(error) | (got < 0), np.inf, error))


def pool_error(got, exact, term):
    """As a multiple of 8 ULP of the largest term, or of 1 if that is more."""
    error = abs(got - exact) / (8 * np.finfo(got.dtype).eps * (1 + abs(term)))
    same = (got == exact.astype(got.dtype)) | (np.isnan(got) & np.isnan(exact))
    return float(np.where(same, 0, np.where(np.isnan(error), np.inf, error)).max())


def comparison(p, q, labels, **options):
    """All that `compare` computes for each instance."""
    models = labelled(paired(p, q, broadcast=False, labelled=True, **options), labels, None)
    return dict(zip(COMPARISON, reduce(models, COMPARISON), strict=True))


def measured(api, view, labels, weights, pair, extra, options):
    view = view[..., 0] if options["binary"] else view
    got = api.uncertainty(view, weights=weights, **options).to_dict()
    if weights is None:
        got["jackknife"] = api.bregman_information(view, estimator="jackknife", **options)
    if extra in ("log", "brier", "spherical"):
        terms = api.decompose(view, labels, score=extra, weights=weights, **options)
        got |= {f"{extra}_{term}": getattr(terms, term) for term in ["error", "bias", "variance"]}
    if extra == "pool":
        got |= {how: api.pool(view, how, weights=weights, **options) for how in POOLS}
    if len(pair) == 2:
        p, q = view[pair[0]], view[pair[1]]
        got["kl_divergence"] = api.kl_divergence(p, q, **options)
        if extra == "compare":
            got["js_divergence"] = api.js_divergence(p, q, **options)
            compare = comparison if api is bg else type(api)(api._cupy, comparison)
            got |= {f"compare.{k}": v for k, v in compare(p, q, labels, **options).items()}
    return got


def worst_error(seed, api=bg):
    """The largest error of one case, as a multiple of the tolerance, and its measure."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        values, weights, probs = draw(rng)
        if seed % 25 == 1:
            values, weights = repeat(values, weights, probs, rng)
        if seed % 13 == 1:
            weights = 10 ** rng.uniform(-rng.choice([35, 60, 300]), 0, len(values))
            weights[rng.integers(len(values))] += 0.1
        if seed % 17 == 2 and not probs and values.dtype != np.float16:
            values = displaced(values, rng)
        if binary := seed % 11 == 0:
            first = values[..., :1].astype(float)
            values = (first if probs else first - values[..., 1:2]).astype(values.dtype)
        temperature = 1.0
        if seed % 7 == 3 and not probs:  # below 1, the quotient of the largest masks would overflow
            temperature = 10 ** rng.uniform(
                0 if (abs(values.astype(float)) > 1e30).any() else -1, 1
            )
        view, logs = scatter(values, rng), log_probabilities(values, probs, binary, temperature)
        labels = rng.integers(logs.shape[2], size=logs.shape[1])
        labels[::2] = logs[0, ::2].argmax(-1)
        kept = np.arange(len(values)) if weights is None else np.flatnonzero(weights)
        pair, extra = kept[:2], EXTRAS[seed % len(EXTRAS)]
        if extra == "score":
            extra = str(rng.choice(["log", "log", "brier"]))
        options = {"binary": binary, "input": "probs" if probs else "logits"}
        options["temperature"] = temperature
        got = measured(api, view, labels, weights, pair, extra, options)
        if seed % 10 == 0 and values.size // len(labels) < 400 and api is bg:
            picks = rng.integers(len(labels), size=rng.integers(257, 400))
            batch = scatter(values[:, picks], rng)
            again = measured(api, batch, labels[picks], weights, pair, extra, options)
            for name, value in again.items():
                if not np.array_equal(value, got[name][picks], equal_nan=True):
                    return np.inf, f"{name} in a larger batch"

        single = values.dtype != np.float64
        shares = np.ones(len(kept), WIDE) if weights is None else weights[kept].astype(WIDE)
        shares /= shares.sum()
        exacts = expected_of_ensemble(logs[kept], shares, labels, not single)
        if extra in ("brier", "spherical"):
            exacts |= expected_of_score(extra, logs[kept], shares, labels)
        spoilt = np.isnan(logs[kept]).any((0, 2))
        for value in exacts.values():
            value[spoilt] = np.nan
        of_pair = expected_of_pair(logs[pair], labels) if len(pair) == 2 else {}
        exacts |= of_pair

        worst = (0.0, "")
        for key, value in got.items():
            name = key.removeprefix("compare.")
            if name == "agreement":
                valid = ~np.isnan(of_pair["kl_divergence"])
                agrees = agreement(values[pair], probs, binary) & valid
                worst = max(worst, (0.0 if np.array_equal(value, agrees) else np.inf, key))
            elif name in POOLS:
                mean = np.tensordot(shares, logs[kept], 1)
                term = mean if name == "geometric" else exacts[name]
                worst = max(worst, (pool_error(value, exacts[name], term), key))
            elif name in exacts:
                misses = errors(name, value, exacts[name], single)
                rows, given = (values[pair], None) if name in of_pair else (values, weights)
                for i in np.flatnonzero((misses > 0.5) & np.isfinite(exacts[name])):
                    instance = reference.Instance(
                        rows[:, i], given, probs, labels[i], binary, temperature
                    )
                    exact = np.array([getattr(instance, name)()], float)
                    misses[i] = errors(name, value[i : i + 1], exact, single)[0]
                worst = max(worst, (float(misses.max()), key))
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

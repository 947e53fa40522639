"""The textbook formulas at 100 digits, for one instance: `rows` is (members, classes)."""

import functools

import mpmath
import numpy as np

from bregma import _core

mp = mpmath.mp.clone()
mp.dps = 100
exp = functools.lru_cache(2048)(mp.exp)  # most outputs need the same ones
STRICT = ("bregman_information", "log_variance", "jackknife", "kl_divergence")

# The most classes for which lanes hold instances, and the most in one block of a longer row.
FEW_CLASSES, BLOCK_CLASSES = _core.FEW_CLASSES, _core.BLOCK_CLASSES
# Rows of many vectors in the long layout, and of three blocks or more. Both end inside a vector.
LONG_ROW, SEVERAL_BLOCKS = max(FEW_CLASSES, 128) + 3, 2 * BLOCK_CLASSES + 11


def lse(row):
    top = max(row)
    return top if top == -mp.inf else top + mp.log(mp.fsum(mp.exp(z - top) for z in row))


def log_softmax(row):
    top = max(row)
    shifted = [z - top for z in row]
    total = lse(shifted)
    return [z - total for z in shifted]


def kl(log_p, log_q):
    live = [(a, b) for a, b in zip(log_p, log_q, strict=True) if a > -mp.inf]
    return mp.fsum(mp.inf if b == -mp.inf else exp(a) * (a - b) for a, b in live)


def entropy(log_p):
    return -mp.fsum(exp(a) * a for a in log_p if a > -mp.inf)


def distance(a, b):
    return mp.fsum((x - y) ** 2 for x, y in zip(a, b, strict=True))


class Instance:
    """Has a method for each output of the back ends."""

    def __init__(self, rows, weights=None, probs=False, label=0, binary=False, temperature=1):
        weights = np.ones(len(rows)) if weights is None else weights
        kept = [(row, mp.mpf(float(w))) for row, w in zip(rows, weights, strict=True) if w > 0]
        exact = [[z if isinstance(z, mp.mpf) else mp.mpf(float(z)) for z in row] for row, _ in kept]
        exact = [[z / temperature for z in row] for row in exact]
        if binary:
            exact = [[1 - z if probs else mp.zero, z] for (z,) in exact]
        self.logits = [[mp.log(p) for p in row] for row in exact] if probs else exact
        self.weights = [w / mp.fsum(w for _, w in kept) for _, w in kept]
        self.logs = [log_softmax(row) for row in self.logits]
        self.probs = [[exp(a) for a in row] for row in self.logs]
        self.target = [int(k == label) for k in range(len(exact[0]))]
        self.label = label

    def mean(self, values):
        return mp.fsum(w * value for w, value in zip(self.weights, values, strict=True))

    def mean_row(self, rows):
        return [self.mean(column) for column in zip(*rows, strict=True)]

    def bregman_information(self):
        return -lse(self.mean_row(self.logs))

    def jackknife(self):
        count, whole = len(self.logs), self.bregman_information()
        if whole == mp.inf:
            return whole
        rests = (Instance(self.logs[:i] + self.logs[i + 1 :]) for i in range(count))
        return count * whole - (count - 1) * self.mean(rest.bregman_information() for rest in rests)

    def kl_divergence(self):
        return kl(*self.logs)

    def arithmetic(self):
        return [mp.log(a) for a in self.mean_row(self.probs)]

    def geometric(self):
        return log_softmax(self.mean_row(self.logs))

    def mutual_information(self):
        pool = self.arithmetic()
        return self.mean(kl(row, pool) for row in self.logs)

    def reverse_mutual_information(self):
        pool = self.arithmetic()
        return self.mean(kl(pool, row) for row in self.logs)

    js_divergence = mutual_information

    def pairwise_kl(self):
        return self.mean(self.mean(kl(p, q) for q in self.logs) for p in self.logs)

    def entropy(self):
        return entropy(self.arithmetic())

    def expected_entropy(self):
        return self.mean(map(entropy, self.logs))

    def confidence(self):
        return max(self.mean_row(self.probs))

    def logsumexp(self):
        return self.mean(map(lse, self.logits))

    log_variance = bregman_information

    def log_error(self):
        return self.mean(-row[self.label] for row in self.logs)

    def reference_confidence(self):
        return max(self.probs[0])

    def reference_loss(self):
        return -self.logs[0][self.label]

    def candidate_loss(self):
        return -self.logs[1][self.label]

    def log_bias(self):
        return -self.geometric()[self.label]

    def brier_error(self):
        return self.mean(distance(p, self.target) for p in self.probs)

    def brier_bias(self):
        return distance(self.mean_row(self.probs), self.target)

    def brier_variance(self):
        pool = self.mean_row(self.probs)
        return self.mean(distance(p, pool) for p in self.probs)

    def directions(self):
        lengths = map(mp.norm, self.probs)
        return [[a / length for a in p] for p, length in zip(self.probs, lengths, strict=True)]

    def spherical_error(self):
        return self.mean(1 - s[self.label] for s in self.directions())

    def spherical_variance(self):
        mean = self.mean_row(self.directions())
        total, count = mp.fsum(mean), len(mean)
        return (mp.sqrt(total**2 + count * (1 - mp.norm(mean) ** 2)) - total) / count

    def spherical_bias(self):
        return 1 - self.mean_row(self.directions())[self.label] - self.spherical_variance()


def exact(name, logits, labels=None, **options):
    """The output `name` for logits (members, instances, classes), as float64."""
    count = logits.shape[1]
    labels = np.zeros(count, int) if labels is None else labels
    instances = (Instance(logits[:, i], label=labels[i], **options) for i in range(count))
    return np.array([getattr(instance, name)() for instance in instances], float)


def assert_promised(name, got, expected, single=None):
    """Holds `got` to the accuracy that the manual promises."""
    single = got.dtype == np.float32 if single is None else single
    rtol, atol = (1e-4, 1e-9) if single else (1e-10, 1e-20)
    np.testing.assert_allclose(got, expected, rtol, 1e-30 if name in STRICT else atol, err_msg=name)
    assert not np.signbit(got[~np.isnan(got)]).any(), name


def ensemble(shape, dtype=np.float32, *, spread=1.0, margin=8.0, offset=0.0, drift=0.0, seed=0):
    """Members `spread` apart round logits whose top class leads by `margin`. `offset` shifts all
    logits and `drift` each row, which changes no probability."""
    rng = np.random.default_rng(seed)
    centre = rng.normal(0, 2, shape[1:])
    np.put_along_axis(centre, rng.integers(shape[-1], size=(*shape[1:-1], 1)), margin, -1)
    levels = rng.normal(offset, drift, (*shape[:-1], 1))
    return (rng.normal(centre, spread, shape) + levels).astype(dtype)


def softmax(logits):
    """Probabilities in the type of `logits`."""
    exps = np.exp(logits.astype(float) - logits.max(-1, keepdims=True))
    return (exps / exps.sum(-1, keepdims=True)).astype(logits.dtype)

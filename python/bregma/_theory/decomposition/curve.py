"""Loss and variance against the size of an ensemble."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, cast

import numpy as np

from bregma._backends.dispatch import reduce
from bregma._backends.slabs import map_slabs, per_instance
from bregma._boundary.ensemble import Input, Logits
from bregma._boundary.libraries import Array, Native, is_lazy, plain, to_numpy, unwrap
from bregma._support.tables import table
from bregma._theory.generators.points import points_of
from bregma._theory.scores.classes import ClassScore, read_labels
from bregma._theory.scores.lookup import resolve
from bregma._theory.scores.parametric import ParametricScore
from bregma._theory.slabs import kernel, load_logits, mean_of, only_where

from .summary import mean_over

_Subsets: TypeAlias = list[np.ndarray]
"""For each size, the members `(subsets, size)`."""
_EVERY_SIZE = 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EnsembleCurve:
    """Means over instances and subsets, one entry per size; `loss = bias + variance`.

    Attributes:
        sizes: The numbers of members.
        loss: The loss of the pooled prediction of that many members.
        bias: The loss of the centre of those pooled predictions.
        variance: Their Bregman Information. It is 0 at the full size, where there is one subset.
    """

    sizes: np.ndarray
    loss: Array
    bias: Array
    variance: Array

    def __repr__(self) -> str:
        columns = [unwrap(values).data for values in (self.loss, self.bias, self.variance)]
        shown = [["lazy"] * len(self.sizes) if is_lazy(c) else to_numpy(c) for c in columns]
        return table(["members", "loss", "bias", "variance"], zip(self.sizes, *shown, strict=True))


def ensemble_curve(
    logits: Array,
    labels: Array,
    *,
    how: Literal["geometric", "arithmetic"] = "geometric",
    seed: int | None = 0,
    sizes: Iterable[int] | None = None,
    subsets: int = 64,
    score: Any = "log",
    member_axis: int | None = None,
    class_axis: int = -1,
    binary: bool = False,
    input: Input = None,
    ignore_index: int | None = -100,
) -> EnsembleCurve:
    """What another member buys: the expected loss and variance of smaller ensembles.

    Subsets are drawn without replacement, with every member used equally often where their number
    allows. Geometric pooling then leaves the bias the same at every size.

    Args:
        logits: `(members, ..., classes)`, or a family's natural parameters.
        labels: One observed outcome per instance.
        how: `"geometric"` averages logits or natural parameters, `"arithmetic"` probabilities.
        seed: Of the random subsets.
        sizes: By default all up to 16, then about two per doubling, and the full size.
        subsets: About how many to draw per size. If there are no more than that, all are used.
        score: `"log"`, `"squared"` or a family.
        member_axis: Where the members are, if not first.
        class_axis: Where the classes are.
        binary: One logit per instance, and no class axis.
        input: `"logits"` or `"probs"`.
        ignore_index: A class label whose instances count in no mean.

    Examples:
        >>> import bregma as bg
        >>> bg.ensemble_curve([[0.0], [3.0], [6.0]], [2.0], score="squared")
        members  loss  bias  variance
        1           7     1         6
        2         2.5     1       1.5
        3           1     1         0
    """
    rule = resolve(score)
    is_log = isinstance(rule, ClassScore) and rule.name == "log"
    if not (is_log or isinstance(rule, ParametricScore)):
        raise ValueError(f'expected score="log", "squared" or a family, got {score!r}')
    if how != "geometric" and not (how == "arithmetic" and is_log):
        raise ValueError(f'expected how="geometric", or "arithmetic" for classes, got {how!r}')
    members = rule.read(
        logits, member_axis=member_axis, class_axis=class_axis, binary=binary, input=input
    )
    counts = _sizes(sizes, members.members)
    if operator.index(subsets) < 2:
        raise ValueError(f"expected at least 2 subsets per size, got {subsets}")
    rng = np.random.default_rng(seed)
    chosen = [_draw(members.members, size, subsets, rng) for size in counts.tolist()]
    if isinstance(rule, ParametricScore):
        terms, counted = _parametric(members, labels, chosen, rule), None
    else:
        labels, ignored, counted = read_labels(labels, members, ignore_index, score != "log")
        # This refuses bad labels and rows.
        [check] = cast(ClassScore, rule).generator.reduce(members, ["log_error"], labels, ignored)
        terms = _classes(members, labels, ignored, check, chosen, how)
        if counted is not None:
            terms = [np.where(counted[..., None], term, 0.0) for term in terms]
    axes = len(members.instances)
    means = (mean_over(term, counted, axes).astype(members.dtype) for term in terms)
    return EnsembleCurve(counts, *map(members.wrap, means))


def _sizes(sizes: Iterable[int] | None, members: int) -> np.ndarray:
    if sizes is None:
        sparse = np.geomspace(_EVERY_SIZE, members, 2 * (members // _EVERY_SIZE).bit_length())
        return np.unique(
            np.r_[1 : _EVERY_SIZE + 1, sparse.round(), members].clip(1, members)
        ).astype(int)
    counts = np.array([operator.index(size) for size in sizes], int)
    if not len(counts) or counts.min() < 1 or counts.max() > members:
        raise ValueError(f"expected sizes from 1 to the {members} members, got {counts.tolist()}")
    return counts


def _draw(members: int, size: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    if math.comb(members, size) <= wanted or size == 1:
        return np.array(list(itertools.combinations(range(members), size)))
    # Evenly spaced windows on a shuffled circle cover every member equally often.
    starts = np.arange(0, members, math.gcd(members, size))
    if len(starts) > 2 * wanted:
        starts = np.arange(wanted) * members // wanted
    windows = (starts[:, None] + np.arange(size)) % members
    return np.concatenate(
        [rng.permutation(members)[windows] for _ in range(-(-wanted // len(starts)))]
    )


def _by_size(terms: list[list[Array]]) -> list[Array]:
    return [np.stack(term, axis=-1) for term in zip(*terms, strict=True)]


def _map(
    slab: Any, members: Logits, extras: list[Native], chosen: _Subsets, threads: bool
) -> list[Array]:
    # Slabs are larger than usual, since each makes a call for every subset.
    cost = max(members.members, *map(len, chosen)) * members.classes // 16 + 1
    outputs = [((len(chosen),), np.float64)] * 3
    return map_slabs(slab, members, extras, outputs, cost=cost, threads=threads)


def _classes(
    members: Logits, labels: Array, ignored: int | None, check: Array, chosen: _Subsets, how: str
) -> list[Array]:
    def slab(part: Logits, y: Array, check: Array) -> list[Array]:
        z, terms = load_logits(part)[0].astype(np.float64, order="C", copy=False), []
        for subsets in chosen:
            shares = np.zeros((len(subsets), len(z)))
            np.put_along_axis(shares, subsets, 1 / subsets.shape[1], axis=1)
            pooled = np.stack([kernel(z, how, weights) for weights in shares])
            ensembles = Logits([Native(pooled, False, plain)] * (2 if len(pooled) == 1 else 1))
            terms.append(
                reduce(
                    ensembles, ["log_error", "log_bias", "bregman_information"], y[:, 0], ignored
                )
            )
        # One broken member spoils the instance, also in subsets that leave it out.
        return [np.where(np.isnan(check), check, term) for term in _by_size(terms)]

    extras = [per_instance(labels, "labels", members), per_instance(check, "loss", members)]
    return _map(slab, members, extras, chosen, threads=False)


def _parametric(
    members: Logits, outcomes: Array, chosen: _Subsets, rule: ParametricScore
) -> list[Array]:
    def curve(x: Array, y: Array) -> list[Array]:
        terms = []
        for subsets in chosen:
            pooled = np.stack([mean_of(x[subset.tolist()])[0] for subset in subsets])
            error, _, bias, variance, _ = rule.observed_terms(pooled, None, y[0])
            terms.append([error, bias, variance])
        return _by_size(terms)

    def slab(part: Logits, rows: Array) -> list[Array]:
        (x, _, good), (y, known) = points_of(part, rule.generator), rule.usable(rows)
        return only_where(good & known, curve, x, y[None])

    extras = [rule.read_outcomes(outcomes, members)]
    return _map(slab, members, extras, chosen, rule.generator.built_in)

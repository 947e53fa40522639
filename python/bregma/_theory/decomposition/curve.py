"""Loss and variance against the size of an ensemble."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from bregma._backends.blocks import map_slabs
from bregma._boundary.description import Input
from bregma._boundary.labels import counted_instances
from bregma._boundary.libraries import unwrap
from bregma._boundary.native import Array, is_lazy, to_numpy
from bregma._support.compiling import untraced
from bregma._support.tables import table
from bregma._theory.scores.lookup import resolve

from .summary import NOISE_AND_BIAS, mean_over

_EVERY_SIZE = 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EnsembleCurve:
    """Means over instances and subsets, one entry per size; `loss = bias + variance`.

    Attributes:
        sizes: The numbers of members.
        loss: The loss of the pooled prediction of that many members.
        bias: The loss of the centre of those pooled predictions. It includes the labels' noise.
        variance: Their Bregman Information. It is 0 at the full size, where there is one subset.
    """

    sizes: np.ndarray
    loss: Array
    bias: Array
    variance: Array

    def __repr__(self) -> str:
        columns = [unwrap(values).data for values in (self.loss, self.bias, self.variance)]
        shown = [["lazy"] * len(self.sizes) if is_lazy(c) else to_numpy(c) for c in columns]
        header = ["members", "loss", NOISE_AND_BIAS, "variance"]
        return table(header, zip(self.sizes, *shown, strict=True))


@untraced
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
        members  loss  noise + bias  variance
        1           7             1         6
        2         2.5             1       1.5
        3           1             1         0
    """
    rule = resolve(score)
    if not rule.pools:
        raise ValueError(f'expected score="log", "squared" or a family, got {score!r}')
    if how not in rule.pools:
        raise ValueError(f'expected how="geometric", or "arithmetic" for classes, got {how!r}')
    axes = {"member_axis": member_axis, "class_axis": class_axis}
    members = rule.read(logits, **axes, binary=binary, input=input)
    counts = _sizes(sizes, members.members)
    if operator.index(subsets) < 2:
        raise ValueError(f"expected at least 2 subsets per size, got {subsets}")
    rng = np.random.default_rng(seed)
    chosen = [_draw(members.members, size, subsets, rng) for size in counts.tolist()]
    members = rule.with_outcomes(members, labels, ignore_index)
    slab = functools.partial(rule.subset_terms, subsets=chosen, how=how)
    # Slabs are larger than usual, since each makes a call for every subset.
    cost = max(members.members, *map(len, chosen)) * members.classes // 16 + 1
    layouts = [((len(chosen),), np.float64)] * 3
    terms = map_slabs(slab, members, [], layouts, cost=cost, threads=rule.threads)
    counted = counted_instances(members)
    means = (mean_over(term, counted, kept=1).astype(members.dtype) for term in terms)
    return EnsembleCurve(counts, *map(members.wrap, means))


def _sizes(sizes: Iterable[int] | None, members: int) -> np.ndarray:
    if sizes is None:
        sparse = np.geomspace(_EVERY_SIZE, members, 2 * (members // _EVERY_SIZE).bit_length())
        every = np.r_[1 : _EVERY_SIZE + 1, sparse.round(), members]
        return np.unique(every.clip(1, members)).astype(int)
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
    shuffles = math.ceil(wanted / len(starts))
    return np.concatenate([rng.permutation(members)[windows] for _ in range(shuffles)])

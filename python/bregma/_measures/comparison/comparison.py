"""`Comparison`, which takes two models' logits batch by batch, and `compare`."""

import functools
import math
import operator
import sys
from typing import Any, NamedTuple

import numpy as np

from bregma._boundary.description import Input
from bregma._boundary.device import refuse_under_capture
from bregma._boundary.ensemble import pair, prediction
from bregma._boundary.labels import labelled
from bregma._boundary.names import check_no_ids, common_names
from bregma._boundary.native import Array, Native, Wrap, on_device, plain
from bregma._support.compiling import untraced

from .coarse import coarse_columns
from .columns import SIDES, comparison_columns, dropped_columns, first_classes
from .difference import Difference, difference
from .figures import Figures
from .ids import read_ids
from .records import Records, records_of
from .text import report
from .top_k import TopK, coarse_pair

_NEGLIGIBLE = 1e-7


class Instance(NamedTuple):
    """An entry of `Comparison.worst`."""

    example: Any
    position: int | tuple[int, ...]
    kl: float


class Comparison(Figures):
    """What a quantised or distilled model lost, from batches of logits. It prints as a report.

    It keeps a few numbers for each instance, and no logits. It can be pickled. Its figures, such
    as `mean_kl` and `intervals`, are attributes, and `to_dict` gives them all.

    Args:
        classes: Only the first so many classes count, as in a padded vocabulary. Both models are
            renormalised over those, and the report gives the mass that was dropped.

    Examples:
        >>> import bregma as bg
        >>> result = bg.Comparison()
        >>> result.add([[[0, 0]]], [[[0, 2]]])
        >>> result.add([[[3, 0], [3, 0], [3, 0]]], [[[3, 0], [3, 0], [3, 0]]])
        >>> result.count, result.examples, round(result.mean_kl, 4)
        (4, 2, 0.1084)
    """

    def __init__(self, classes: int | None = None) -> None:
        if classes is not None and operator.index(classes) < 2:
            raise ValueError(f"expected classes= to keep at least 2, got {classes}: leave it out")
        self._classes = None if classes is None else operator.index(classes)
        self._records = Records()
        self._wrap: Wrap = plain

    @untraced
    def add(
        self,
        reference: Array,
        candidate: Array,
        labels: Array = None,
        *,
        mask: Array = None,
        ids: Array = None,
        ignore_index: int | None = -100,
        axis: int = -1,
        binary: bool = False,
        input: Input = None,
        temperature: float = 1.0,
    ) -> None:
        """Take in a batch of any length. One that is refused changes nothing.

        Each index of the first instance axis is an example, and intervals take only examples as
        independent. The arguments that are not listed are those of `entropy`.

        Args:
            reference: The original model's logits, `(..., classes)`, or a `TopK`.
            candidate: The same of the quantised or distilled model, for the same instances.
            labels: One class number per instance, for the perplexities. For a language model that
                is the next token: nothing is shifted for you.
            mask: Whether each instance counts. The others are not read, and count in no figure.
            ids: A whole number or string for each index of the first axis. Rows that share one
                are one example, also across batches.
            ignore_index: Instances with this label count in no figure.
        """
        sides = dict(zip(SIDES, (reference, candidate), strict=True))
        top_k = tuple(side for side, given in sides.items() if isinstance(given, TopK))
        uncut: dict[str, Native] = {}
        if (classes := self._classes) is not None:
            dense = {side: given for side, given in sides.items() if side not in top_k}
            if binary or not dense:
                raise ValueError(
                    "classes= cuts the class axis of logits, and there is none: drop it"
                )
            check_no_ids(dense.values())  # the views that are cut have no names
            common_names([labels, mask, ids], True, common_names(dense.values(), False))
            for side, given in dense.items():
                if input is None:  # what is left of a row may no longer look like probabilities
                    prediction(given, axis, mask=mask)
                sides[side], uncut[side] = first_classes(given, axis, classes, side)
        p, q = sides.values()
        if top_k:
            models = coarse_pair(p, q, axis, binary, input, mask, temperature, broadcast=False)
        else:
            models = pair(p, q, axis, binary, input, False, labels is not None, mask, temperature)
        if on_gpu := any(map(on_device, models.arrays[:2])):
            refuse_under_capture("compare", "capture kl_divergence, or compare outside the graph")
        if labels is not None:
            models = labelled(models, labels, ignore_index)
        if ids is not None:
            common_names([ids], True, models.names)
            ids = read_ids(ids, models.instances)
        models.blank = math.nan
        columns = coarse_columns(models) if top_k else comparison_columns(models)
        if classes is not None:
            columns |= dropped_columns(models, uncut, classes)
            if top_k:
                _check_nothing_dropped(columns[f"{next(iter(uncut))}_dropped"], classes)
        self._records += records_of(columns, ids, classes, top_k, models.temperature)
        self._wrap = functools.partial(_via_device, models.wrap) if on_gpu else models.wrap
        vars(self).pop("kl", None)

    @untraced
    def merge(self, other: "Comparison") -> "Comparison":
        """A new comparison with this one's batches and then `other`'s, such as another worker's."""
        records = self._records + _records(other)
        first = other if other._records is records else self
        union = comparison_of(records, first._classes)
        union._wrap = first._wrap
        return union

    @functools.cached_property
    @untraced
    def kl(self) -> Array:
        """KL(reference‖candidate) of every instance, in the caller's library.

        Batches follow one another along the first axis. A masked instance holds NaN, and so do the
        places by which a batch is shorter than the longest. An ignored label leaves KL as it is.
        """
        return self._wrap(self._records.padded_kl())

    @untraced
    def worst(self, n: int = 10) -> list[Instance]:
        """The `example`, `position` and `kl` of the `n` instances that lost most. NaN comes first.

        An example is named by its id, or else by its index, counted through all batches. A position
        is the index within it, and a tuple for an image. It goes on through rows that share an id.

        Examples:
            >>> import bregma as bg
            >>> reference, candidate = [[[0, 0]] * 3] * 2, [[[0, 0]] * 3, [[0, 0], [0, 0], [0, 2]]]
            >>> bg.compare(reference, candidate, ids=["intro", "outro"]).worst(1)
            [Instance(example='outro', position=2, kl=0.433...)]
        """
        if operator.index(n) < 0:
            raise ValueError(f"expected a number of instances that is 0 or more, got {n}")
        kl = self._records["kl"]
        if not (n := min(n, kl.size)):
            return []
        keys = np.where(np.isnan(kl), -np.inf, -np.minimum(kl, np.finfo(kl.dtype).max))
        found = np.flatnonzero(keys <= np.partition(keys, n - 1)[n - 1])
        found = found[np.argsort(keys[found], kind="stable")[:n]]
        pairs = zip(self._records.places(found), kl[found].tolist(), strict=True)
        return [Instance(*place, value) for place, value in pairs]

    @untraced
    def versus(self, other: "Comparison") -> Difference:
        """This candidate's mean KL less `other`'s, where both were given the same reference.

        Text that is hard for one is hard for the other, so the difference is known better than two
        separate intervals suggest. It has `.difference`, `.standard_error` and `.interval`.
        """
        return difference(self._records, _records(other))

    def __getstate__(self) -> dict[str, Any]:
        """A worker's library and device stay behind, so a copy's `kl` is a NumPy array."""
        return {"_classes": self._classes, "_records": self._records, "_wrap": plain}

    @untraced
    def __repr__(self) -> str:
        return report(self.to_dict())


def _check_nothing_dropped(dropped: Array, classes: int) -> None:
    """A `TopK` does not say whether its rest includes the classes that were cut."""
    if (dropped > _NEGLIGIBLE).any():
        raise ValueError(
            f"classes={classes} drops some of the dense model's mass, and a TopK cannot be cut "
            f"likewise: pass logits[..., :{classes}] if the TopK was made from so many classes, or "
            "else leave classes= out"
        )


def _records(other: Comparison) -> Records:
    if not isinstance(other, Comparison):
        raise TypeError(f"expected another Comparison, got {type(other).__name__}")
    return other._records


def _via_device(wrap: Wrap, result: Array) -> Array:
    return wrap(sys.modules["cupy"].asarray(result))


def comparison_of(records: Records, classes: int | None) -> Comparison:
    """For code that computes the columns itself."""
    comparison = Comparison(classes)
    comparison._records = records
    return comparison


def compare(
    reference: Array,
    candidate: Array,
    labels: Array = None,
    *,
    mask: Array = None,
    ids: Array = None,
    classes: int | None = None,
    ignore_index: int | None = -100,
    axis: int = -1,
    binary: bool = False,
    input: Input = None,
    temperature: float = 1.0,
) -> Comparison:
    """A `Comparison` of one batch. The arguments are its own and those of its `add`.

    Examples:
        >>> import bregma as bg
        >>> result = bg.compare([[0, 0], [3, 0], [9, 0]], [[0, 2], [3, 0], [0, 9]], [0, 0, -100])
        >>> result.count, round(result.mean_kl, 4), result.top1_agreement
        (2, 0.2169, 0.5)
    """
    result = Comparison(classes)
    settings: dict[str, Any] = {
        "axis": axis,
        "binary": binary,
        "input": input,
        "temperature": temperature,
    }
    result.add(
        reference, candidate, labels, mask=mask, ids=ids, ignore_index=ignore_index, **settings
    )
    return result

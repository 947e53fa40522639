"""Launching one family's kernels on a slab of instances. See source/entries.cuh."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bregma._boundary.device import require_cupy
from bregma._boundary.ensemble import Logits
from bregma._boundary.libraries import Array

from .members import SIZES, STATUS_WORDS, Members
from .tiling import WARP, Tiling, choose, resident_members
from .variants import JOB, OPTIONS, OUTPUTS, Kind, Mode, Route, Variant, slot_choices

_MOST_BLOCKS = 1 << 17  # many more than run at once, so that they finish together
_FAN_IN = 8
_THREADS = 128  # in a block of `merge` or `finish`


@functools.cache
def _kernel(variant: Variant, name: str) -> Any:
    """CuPy compiles a variant's source once, at its first launch, and keeps the result on disk."""
    return require_cupy().RawKernel(variant.source(), name, OPTIONS)


def _address(array: Array) -> int:
    return 0 if array is None else array.data.ptr


class Launcher:
    """Some instances of one call, at one precision.

    Attributes:
        first: Where the slab starts, among `chosen` if that is not None.
        count: Its number of instances.
    """

    def __init__(self, logits: Logits, labels: Array, ignore_index: int | None) -> None:
        self.logits, self.labels = logits, labels
        self.members = members = Members(logits)
        self.single, self.chosen = members.single, None
        self.first, self.count = 0, math.prod(logits.instances)
        self._table = require_cupy().asarray(members.words)
        table = _address(self._table)
        self._fields: dict[str, Any] = {
            "members": table + 8 * members.members_at,
            "layouts": table + 8 * STATUS_WORDS,
            "status": table,
            "labels": _address(labels),
            "ignored": -1 if ignore_index is None else ignore_index,
            "classes": logits.classes,
            "member_count": members.count,
            "axes": len(members.lengths),
            "probs": logits.input == "probs",
            "binary": logits.binary,
            "single_results": logits.dtype is np.float32,
            "fan_in": _FAN_IN,
        }

    def in_double(self, chosen: Array) -> "Launcher":
        """The instances with these flat indices, in float64."""
        other = copy.copy(self)
        other.single, other.chosen, other.count = False, chosen, len(chosen)
        return other

    def slab(self, first: int, most: int) -> "Launcher":
        other = copy.copy(self)
        other.first, other.count = first, min(most, self.count - first)
        return other

    def status(self) -> tuple[bool, int | None]:
        """Waits. Whether a result is in doubt, and the first instance that is no probabilities."""
        doubts, fault = self._table[:STATUS_WORDS].get().tolist()
        return bool(doubts), ~fault if fault else None

    @property
    def real(self) -> np.dtype:
        return np.dtype(np.float32 if self.single else np.float64)

    def tiling(self, family: str) -> Tiling:
        size = SIZES.get(self.members.kind, self.real.itemsize)
        choices = slot_choices(family, self.single, self.logits.input == "probs")
        return choose(choices, self.logits.classes, self.members.count * size)

    def run(
        self,
        family: str,
        results: Mapping[str, Array],
        records: int,
        *,
        mode: int = Mode.PLAIN,
        summaries: Array = None,
        stages: int = 1,
        keep: bool = False,
    ) -> Array:
        """Fill `results`. Long rows take `stages` sweeps, and `records` for each chunk.

        Returns:
            Each instance's records; None if its row is one chunk and `keep` is false.
        """
        tiling = self.tiling(family)
        staging = self._staging(tiling)
        probs = self.logits.input == "probs"
        variant = Variant.of(family, self.single, tiling.slots, staging["staged"], probs)
        fields = self._fields | staging
        fields.update(
            chosen=_address(self.chosen),
            first=self.first,
            count=self.count,
            lanes=tiling.lanes,
            mode=mode,
            records=records,
            summaries=_address(summaries),
            results=[_address(results.get(name)) for name in OUTPUTS],
        )

        def launch(name: str, blocks: int, chunks: int, partials: Array, totals: Array) -> None:
            fields.update(chunks=chunks, partials=_address(partials), totals=_address(totals))
            job = np.array([tuple(fields[field] for field in JOB.names or ())], JOB)
            threads = WARP if name == "sweep" else _THREADS
            shared = staging["strip"] * staging["resident"] if name == "sweep" else 0
            _kernel(variant, name)((blocks,), (threads,), (job,), shared_mem=shared)

        def room(chunks: int) -> Array:
            return require_cupy().empty((self.count * chunks * records, 4), self.real)

        tiles = -(-self.count // tiling.rows) * tiling.chunks
        totals = None
        for stage in range(stages if tiling.chunks > 1 else 1):
            fields["stage"], chunks = stage, tiling.chunks
            partials = room(chunks) if chunks > 1 or keep else None
            launch("sweep", min(tiles, _MOST_BLOCKS), chunks, partials, totals)
            while chunks > 1:
                groups = -(-chunks // _FAN_IN)
                totals, partials = partials, room(groups)
                launch("merge", -(-len(partials) // _THREADS), chunks, partials, totals)
                chunks = groups
            totals = partials
        if tiling.chunks > 1:
            launch("finish", -(-self.count // _THREADS), 1, None, totals)
        return totals

    def _staging(self, tiling: Tiling) -> dict[str, int]:
        """How a tile gets into shared memory, and how it lies there. No result depends on it."""
        members = self.members
        as_stored = members.kind is not None and members.aligned
        staged = members.kind if as_stored else Kind.F32 if self.single else Kind.F64
        stored = 1 if self.logits.binary else min(self.logits.classes, tiling.slots * tiling.lanes)
        pitch = stored * SIZES[staged]
        strides = members.run_strides if as_stored else None
        # Rows at such distances would meet in the same banks of shared memory.
        crowded = tiling.rows > 1 and pitch % 32 == 0
        if (
            strides == (pitch,)
            and self.chosen is None
            and tiling.chunks == 1
            and math.gcd(tiling.rows, self.first) * pitch % 16 == 0
            and not crowded
        ):
            route = Route.PACKED
        elif strides is not None and math.gcd(*strides) % 16 == 0:
            route, pitch = Route.ROWS, pitch + -pitch % 16 + 16 * crowded
        else:
            route, pitch = Route.VALUES, pitch + 16 * crowded
        strip = tiling.rows * pitch + -(tiling.rows * pitch) % 16
        resident = resident_members(members.count, strip)
        return {
            "route": route,
            "staged": staged,
            "pitch": pitch,
            "strip": strip,
            "resident": resident,
        }

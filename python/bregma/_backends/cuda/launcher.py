"""Launching one family's kernels on a slab of instances. See source/entries.cuh."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bregma._backends.outputs import OUTPUTS
from bregma._boundary.description import Ensemble
from bregma._boundary.device import require_cupy
from bregma._boundary.native import Array

from .members import SIZES, STATUS_WORDS, MemberTable
from .tiling import WARP, Tiling, choose, resident_members
from .variants import JOB, OPTIONS, Kind, Mode, Route, Variant, slot_choices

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

    def __init__(self, members: Ensemble, labels: Array) -> None:
        self.members, self.labels, self.table = members, labels, MemberTable(members)
        self.probs = members.encoding.kind == "probs"
        self.in_float32, self.chosen = members.in_float32, None
        self.first, self.count = 0, math.prod(members.instances)
        self._words = require_cupy().asarray(self.table.words)
        address = _address(self._words)
        self._fields: dict[str, Any] = {
            "members": address + 8 * self.table.members_at,
            "layouts": address + 8 * STATUS_WORDS,
            "status": address,
            "labels": _address(labels),
            "ignored": -1 if members.ignore_index is None else members.ignore_index,
            "classes": members.classes,
            "member_count": members.members,
            "axes": len(self.table.lengths),
            "probs": self.probs,
            "sum_tolerance": members.sum_tolerance,
            "binary": members.encoding.scalar,
            "single_results": members.dtype is np.float32,
            "fan_in": _FAN_IN,
        }

    def in_double(self, chosen: Array) -> "Launcher":
        """The instances with these flat indices, in float64."""
        other = copy.copy(self)
        other.in_float32, other.chosen, other.count = False, chosen, len(chosen)
        return other

    def slab(self, first: int, most: int) -> "Launcher":
        other = copy.copy(self)
        other.first, other.count = first, min(most, self.count - first)
        return other

    def status(self) -> tuple[bool, int | None]:
        """Waits. Whether a result is in doubt, and the first instance that is no probabilities."""
        doubts, fault = self._words[:STATUS_WORDS].get().tolist()
        return bool(doubts), ~fault if fault else None

    @property
    def real(self) -> np.dtype:
        return np.dtype(np.float32 if self.in_float32 else np.float64)

    def tiling(self, family: str) -> Tiling:
        size = SIZES.get(self.table.kind, self.real.itemsize)
        choices = slot_choices(family, self.in_float32, self.probs)
        return choose(choices, self.members.classes, self.members.members * size)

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
        variant = Variant.of(family, self.in_float32, tiling.slots, staging["staged"], self.probs)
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
        table = self.table
        as_stored = table.kind is not None and table.aligned
        staged = table.kind if as_stored else Kind.F32 if self.in_float32 else Kind.F64
        stored = min(self.members.width, tiling.slots * tiling.lanes)
        pitch = stored * SIZES[staged]
        strides = table.run_strides if as_stored else None
        # Rows at such distances would meet in the same banks of shared memory.
        same_banks = tiling.rows > 1 and pitch % 32 == 0
        if (
            strides == (pitch,)
            and self.chosen is None
            and tiling.chunks == 1
            and math.gcd(tiling.rows, self.first) * pitch % 16 == 0
            and not same_banks
        ):
            route = Route.PACKED
        elif strides is not None and math.gcd(*strides) % 16 == 0:
            route, pitch = Route.ROWS, pitch + -pitch % 16 + 16 * same_banks
        else:
            route, pitch = Route.VALUES, pitch + 16 * same_banks
        strip = tiling.rows * pitch + -(tiling.rows * pitch) % 16
        resident = resident_members(self.members.members, strip)
        return {
            "route": route,
            "staged": staged,
            "pitch": pitch,
            "strip": strip,
            "resident": resident,
        }

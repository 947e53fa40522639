"""Launching the kernel, and its retry. See source/kernel.cu.

All that follows from the shapes and options of a call is worked out once, so that the next such
call only fills in addresses.
"""

import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bregma._backends.outputs import OUTPUTS
from bregma._boundary.description import Encoding, Ensemble
from bregma._boundary.device import require_cupy
from bregma._boundary.native import Array

from .members import Form, addresses, lay_out
from .tiling import WARP, choose_staging, choose_tiling
from .uploads import upload
from .variants import BITS, Variant, by_value, load, pack_plan

_SEGMENTS = 1 << 15  # many more than run at once, so that they finish together
_RETRY_BLOCKS = 2048
_SCRATCH_BYTES = 1 << 25
_TABLE_ROOMS = (32, 448)  # a kernel's arguments may take 4 kB
_LONGEST_FLOAT32_ROW = 1 << 20  # beyond it, a thread's sums would lose too many digits
_tickets = itertools.count(1)


class Launch(NamedTuple):
    variant: Variant
    kernel: Any
    blocks: int
    shared_bytes: int
    scratch_bytes: int
    plan: bytes
    layouts: bytes


def launch(members: Ensemble, results: dict[str, Array], labels: Array, faults: Array) -> None:
    """Queue the work on the current stream. `faults` gets what the kernel finds wrong, if given."""
    cupy, weights = require_cupy(), members.weights
    launches = plan_launches(
        tuple([Form.of(stack) for stack in members.stacks]),
        tuple(results),
        members.encoding,
        members.in_float32,
        members.dtype is np.float32,
        weights is not None,
        labels is not None,
        members.ignore_index,
    )
    bases = addresses(members.stacks)
    table = struct.pack(f"{len(bases)}Q", *bases) + (b"" if weights is None else weights.tobytes())
    words = [next(_tickets), _doubts(cupy.cuda.runtime.getDevice()).data.ptr]
    words += _address(faults), _address(labels), *[0] * (len(BITS) + 2)
    for name, result in results.items():
        words[5 + BITS[name]] = result.data.ptr
    for variant, kernel, blocks, shared_bytes, scratch_bytes, plan, layouts in launches:
        scratch = cupy.empty(scratch_bytes, np.uint8) if scratch_bytes else None
        uploaded = upload(np.frombuffer(table + layouts, np.int64)) if variant.uploaded else None
        words[4], words[-1] = _address(scratch), _address(uploaded)
        inline = (b"" if variant.uploaded else table + layouts).ljust(8 * variant.table_room, b"\0")
        job = plan + struct.pack(f"{len(words)}Q", *words) + inline
        kernel((blocks,), (WARP * variant.warps,), by_value(job), shared_mem=shared_bytes)


def _address(array: Array) -> int:
    return 0 if array is None else array.data.ptr


@functools.cache
def _doubts(device: int) -> Array:
    """Where calls on any stream ask for their retries. Tickets only grow, so it needs no reset."""
    cupy = require_cupy()
    doubts = cupy.zeros(_SEGMENTS, np.uint64)
    cupy.cuda.get_current_stream().synchronize()
    return doubts


@functools.lru_cache(maxsize=1024)
def plan_launches(
    forms: Sequence[tuple[Any, ...]],
    outputs: Sequence[str],
    encoding: Encoding,
    in_float32: bool,
    single_results: bool,
    weighted: bool,
    labels: bool,
    ignore_index: int | None,
) -> list[Launch]:
    stacks = [Form(*form) for form in forms]
    layout, probs = lay_out(stacks), encoding.kind == "probs"
    members, classes = layout.members, 2 if encoding.scalar else layout.width
    lengths = (1 if len(stacks) == 1 else members) + weighted * members
    words = lengths + len(layout.words)
    room = next((room for room in _TABLE_ROOMS if room >= words), 1)
    in_float32 &= classes <= _LONGEST_FLOAT32_ROW
    redone = [name for name in outputs if OUTPUTS[name].retry]
    launches, span = [], 0
    for retry, names in enumerate([outputs, redone] if redone else [outputs]):
        single = in_float32 and not retry
        tiling = choose_tiling(members, classes, single, lean=bool(retry) or (probs and single))
        staging = choose_staging(tiling, layout, single, bool(retry))
        span = span or -(-layout.instances // (staging.batch * _SEGMENTS)) * staging.batch
        segments = -(-layout.instances // span)
        fields = tiling._asdict() | staging._asdict()
        variant = Variant(
            in_float32=single,
            wanted=sum(1 << BITS[name] for name in names),
            retry=bool(retry),
            probs=probs,
            binary=encoding.scalar,
            labels=labels,
            ignoring=labels and ignore_index is not None,
            stacked=len(stacks) == 1,
            weighted=weighted,
            short_classes=0 if tiling.long else classes,
            table_room=room,
            uploaded=room < words,
            blocks=(16 if single else 8) // tiling.warps,
            **{name: value for name, value in fields.items() if name in Variant._fields},
        )
        scratch = staging.scratch * tiling.warps * members * staging.record_bytes
        blocks = min(segments, _RETRY_BLOCKS if retry else _SEGMENTS)
        blocks = min(blocks, max(_SCRATCH_BYTES // max(scratch, 1), 1))
        plan = pack_plan(
            instances=layout.instances,
            classes=classes,
            between=stacks[0].strides[0],
            span=span,
            ignored=ignore_index or 0,
            segments=segments,
            members=members,
            axes=layout.axes,
            lengths=lengths,
            single_results=single_results,
            share=1 / members,
            sum_tolerance=Ensemble.sum_tolerance,
            **fields,
        )
        kernel = load(variant.source(), "reduce")
        layouts = np.array(layout.words, np.int64).tobytes()
        launches.append(
            Launch(variant, kernel, blocks, staging.shared_bytes, blocks * scratch, plan, layouts)
        )
    return launches

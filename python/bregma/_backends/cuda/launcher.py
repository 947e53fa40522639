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
from bregma._boundary.description import SUM_TOLERANCE, Encoding, Ensemble
from bregma._boundary.device import require_cupy
from bregma._boundary.native import Array

from .cards import upload
from .members import Form, addresses, form_of, lay_out
from .tiling import WARP, Tiling
from .variants import BITS, by_value, load, reduce_source

_SEGMENTS = 1 << 15  # many more than run at once, so that they finish together
_BUSY_BLOCKS = 4096  # fewer would leave parts of a card idle
_SCRATCH_BYTES = 1 << 25
_SPILLED_BYTES = 128  # so few lie outside the hot loops
_TABLE_ROOMS = (32, 448)  # in words, since a kernel's arguments may take 4 kB
_LONGEST_FLOAT32_ROW = 1 << 20  # beyond it, a thread's sums would lose too many digits
_NO_RESULTS, _WORDS = [0] * len(BITS), struct.Struct(f"d{7 + len(BITS)}Q")
_tickets = itertools.count(1)


class Launch(NamedTuple):
    kernel: Any
    tiling: Tiling
    blocks: int
    shared_bytes: int
    scratch_bytes: int
    plan: bytes
    layouts: bytes
    table_room: int


class Backward(NamedTuple):
    objective: str
    gradients: Sequence[Array]
    """For each member an array to fill, or None."""


def launch(
    members: Ensemble,
    results: dict[str, Array],
    extras: dict[str, Array],
    faults: Array,
    backward: Backward | None = None,
) -> None:
    """Queue the work on the current stream. `faults` gets what the kernel finds wrong, if given.

    `extras` are the members' own, on the card and in C order.
    """
    cupy, weights = require_cupy(), members.weights
    labels, mask = extras.get("labels"), extras.get("mask")
    gradients = [_address(each) for each in backward.gradients] if backward else []
    launches = plan_launches(
        tuple([form_of(stack) for stack in members.stacks]),
        tuple(results),
        members.encoding,
        members.in_float32,
        members.dtype is np.float32,
        weights is not None,
        labels is not None,
        members.ignore_index,
        mask is not None,
        members.temperature != 1,
        backward and (backward.objective, bool(gradients[0]) + 2 * bool(gradients[-1])),
    )
    bases, (*_, layouts, room) = addresses(members.stacks), launches[0]
    table = struct.pack(f"{len(bases)}Q", *bases) + (b"" if weights is None else weights.tobytes())
    table += struct.pack(f"{len(gradients)}Q", *gradients)
    uploaded = None if room else upload(np.frombuffer(table + layouts, np.int64))
    words = [next(_tickets), _doubts(cupy.cuda.runtime.getDevice()).data.ptr]
    words += _address(faults), _address(labels), _address(mask), _address(extras.get("upstream"))
    words += _address(uploaded), *_NO_RESULTS
    words[7 + BITS["normalisers"]] = _address(extras.get("normalisers"))
    for name, result in results.items():
        words[7 + BITS[name]] = result.data.ptr
    call = _WORDS.pack(1 / members.temperature, *words)
    call += (table + layouts).ljust(8 * room) if room else bytes(8)
    for kernel, tiling, blocks, shared_bytes, scratch_bytes, plan, _, _ in launches:
        scratch = cupy.empty(scratch_bytes, np.uint8) if scratch_bytes else None
        job = plan + _address(scratch).to_bytes(8, "little") + call
        kernel((blocks,), (WARP * tiling.warps,), by_value(job), shared_mem=shared_bytes)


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
    masked: bool,
    tempered: bool,
    backward: tuple[str, int] | None,
) -> list[Launch]:
    """`backward` is the objective, and a bit for each of a pair whose gradient is wanted."""
    stacks = [Form(*form) for form in forms]
    layout, probs = lay_out(stacks), encoding.kind == "probs"
    members, instances = layout.members, layout.instances
    classes = 2 if encoding.scalar else layout.width
    lengths = (1 if len(stacks) == 1 else members) + (weighted + bool(backward)) * members
    room = next((room for room in _TABLE_ROOMS if room >= lengths + len(layout.words)), 0)
    settings: dict[str, int] = {"table_room": room or 1, "uploaded": not room}
    settings |= {"single_results": single_results}
    settings |= {"labels": labels, "ignoring": labels and ignore_index is not None}
    settings |= {"stacked": len(stacks) == 1, "weighted": weighted}
    settings |= {"probs": probs, "binary": encoding.scalar, "masked": masked, "tempered": tempered}
    objective, written = (1 << BITS[backward[0]], backward[1]) if backward else (0, 0)
    settings |= {"objective": objective, "written": written}
    launches, span, layouts = [], 0, np.array(layout.words, np.int64).tobytes()
    redone = [name for name in outputs if OUTPUTS[name].retry]
    for retry, names in enumerate([outputs, redone] if redone else [outputs]):
        single = in_float32 and classes <= _LONGEST_FLOAT32_ROW and not retry
        tiling = Tiling(layout, classes, single, lean=bool(retry) or (probs and single))
        rows = WARP // tiling.lanes
        rounds = 1 if tiling.long else min(tiling.rounds, instances // (rows * _BUSY_BLOCKS) + 1)
        span = span or -(-instances // (rows * rounds * _SEGMENTS)) * rows * rounds
        segments = -(-instances // span)
        scratch = tiling.scratch * tiling.warps * members * tiling.record_bytes
        most = _SCRATCH_BYTES // scratch + 1 if scratch else _SEGMENTS
        blocks = min(segments, most, _BUSY_BLOCKS if retry else _SEGMENTS)
        plan = struct.pack(  # the struct Plan of job.cuh
            "5qd5if",
            *(instances, classes, stacks[0].strides[0], span, ignore_index or 0, SUM_TOLERANCE),
            *(segments, members, layout.axes, lengths, rows * rounds, 1 / members),
        )
        for warps in (16, 8) if single else (8,):  # on a multiprocessor: fewer get more registers
            constants = vars(tiling) | settings | {"retry": retry, "blocks": warps // tiling.warps}
            kernel = load(reduce_source(single, tuple(names), **constants), "reduce")
            if kernel.local_size_bytes <= _SPILLED_BYTES:
                break
        sizes = blocks, tiling.shared_bytes(members), blocks * scratch
        launches.append(Launch(kernel, tiling, *sizes, plan, layouts, room))
    return launches

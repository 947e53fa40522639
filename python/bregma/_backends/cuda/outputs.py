"""Which kernels give which outputs, and in what order they run."""

from collections.abc import Mapping

import numpy as np

from bregma._backends import contract
from bregma._backends.outputs import OUTPUTS
from bregma._boundary.native import Array

from .launcher import Launcher
from .variants import Mode

_SCRATCH_BYTES = 1 << 27  # for the records of long rows
_MOST_TILES = 1 << 30  # kernels count them in 32 bits


def fill(launcher: Launcher, results: Mapping[str, Array]) -> None:
    """Compute `results`, and wait until they are written and the logits are no longer read."""
    families: dict[str, dict[str, Array]] = {}
    if launcher.probs:
        families["probabilities"] = {}
    for name, result in results.items():
        alone = launcher.members.members == 1 and name in ("entropy", "confidence")
        family = "summary" if alone else OUTPUTS[name].kernel
        families.setdefault(family, {})[name] = result
    _run(launcher, families)
    needs_retry, fault = launcher.status()
    if fault is not None:
        raise contract.not_probabilities(fault, launcher.members)
    if needs_retry:
        _retry(launcher, results)
        launcher.status()


def _retry(launcher: Launcher, results: Mapping[str, Array]) -> None:
    """Redo in float64 what the fast kernels gave up on, which they mark as NaN or as class -1."""
    for name, result in results.items():
        if family := OUTPUTS[name].retry:
            marked = np.isnan(result) if result.dtype.kind == "f" else result < 0
            _run(launcher.in_double(np.flatnonzero(marked)), {family: {name: result}})


def _run(launcher: Launcher, families: Mapping[str, Mapping[str, Array]]) -> None:
    chunks = max((launcher.tiling(family).chunks for family in families), default=1)
    scratch = chunks * (launcher.members.members + 2) * 4 * launcher.real.itemsize
    most = _MOST_TILES if chunks == 1 else max(1, _SCRATCH_BYTES // scratch)
    for first in range(0, launcher.count, most):
        _run_slab(launcher.slab(first, most), families)


def _run_slab(slab: Launcher, families: Mapping[str, Mapping[str, Array]]) -> None:
    members = slab.members.members
    own = families.get("summary", {})
    moments = Mode.MOMENTS if own.keys() & {"entropy", "expected_entropy"} else Mode.PLAIN
    kept: dict[bool, Array] = {}  # summaries, by whether they hold squares

    def run(family: str, records: int, mode: int = Mode.PLAIN, stages: int = 1) -> None:
        """A family that needs each member's summary, which only a short row makes on the way."""
        squares = mode == Mode.SQUARES
        if slab.tiling(family).chunks > 1 and squares not in kept:
            wanted, kind = ({}, mode) if squares else (own, moments)
            kept[squares] = slab.run("summary", wanted, members, mode=kind, keep=True)
        summaries = kept.get(squares)
        slab.run(family, families[family], records, mode=mode, summaries=summaries, stages=stages)

    for family, results in families.items():
        pair = "kl_divergence" in results
        compared = Mode.PAIR if pair else Mode.PLAIN
        match family:
            case "probabilities":
                slab.run(family, {}, members)
            case "divergence":
                slab.run(family, results, 2 + members - pair, mode=compared)
                if "jackknife" in results:
                    slab.run(family, results, 2 + members, mode=Mode.LEFT_OUT)
            case "careful":
                run(family, members + 1, compared, stages=2)
            case "geometric":
                run(family, 1, stages=1 + ("geometric" in results))
            case "quadratic":
                if any(name.startswith("brier") for name in results):
                    run(family, 2)
                if any(name.startswith("spherical") for name in results):
                    run(family, 2, Mode.SQUARES, stages=2)
            case _ if family != "summary":
                run(family, 2)
    if own and False not in kept:
        slab.run("summary", own, members, mode=moments)

"""Which kernels give which outputs, and in what order they run."""

from collections.abc import Mapping

import numpy as np

from bregma._backends import contract
from bregma._boundary.libraries import Array

from .launcher import Launcher
from .variants import Mode

_SCRATCH_BYTES = 1 << 27  # for the records of long rows
_MOST_TILES = 1 << 30  # kernels count them in 32 bits

_DIVERGENCES = ("bregman_information", "jackknife", "kl_divergence")
_BRIER = ("brier_error", "brier_bias", "brier_variance")
_SPHERICAL = ("spherical_error", "spherical_bias", "spherical_variance", "spherical")
_FAMILIES = {
    **dict.fromkeys(_DIVERGENCES, "divergence"),
    **dict.fromkeys(("logsumexp", "expected_entropy", "log_error"), "summary"),
    **dict.fromkeys(("log_bias", "geometric"), "geometric"),
    **dict.fromkeys(_BRIER + _SPHERICAL, "quadratic"),
}


def fill(launcher: Launcher, results: Mapping[str, Array]) -> None:
    """Compute `results`, and wait until they are written and the logits are no longer read."""
    families: dict[str, dict[str, Array]] = {}
    if launcher.logits.input == "probs":
        families["probabilities"] = {}
    for name, result in results.items():
        alone = launcher.members.count == 1 and name in ("entropy", "confidence")
        family = "summary" if alone else _FAMILIES.get(name, "arithmetic")
        families.setdefault(family, {})[name] = result
    _run(launcher, families)
    doubts, fault = launcher.status()
    if fault is not None:
        raise contract.not_probabilities(fault, launcher.logits)
    if doubts:
        _mend(launcher, results)
        launcher.status()


def _mend(launcher: Launcher, results: Mapping[str, Array]) -> None:
    """Redo in float64 what the fast kernels gave up on. Each output has its own such instances."""
    for name, result in results.items():
        if name in _DIVERGENCES:
            family, doubted = "careful", np.isnan(result)
        elif name == "log_bias":
            family, doubted = "geometric", np.isnan(result)
        elif name == "prediction":
            family, doubted = "arithmetic", result < 0
        else:
            continue
        _run(launcher.in_double(np.flatnonzero(doubted)), {family: {name: result}})


def _run(launcher: Launcher, families: Mapping[str, Mapping[str, Array]]) -> None:
    chunks = max((launcher.tiling(family).chunks for family in families), default=1)
    scratch = chunks * (launcher.members.count + 2) * 4 * launcher.real.itemsize
    most = _MOST_TILES if chunks == 1 else max(1, _SCRATCH_BYTES // scratch)
    for first in range(0, launcher.count, most):
        _run_slab(launcher.slab(first, most), families)


def _run_slab(slab: Launcher, families: Mapping[str, Mapping[str, Array]]) -> None:
    members = slab.members.count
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
            case "arithmetic":
                run(family, 2)
            case "geometric":
                run(family, 1, stages=1 + ("geometric" in results))
            case "quadratic":
                if results.keys() & _BRIER:
                    run(family, 2)
                if results.keys() & _SPHERICAL:
                    run(family, 2, Mode.SQUARES, stages=2)
    if own and False not in kept:
        slab.run("summary", own, members, mode=moments)

"""How much `Threshold.for_risk` keeps, beside MAPIE if that is installed."""

import functools
import importlib.util
import warnings
from collections.abc import Callable

import numpy as np

import bregma as bg

from .output import print_table

SCORES, SEEDS, RISK, GUARANTEE = 3000, 200, 0.03, 0.9
CHANCES = {
    "0.2 s²": lambda s: 0.2 * s**2,
    "0.005 below 0.2, else 0.4": lambda s: np.where(s < 0.2, 0.005, 0.4),
}


def ours(scores: np.ndarray, wrong: np.ndarray) -> float:
    """The cut-off, which for uniform scores is also the share that it keeps."""
    try:
        return bg.Threshold.for_risk(scores, wrong, RISK, guarantee=GUARANTEE).value
    except ValueError:  # nothing can be certified
        return 0.0


def mapie(starts: int | None, scores: np.ndarray, wrong: np.ndarray) -> float:
    """An answer is its positive prediction, so that precision is the accuracy of the answers."""
    from mapie.risk_control import BinaryClassificationController
    from mapie.risk_control.fwer_control import FWERFixedSequenceTesting

    options = {"fwer_method": FWERFixedSequenceTesting(starts)} if starts else {}
    controller = BinaryClassificationController(
        lambda s: np.c_[s, 1 - s], "precision", 1 - RISK, GUARANTEE, **options
    )
    with warnings.catch_warnings(action="ignore"):
        least = controller.calibrate(scores, (~wrong).astype(int)).best_predict_param
    return 0.0 if least is None else 1 - least


def run() -> None:
    methods: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {"`for_risk`": ours}
    if importlib.util.find_spec("mapie"):
        methods["MAPIE, default"] = functools.partial(mapie, None)
        methods["MAPIE, fixed sequence, 2 starts"] = functools.partial(mapie, 2)
    rows, grid = [], np.linspace(0, 1, 100_000)
    for name, chance in CHANCES.items():
        best = grid[chance(grid).cumsum() / np.arange(1, len(grid) + 1) <= RISK].max()
        draws = [np.random.default_rng(seed).random((2, SCORES)) for seed in range(SEEDS)]
        for method, cut_off in methods.items():
            cuts = np.array([cut_off(s, luck < chance(s)) for s, luck in draws])
            shares = np.median(cuts) / best, np.mean(cuts == 0), np.mean(cuts > best)
            rows.append([name, method, *(f"{share:.1%}" for share in shares)])
    print_table(["Chance of a mistake", "Method", "Kept", "Nothing certified", "Bound fails"], rows)

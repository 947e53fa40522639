from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

__version__: str

def reduce(
    stacks: Sequence[tuple[np.ndarray, bool, Any]],
    weights: Sequence[float] | None,
    probs: bool,
    binary: bool,
    labels: np.ndarray | None,
    ignore_index: int | None,
    outputs: Sequence[str],
    results: Sequence[np.ndarray],
) -> tuple[Literal["label", "probs"], int] | None: ...
def order_statistics(scores: np.ndarray, ranks: Sequence[int]) -> list[float]: ...
def count_nan(scores: np.ndarray) -> int: ...
def search_sorted(
    haystack: np.ndarray, needles: np.ndarray, right: bool, positions: np.ndarray
) -> None: ...
def set_threads(count: int | None) -> None: ...
def threads() -> int: ...
def instruction_set() -> str: ...

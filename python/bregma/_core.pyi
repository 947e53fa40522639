from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

__version__: str
FEW_CLASSES: int
BLOCK_CLASSES: int

class FloatModeContext:
    def __enter__(self) -> None: ...
    def __exit__(self, *error: object) -> None: ...

def reduce(
    ensemble: Any,
    labels: np.ndarray | None,
    mask: np.ndarray | None,
    outputs: Sequence[str],
    results: Sequence[np.ndarray],
) -> tuple[Literal["label", "probs"], int] | None: ...
def differentiate(
    ensemble: Any,
    labels: np.ndarray | None,
    mask: np.ndarray | None,
    name: str,
    given: tuple[np.ndarray, np.ndarray],
    gradients: Sequence[np.ndarray | None],
) -> None: ...
def suspects(stack: np.ndarray, bfloat16: bool) -> list[int]: ...
def order_statistics(scores: np.ndarray, ranks: Sequence[int]) -> list[float]: ...
def count_nan(scores: np.ndarray) -> int: ...
def search_sorted(
    haystack: np.ndarray, needles: np.ndarray, right: bool, positions: np.ndarray
) -> None: ...
def running_losses(
    scores: np.ndarray, floats: bool, losses: np.ndarray, room: np.ndarray
) -> int: ...
def copy(source: np.ndarray, target: np.ndarray) -> None: ...
def mean(
    members: Sequence[tuple[np.ndarray, bool, np.ndarray | None, float]],
    means: np.ndarray,
    residues: np.ndarray,
    far: float,
) -> bool: ...
def set_threads(count: int | None) -> None: ...
def threads() -> int: ...
def instruction_set() -> str: ...

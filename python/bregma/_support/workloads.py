"""What `bregma bench` and the benchmarks time: seeded ensembles, and what users would write."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .threads import get_threads

SHAPES = (  # members, instances, classes: 260 to 420 MB of float32
    (64, 524_288, 2),
    (10, 1_048_576, 10),
    (10, 65_536, 100),
    (10, 10_000, 1_000),
    (4, 192, 128_256),
)


def ensemble(shape: tuple[int, int, int], spread: float = 1, margin: float = 8) -> np.ndarray:
    """float32 members, `spread` apart round logits whose top class leads by `margin`."""
    _, instances, classes = shape
    rng = np.random.default_rng(0)
    centre = 2 * rng.standard_normal(shape[1:], np.float32)
    centre[np.arange(instances), rng.integers(classes, size=instances)] += margin
    logits = rng.standard_normal(shape, np.float32)
    logits *= spread
    logits += centre
    return logits


def read(array: np.ndarray) -> None:
    """Look at each value once, on as many threads as bregma has: the limit for any measure."""
    threads = get_threads()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(np.max, np.array_split(array.reshape(-1), threads)))


def numpy_information(z: np.ndarray) -> np.ndarray:
    def logsumexp(x: np.ndarray) -> np.ndarray:
        top = x.max(-1)
        return top + np.log(np.exp(x - top[..., None]).sum(-1))

    return logsumexp(z).mean(0) - logsumexp(z.mean(0))


def torch_information(z: Any) -> Any:
    return z.logsumexp(-1).mean(0) - z.mean(0).logsumexp(-1)

"""Networks for 8 x 8 digits, and corruptions like CIFAR-10-C's, of severity 0 (none) to 5."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

MEMBERS, SPLITS = 10, 5

Images = np.ndarray
"""`(instances, 8, 8)`, from 0 to 1."""

CORRUPTIONS: dict[str, Callable[[Images, int, np.random.Generator], Images]] = {
    "Gaussian noise": lambda x, s, rng: x + 0.1 * s * rng.normal(size=x.shape),
    "impulse noise": lambda x, s, rng: np.where(
        rng.random(x.shape) < 0.06 * s, rng.integers(2, size=x.shape), x
    ),
    "blur": lambda x, s, rng: ndimage.gaussian_filter(x, 0.25 * s, axes=(1, 2)),
    "contrast": lambda x, s, rng: x + 0.15 * s * (x.mean(axis=(1, 2), keepdims=True) - x),
    "brightness": lambda x, s, rng: x + 0.13 * s,
    "rotation": lambda x, s, rng: ndimage.rotate(x, 5 * s, (1, 2), reshape=False, order=1),
}


def trained(rng: np.random.Generator) -> tuple[list[MLPClassifier], Images, Images, np.ndarray]:
    """An ensemble, the validation and test images that it has not seen, and the test labels."""
    digits = load_digits()
    images, labels = digits.images / 16, digits.target
    train, validation, test = np.split(rng.permutation(len(images)), [600, 1100])
    networks = [
        MLPClassifier((64, 64), learning_rate_init=0.01, max_iter=60, random_state=seed)
        for seed in rng.integers(2**31, size=MEMBERS)
    ]
    for network in networks:
        network.fit(images[train].reshape(len(train), -1), labels[train])
    return networks, images[validation], images[test], labels[test]


def logits_of(network: MLPClassifier, images: Images) -> np.ndarray:
    return network.predict_log_proba(images.reshape(len(images), -1))


def corrupt(images: Images, name: str, severity: int, rng: np.random.Generator) -> Images:
    return np.clip(CORRUPTIONS[name](images, severity, rng), 0, 1)


def jitter(images: Images, rng: np.random.Generator) -> Images:
    """A random shift of up to half a pixel: a random crop at this size."""
    return ndimage.shift(images, (0, *rng.uniform(-0.5, 0.5, 2)), order=1, mode="nearest")

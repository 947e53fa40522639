"""Train a small ensemble on handwritten digits, and let the `bregma` command flag hard images."""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

MEMBERS = 10


def bregma(arguments: str, folder: Path) -> None:
    """Run the command as it would be typed in `folder`."""
    print(f"\n$ bregma {arguments}", flush=True)
    subprocess.run([sys.executable, "-m", "bregma", *arguments.split()], cwd=folder, check=True)


def corrupted(images: np.ndarray) -> dict[str, np.ndarray]:
    noise = np.random.default_rng(0).normal(size=images.shape)
    blurred = gaussian_filter(images.reshape(-1, 8, 8), 1.2, axes=(1, 2)).reshape(images.shape)
    return {
        "clean": images,
        "noisy": np.clip(images + 0.3 * noise, 0, 1),
        "very_noisy": np.clip(images + 0.6 * noise, 0, 1),
        "blurred": blurred,
    }


def main(folder: Path) -> None:
    X, y = load_digits(return_X_y=True)
    train, rest, train_y, rest_y = train_test_split(X / 16, y, train_size=600, random_state=0)
    validation, test, _, labels = train_test_split(rest, rest_y, train_size=500, random_state=0)

    print(f"Training {MEMBERS} small networks on {len(train)} of scikit-learn's 8 x 8 digits.")
    warnings.simplefilter("ignore", ConvergenceWarning)
    members = [
        MLPClassifier((64, 64), learning_rate_init=0.01, max_iter=60, random_state=seed)
        for seed in range(MEMBERS)
    ]
    with threadpool_limits(1):  # threads only slow down matrices this small
        for member in members:
            member.fit(train, train_y)
    sets = corrupted(test)
    for name, images in {"validation": validation, **sets}.items():
        np.save(folder / f"{name}.npy", [member.predict_log_proba(images) for member in members])

    bregma("calibrate validation.npy --keep 0.9 -o threshold.json", folder)
    rows = [("images", "flagged", "accuracy on all", "on kept", "on flagged")]
    for name in sets:
        options = "--threshold threshold.json --measures prediction"
        bregma(f"score {name}.npy {options} -o {name}.npz", folder)
        with np.load(folder / f"{name}.npz") as scored:
            flagged, right = scored["flagged"], scored["prediction"] == labels
        shares = (flagged.mean(), right.mean(), right[~flagged].mean(), right[flagged].mean())
        rows.append((name, *(f"{share:.1%}" for share in shares)))

    print(f"\nThe ensemble on {len(test)} test images, if it abstains on those flagged:\n")
    for row in rows:
        print("{:<12}{:>8}{:>18}{:>10}{:>13}".format(*row))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))

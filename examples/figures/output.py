"""Where pictures and tables go."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

DOCS = Path(__file__).parents[2] / "docs"


def save(figure: Figure, name: str) -> None:
    """Write docs/figures/NAME.png, with a palette so that it is small."""
    drawn, path = io.BytesIO(), DOCS / "figures" / f"{name}.png"
    figure.savefig(drawn, dpi=100)
    plt.close(figure)
    path.parent.mkdir(exist_ok=True)
    picture = Image.open(drawn).convert("RGB")
    picture.quantize(256, kmeans=1).save(path, optimize=True)
    print(f"\nWrote docs/figures/{path.name}", flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table in Markdown."""
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |")

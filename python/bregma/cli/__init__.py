"""The `bregma` command."""

import click

from .._core import __version__
from .calibrate import calibrate
from .compare import compare
from .evaluate import evaluate
from .info import info
from .score import score


@click.group(
    commands=[score, calibrate, evaluate, compare, info],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="bregma")
def main() -> None:
    """How far to trust an ensemble's predictions, from files of its logits.

    \b
      bregma calibrate val.npy --keep 0.9 -o threshold.json
      bregma score new.npy --threshold threshold.json -o scores.csv
    """

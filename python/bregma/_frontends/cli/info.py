"""`bregma info`."""

import platform

import click
import numpy as np

from bregma._backends.cuda.cards import describe_card
from bregma._core import __version__
from bregma._support.threads import get_threads, instruction_set

from .command import Command


@click.command(cls=Command)
def info() -> None:
    """Print the version, instruction set, threads and GPU."""
    click.echo(f"bregma {__version__} (Python {platform.python_version()}, NumPy {np.__version__})")
    click.echo(f"instruction set: {instruction_set()}")
    click.echo(f"threads: {get_threads()}")
    click.echo(f"GPU: {describe_card()}")

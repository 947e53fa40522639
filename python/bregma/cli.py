"""The `bregma` command."""

import importlib

import click

from ._core import __version__

# Each is defined by the module of its name, which is imported only when it is called.
_COMMANDS = ("score", "calibrate", "evaluate", "compare", "decompose", "bench", "info")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        return getattr(importlib.import_module(f"bregma._frontends.cli.{cmd_name}"), cmd_name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="bregma")
def main() -> None:
    """How far to trust an ensemble's predictions, from files of its logits.

    \b
      bregma calibrate val.npy --keep 0.9 -o threshold.json
      bregma score new.npy --threshold threshold.json -o scores.csv
    """

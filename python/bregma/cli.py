"""The `bregma` command."""

import importlib
import io
import sys
from typing import Any

import click

from ._core import __version__
from ._frontends.files.errors import without_secrets

# Each is defined by the module of its name, which is imported only when it is called.
_COMMANDS = ("score", "calibrate", "evaluate", "compare", "decompose", "bench", "info")


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # Neither "×" nor a name from a file may stop a run on a terminal that cannot show it.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        # On Windows click would match `--key *` against files. Commands match their own patterns.
        options["windows_expand_args"] = False
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # it may repeat a word that was typed
            if (message := without_secrets(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(message, error.ctx) from None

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

"""The file in which a job leaves a picture."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from bregma._frontends.files.places import Path, Place, place
from bregma._frontends.files.runner import Runner
from bregma._support.extras import require

_ENDINGS = (".png", ".svg", ".pdf", ".jpg")


class Picture:
    """It is checked when it is made, before any work. One that `command` drew may be replaced."""

    def __init__(self, path: Path, runner: Runner, inputs: Iterable[Place], command: str) -> None:
        self._figure = require("matplotlib.figure", "plot").Figure
        self._ending = os.path.splitext(place(path).base)[1].lower()
        if self._ending not in _ENDINGS:
            raise ValueError(f"expected a picture that ends in {', '.join(_ENDINGS)}, got {path}")
        self._runner, self._command = runner, command
        self._output = runner.claim(path, inputs, self._is_result, f"a picture from {command}")

    def _is_result(self, old: Place) -> bool:
        with old.open() as stream:
            return self._command.encode() in stream.read(1 << 26)

    @contextlib.contextmanager
    def panels(self, count: int) -> Iterator[Any]:
        """Axes side by side, which are saved once they have been drawn on."""
        figure = self._figure((5 * count, 4), layout="constrained")
        yield figure.subplots(1, count, squeeze=False)[0]
        marks = {"metadata": {"Creator": self._command}}
        if self._ending == ".jpg":
            marks = {"pil_kwargs": {"comment": self._command}}
        with self._runner.replacing(self._output) as path:
            figure.savefig(path, dpi=150, format=self._ending[1:], **marks)

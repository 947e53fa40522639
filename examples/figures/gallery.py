"""The picture on the page about plots, drawn by that page's own code."""

import re
from typing import Any

from .output import DOCS, save


def run() -> None:
    page, namespace = (DOCS / "plots.md").read_text(encoding="utf-8"), dict[str, Any]()
    for block in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(block, namespace)
    save(namespace["figure"], "gallery")

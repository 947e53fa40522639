"""Imports run one way, and no module takes another's private names."""

import ast
from pathlib import Path

import bregma

ROOT = Path(bregma.__file__).parent
# Each may import only from earlier lines.
LAYERS = [
    "_atomic _core _extras _newton _tables",
    "_boundary runtime",
    "_backends",
    "_members _slabs ensembles predictions thresholds",
    "_workloads accumulator comparison generators metrics",
    "families",
    "beliefs",
    "approximation",
    "scores",
    "decomposition",
    "regions",
    "files plot sklearn torch",
    "__init__",
    "cli",
    "__main__",
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names.split()}
# `bregman_information(generator=...)`, and `kl_divergence` of distributions.
UPWARD = {("ensembles", "generators"), ("predictions", "approximation")}


def imports():
    """The importing module's path below the package, and each of its relative imports."""
    for path in sorted(ROOT.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level:
                yield path.relative_to(ROOT).with_suffix("").parts, node


def test_imports_run_one_way():
    edges = {
        (parts[0], (node.module or name.name).partition(".")[0])
        for parts, node in imports()
        if node.level == len(parts)
        for name in node.names
    }
    assert {(a, b) for a, b in edges if LEVELS[a] <= LEVELS[b]} == UPWARD


def test_private_names_stay_in_their_module():
    taken = [
        (parts, name.name)
        for parts, node in imports()
        for name in node.names
        if node.module and name.name.startswith("_") and not name.name.endswith("__")
    ]
    assert not taken

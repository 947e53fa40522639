"""Imports run one way, and no module takes another's private names."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import bregma

ROOT = Path(bregma.__file__).parent
# Each may import only from itself and from earlier ones.
LAYERS = ["_core", "_support", "_boundary", "_backends", "_autodiff", "_measures", "_theory"]
LAYERS += ["_dispatch", "_frontends"]
THEORY = ["numerics", "slabs", "generators", "families", "beliefs", "approximation", "scores"]
THEORY += ["decomposition", "regions"]


def module_of(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_of(path): path for path in ROOT.rglob("*.py")}


def imports():
    """Each importing module, the module that it imports from, and the name that it takes."""
    for module, path in MODULES.items():
        package = module_of(path.parent / "__init__.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names if source.startswith("bregma") else ():
                    whole = f"{source}.{alias.name}"
                    is_module = whole in MODULES or whole == "bregma._core"
                    yield (module, whole, "") if is_module else (module, source, alias.name)


def level(module):
    """The public modules, which are in no list, come last."""
    _, layer, part, *_ = [*module.split("."), "", ""]
    within = THEORY.index(part) if layer == "_theory" and part else 0
    return LAYERS.index(layer) if layer in LAYERS else len(LAYERS), within


def test_imports_run_down_the_layers():
    assert [(a, b) for a, b, _ in imports() if level(a) < level(b)] == []


def test_there_is_no_import_circle():
    sorter = graphlib.TopologicalSorter()
    for module, source, _ in imports():
        sorter.add(module, source)
    assert "bregma" in sorter.static_order()  # a circle raises an error that names its modules


def test_every_folder_is_a_layer():
    folders = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert folders == set(LAYERS) - {"_core", "_dispatch"}


def test_private_names_stay_in_their_module():
    names = {name for *_, name in imports()}
    assert [name for name in names if name.startswith("_") and not name.endswith("__")] == []

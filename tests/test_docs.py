"""Every example in the README and the manual runs, in order, in one empty folder for each page."""

import glob
import importlib.util
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bregma as bg

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(<!-- no-run -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
MODEL = "distilbert/distilgpt2"
OPTIONAL = {"dask", "distributed", "h5py", "jax", "matplotlib", "pandas", "polars", "pyarrow"}
OPTIONAL |= {"safetensors", "sklearn", "tokenizers", "torch", "transformers", "zarr"}


def blocks(text):
    """The language and code of each block to run, padded so that line numbers are the page's."""
    for match in BLOCK.finditer(text):
        if not match[1]:
            yield match[2], "\n" * text.count("\n", 0, match.start(3)) + match[3]


def commands(code):
    """The arguments of each `bregma` line."""
    for line in code.replace("\\\n", " ").splitlines():
        if line.startswith("bregma "):
            yield shlex.split(line, comments=True)[1:]


def sample_files(arguments):
    """Write the files that commands take for granted, unless the page has made its own."""
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(200, 4)) + rng.normal(size=(5, 200, 4))
    arrays = dict.fromkeys(["val", "validation", "test", "new", "noise", "blur", "logits"], logits)
    arrays |= dict.fromkeys(["labels", "next_tokens"], rng.integers(4, size=200))
    for name in arguments:
        stem, _, suffix = name.partition(".")
        if glob.glob(name):
            continue
        if suffix == "npy" and stem in arrays:
            np.save(name, arrays[stem])
        elif suffix == "safetensors":
            member = logits[int(stem == "quantised")]
            importlib.import_module("safetensors.numpy").save_file({"logits": member}, name)
        elif name == "member*.parquet":
            arrow, parquet = map(importlib.import_module, ["pyarrow", "pyarrow.parquet"])
            for i, member in enumerate(logits):
                columns = {"name": [f"row {n}" for n in range(200)], "logits": member.tolist()}
                parquet.write_table(arrow.table(columns), f"member{i}.parquet")


def sample_model():
    """A tiny, untrained GPT-2 of single bytes, in a folder that has the real model's name."""
    _, tokenizers, library = map(importlib.import_module, ["torch", "tokenizers", "transformers"])
    symbols = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    library.set_seed(0)
    tokenizer = library.GPT2Tokenizer({symbol: i for i, symbol in enumerate(symbols)}, [])
    sizes = {"vocab_size": len(symbols), "n_embd": 8, "n_layer": 1, "n_head": 2}
    for part in tokenizer, library.GPT2LMHeadModel(library.GPT2Config(**sizes)):
        part.save_pretrained(MODEL)


def run_command(arguments):
    sample_files(arguments)
    expanded = [word for each in arguments for word in sorted(glob.glob(each)) or [each]]
    done = subprocess.run(
        [sys.executable, "-m", "bregma", *expanded], capture_output=True, text=True
    )
    if missing := re.search(r"this needs (\w+)", done.stderr):
        raise ModuleNotFoundError(done.stderr, name=missing[1])
    assert done.returncode == 0, f"bregma {shlex.join(arguments)}\n{done.stderr}"


def run_page(page):
    namespace = {"__name__": "__main__"}
    try:
        for language, code in blocks(page.read_text(encoding="utf-8")):
            if language == "python":
                if MODEL in code:
                    sample_model()
                exec(compile(code, page, "exec"), namespace)
            elif language == "sh":
                for arguments in commands(code):
                    run_command(arguments)
    except ImportError as error:
        name = error.name or getattr(error.__cause__, "name", None) or ""
        package = name.partition(".")[0]
        if package in OPTIONAL and importlib.util.find_spec(package) is None:
            pytest.skip(f"the rest of {page.name} needs {package}")
        raise


@pytest.fixture(autouse=True)
def _own_folder_and_threads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    threads = bg.get_threads()
    yield
    bg.set_threads(threads)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page):
    run_page(page)


@pytest.mark.parametrize("block", ["python\nassert False", "sh\nbregma score absent.npy"])
def test_a_broken_example_fails_unless_it_is_marked(tmp_path, block):
    page = tmp_path / "page.md"
    page.write_text(f"<!-- no-run -->\n```{block}\n```\n")
    run_page(page)
    page.write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError):
        run_page(page)


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    listed = {path.rpartition(".")[2] for path in re.findall(r"^::: (\S+)", text, re.MULTILINE)}
    assert {*bg.__all__, "plot", "sklearn", "torch"} - listed == {"__version__"}


def test_the_demo_is_more_accurate_on_what_it_keeps():
    pytest.importorskip("sklearn")
    demo = [sys.executable, ROOT / "examples/demo.py"]
    output = subprocess.run(demo, capture_output=True, encoding="utf-8", check=True).stdout
    rows = [[float(n) for n in re.findall(r"([\d.]+)%", row)] for row in output.splitlines()[-4:]]
    (clean, *corrupted), overall, kept, _ = np.transpose(rows)
    assert clean == pytest.approx(10, abs=5)
    assert min(corrupted) > 2 * clean
    assert (kept > overall).all()

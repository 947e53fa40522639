"""The Rust core's polynomial tables are those that `scripts/polynomials.py` prints."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def constants(rust):
    """The name and the numbers of each table and unit, in order."""
    found = re.findall(r"const (\w+_(?:POLYNOMIAL|UNIT)): \S+ =\s+(?:&\[)?(\s*\d[^\];]*)", rust)
    return [
        (name, [float(x) for x in numbers.replace(",", " ").split()]) for name, numbers in found
    ]


def test_the_tables_are_what_the_script_prints():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/polynomials.py"], text=True)
    committed = constants((ROOT / "rust/simd/real.rs").read_text(encoding="utf-8"))
    assert len(committed) >= 13
    assert committed == constants(printed)

"""One small ensemble, and ways to save it as tables in the working folder."""

import numpy as np

import bregma as bg
from saving import logits, write_table

ROWS = 150
Z = logits(2, ROWS, 3, dtype=float)
EXPECTED = bg.bregman_information(Z)
LABELS = Z.sum(0).argmax(-1)
IDS = np.arange(ROWS) * 7 + 100
SHUFFLED = np.random.default_rng(0).permutation(ROWS)
STEPS = np.arange(ROWS)
FILES, DAYS = np.array([f"{i}.png" for i in IDS]), np.datetime64("2020-01-01") + STEPS
FORMATS = ["csv", "parquet", "arrow", "jsonl"]


def classes(z, names=("cat", "dog", "bird")):
    return dict(zip(names, z.T, strict=True))


def members(ending, *tables):
    return [write_table(f"m{i}.{ending}", table) for i, table in enumerate(tables)]


def beside(ending, extra, names=("cat", "dog", "bird")):
    return members(ending, *(extra | classes(z, names) for z in Z))


def scores(paths, **options):
    return bg.score_files(paths, **options)["bregman_information"]


def texts(*contents, ending="csv"):
    for i, content in enumerate(contents):
        with open(f"m{i}.{ending}", "w", encoding="utf-8") as file:
            file.write(content)
    return [f"m{i}.{ending}" for i in range(len(contents))]


def lines(z, lead="", separator=","):
    return "".join(
        lead.format(i) + separator.join(map(repr, row)) + "\n" for i, row in enumerate(z.tolist())
    )

"""One ensemble, saved in many random ways, gives the clean result or a refusal with the cause.

A way is a choice of names, further columns, writer and parts. One that has no flaw must be read.
"""

import collections
import os
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bregma as bg
from saving import logits, small_blocks

pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")

ROWS = 130
NAMES = [
    ["cat", "dog", "bird"],
    ["thumb", "index", "middle"],
    ["0", "1", "2"],
    ["class_0", "class_1", "class_2"],
    ["Cat score", "Dog score", "Bird score"],
]
STEPS = np.arange(ROWS)
HARMLESS = {
    "ImageId": 3 * STEPS + 1,
    "sample_id": STEPS.astype(float),
    "path": [f"a/{i}, {i}.png" for i in STEPS],
    "text": [f'say "{i}"\nagain' for i in STEPS],
    "label": STEPS % 3,
    "is_test": STEPS % 2 == 0,
    "day": pd.date_range("2024-01-01", periods=ROWS),
}
DOUBTFUL = {"loss": STEPS / 77, "fold": STEPS % 5, "timestamp": 1.7e9 + STEPS, "row": STEPS}


def _polars(method):
    return lambda frame, path: getattr(pl.from_pandas(frame), method)(path)


WRITERS = [
    ("csv", lambda frame, path: frame.to_csv(path)),
    ("csv.gz", lambda frame, path: frame.to_csv(path, index=False, lineterminator="\r\n")),
    ("csv", lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",")),
    ("tsv", lambda frame, path: frame.to_csv(path, index=False, sep="\t", encoding="utf-8-sig")),
    ("csv", lambda frame, path: frame.to_csv(path, index=False, quoting=1, na_rep="NA")),
    ("parquet", lambda frame, path: frame.to_parquet(path)),
    ("feather", lambda frame, path: frame.reset_index(drop=True).to_feather(path)),
    ("jsonl", lambda f, path: f.to_json(path, orient="records", lines=True, date_format="iso")),
    ("csv", _polars("write_csv")),
    ("parquet", _polars("write_parquet")),
    ("arrow", _polars("write_ipc")),
    ("ndjson", _polars("write_ndjson")),
]


def save_one_way(rng):
    """The paths, the logits, and words of which a refusal must hold one. None allows no refusal."""
    z, causes = logits(2, ROWS, 3, dtype=float, seed=rng.randrange(99)).round(8), []
    if rng.random() < 0.3:
        z[rng.randrange(2), rng.choice([0, 64, ROWS - 1]), rng.choice([1, slice(None)])] = np.nan
        causes += ["blank row", "ends after", "same instances", "could be a header"]
    names, extra = rng.choice(NAMES), dict(rng.sample(sorted(HARMLESS.items()), rng.randrange(4)))
    if rng.random() < 0.2:
        extra |= [rng.choice(sorted(DOUBTFUL.items()))]
        causes.append("may be no class")
    shuffled = rng.random() < 0.3 and extra.keys() & {"ImageId", "sample_id", "path", "text"}
    causes += ["same instances"] * bool(shuffled)
    paths = []
    for i, member in enumerate(z):
        frame = pd.DataFrame(dict(zip(names, member.T, strict=True)))
        frame = frame[rng.sample(names, 3)] if i and names[0] != "0" else frame
        for name, values in extra.items():
            frame.insert(rng.choice([0, frame.shape[1]]), name, values)
        frame = frame.sample(frac=1, random_state=0) if i and shuffled else frame
        ending, write = rng.choice(WRITERS)
        if rng.random() < 0.7:
            write(frame, path := f"{i}.{ending}")
        else:
            os.mkdir(path := str(i))
            cuts = [0, *sorted(rng.choices(range(20, ROWS + 1), k=2)), ROWS, ROWS]
            for part in range(4):
                write(frame[cuts[part] : cuts[part + 1]], f"{path}/part-{part * 5}.{ending}")
        paths.append(path)
    return paths, z, causes


def test_many_ways(tmp_path, monkeypatch):
    outcomes = collections.Counter()
    for seed in range(int(os.environ.get("BREGMA_WAYS", 150))):
        (tmp_path / str(seed)).mkdir()
        monkeypatch.chdir(tmp_path / str(seed))
        rng = random.Random(seed)
        small_blocks(monkeypatch, rng.choice([2000, 1 << 20]))
        paths, z, causes = save_one_way(rng)
        try:
            found = bg.score_files(paths, measures=["bregman_information", "prediction"])
        except ValueError as error:
            assert any(cause in str(error) for cause in causes), seed  # noqa: PT017
            outcomes["refused"] += 1
        else:
            expected = bg.uncertainty(z)
            values = found["bregman_information"]
            assert_allclose(values, expected.bregman_information, rtol=1e-9, err_msg=str(seed))
            assert_array_equal(found["prediction"], expected.prediction, str(seed))
            outcomes["read"] += 1
    assert outcomes["read"] > outcomes["refused"] > 0

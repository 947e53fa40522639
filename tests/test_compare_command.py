"""`bregma compare` prints what `bg.compare` gives for the same arrays, and draws it."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import bregma as bg
from bregma._frontends.files import sources
from bregma.cli import main

RNG = np.random.default_rng(0)
P = 3 * RNG.standard_normal((8, 20, 6), np.float32)
Q = P + RNG.standard_normal(P.shape, np.float32)
LABELS = RNG.integers(5, size=(8, 20))
MASK = np.arange(20) < RNG.integers(5, 21, (8, 1))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"p": P, "q": Q, "short": Q[..., :5], "y": LABELS, "mask": MASK}.items():
        np.save(name, array)


def run(line, status=0):
    result = CliRunner().invoke(main, ["compare", *line.split()], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def as_printed(result):
    figures = result.to_dict() | {"worst": [each._asdict() for each in result.worst(5)]}
    return json.loads(json.dumps(figures), parse_constant=str.lower)


@pytest.mark.parametrize("block_bytes", [None, 400])
def test_a_mask_labels_and_classes(block_bytes, monkeypatch):
    if block_bytes:  # so that blocks end within sequences
        monkeypatch.setattr(sources, "BLOCK_BYTES", block_bytes)
    expected = bg.compare(P, Q[..., :5], LABELS, mask=MASK, classes=5)
    line = "p.npy short.npy --labels y.npy --mask mask.npy --classes 5"
    assert json.loads(run(f"{line} --json -o out.npz")) == as_printed(expected)
    assert_array_equal(np.load("out.npz")["kl"], expected.kl)
    assert_array_equal(np.load("out.npz")["counted"], MASK)
    printed = run(f"{line} --worst 1")
    assert str(expected) in printed
    assert printed.split()[-3:-1] == [str(each) for each in expected.worst(1)[0][:2]]


def test_shards_of_different_lengths():
    expected = bg.Comparison(classes=5)
    for i, rows in enumerate([np.s_[:3, :20], np.s_[3:, :11]]):
        np.save(f"part{i}", [P[rows], Q[rows]])
        expected.add(P[rows], Q[rows])
    assert json.loads(run("part0.npy part1.npy --shards --classes 5 --json")) == as_printed(
        expected
    )


@pytest.mark.parametrize(
    ("shape", "ids", "joining"),
    [
        ((160,), np.repeat(list("abcdefgh"), 20), True),
        ((8, 20), np.arange(8) // 2, True),
        ((8, 20), np.arange(160).reshape(8, 20), False),
    ],
)
def test_ids_join_rows_but_never_split_an_example(shape, ids, joining):
    p, q = P.reshape(*shape, 6), Q.reshape(*shape, 6)
    np.savez("p", logits=p, text=ids)
    np.savez("q", logits=q, text=ids)
    expected = bg.compare(p, q, ids=ids if joining else None)
    assert json.loads(run("p.npz q.npz --id-column text --json")) == as_printed(expected)


def test_json_stays_strict():
    np.save("q", np.where(np.arange(6) == 0, -np.inf, Q))
    report = json.loads(run("p.npy q.npy --json"), parse_constant=pytest.fail)
    assert (report["worst"][0]["kl"], report["intervals"]["mean_kl"]) == ("inf", ["nan", "nan"])


class TestPictures:
    @pytest.fixture(autouse=True)
    def _closed(self):
        pyplot = pytest.importorskip("matplotlib.pyplot")
        yield
        pyplot.close("all")

    def test_the_command_replaces_only_its_own(self, tmp_path):
        (tmp_path / "kl.svg").write_text("a drawing")
        assert "pass --force" in run("p.npy q.npy --plot kl.svg", 1)
        assert "ends in .png" in run("p.npy q.npy --plot kl.txt", 1)
        run("p.npy q.npy --plot kl.svg --force -o out.npz")
        run("p.npy q.npy --plot kl.svg")
        assert "percentile of the instances" in (tmp_path / "kl.svg").read_text()

    def test_what_is_drawn(self):
        result = bg.compare(P, Q, mask=MASK)
        ax = bg.plot.comparison({"4 bits": result})
        assert_allclose(ax.lines[0].get_ydata(), [band.mean_kl for band in result.by_confidence])
        bars = [segment[:, 1] for segment in ax.collections[0].get_segments()]
        assert_allclose(bars, [band.interval for band in result.by_confidence])
        nines, kl = bg.plot.kl_tail(result).lines[0].get_data()
        assert_allclose(kl, np.quantile(result.kl[MASK], 1 - 10**-nines), rtol=1e-5)

    @pytest.mark.parametrize("draw", ["comparison", "kl_tail"])
    def test_what_cannot_be_drawn_is_said(self, draw):
        draw = getattr(bg.plot, draw)
        assert "not drawn" in draw(bg.compare([[0, 0]], [[0, -np.inf]])).get_title()
        assert "lower bounds" in draw(bg.compare(bg.TopK.from_logits(P, 2), Q)).get_title()
        assert draw(bg.compare(P, P)).get_yscale() == "linear"
        with pytest.raises(TypeError, match="expected a Comparison"):
            draw(P)

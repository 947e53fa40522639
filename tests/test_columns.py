"""Arrow, Polars and pandas columns: slices, chunks, nulls, and what is copied."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import bregma as bg
from bregma._backends import cpu
from bregma._boundary.libraries import unwrap

pa = pytest.importorskip("pyarrow")

LIST_TYPES = {
    "list": lambda inner, size: pa.list_(inner),
    "large": lambda inner, size: pa.large_list(inner),
    "view": lambda inner, size: pa.list_view(inner),
    "fixed": pa.list_,
}


@pytest.fixture(params=[1 << 22, 200], ids=["joined", "in pieces"])
def _pieces(request, monkeypatch):
    monkeypatch.setattr("bregma._boundary.columns._PIECE_BYTES", request.param)


def column_of(values, splits=()):
    parts = np.split(values, splits)
    return pa.chunked_array(
        [pa.FixedSizeListArray.from_arrays(part.ravel(), values.shape[1]) for part in parts]
    )


@pytest.mark.parametrize("lists", LIST_TYPES.values(), ids=LIST_TYPES)
def test_a_sliced_column_starts_at_its_offset(lists):
    column = pa.array([[8, 8], [1, 2]], lists(pa.float64(), 2))[1:]
    assert bg.logsumexp(column) == pytest.approx([2.3132617])


@pytest.mark.usefixtures("_pieces")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("lists", LIST_TYPES.values(), ids=LIST_TYPES)
def test_nulls_at_any_level_give_nan(lists, dtype):
    values = np.random.default_rng(0).integers(-9, 9, (60, 3, 4)).astype(dtype)
    rows = values.tolist()
    rows[1], rows[2][0], rows[30][1][2], rows[31], rows[59] = None, None, None, None, None
    whole = pa.array(rows, lists(lists(pa.from_numpy_dtype(dtype), 4), 3))
    column = pa.chunked_array([whole[1:3], whole[3:3], whole[3:29], whole[29:]])
    expected = bg.bregman_information(values, member_axis=1)
    expected[[1, 2, 30, 31, 59]] = np.nan
    result = bg.bregman_information(column, member_axis=1)
    np.testing.assert_array_equal(result, expected[1:], strict=True)


def test_values_under_a_null_are_not_read():
    hidden = pa.array(np.float16([1, 2, 3, 4, 5, 6]), mask=np.arange(6) == 5)
    mask = pa.array([False, True, False])
    for column in (
        pa.FixedSizeListArray.from_arrays(hidden, 2, mask=mask),
        pa.ListArray.from_arrays([0, 2, 4, 6], hidden, mask=mask),
    ):
        assert np.isnan(bg.entropy(column)).tolist() == [False, True, True]


def test_empty_and_wholly_null_columns():
    kind = pa.list_(pa.float32())
    assert bg.entropy(pa.chunked_array([], kind)).shape == (0,)
    assert np.isnan(bg.entropy(pa.array([None] * 3, kind))).tolist() == [True] * 3
    assert bg.entropy(pa.array([None] * 200 + [[0, 0, 0]], kind))[-1] == pytest.approx(np.log(3))


@pytest.mark.usefixtures("_pieces")
def test_members_may_be_chunked_differently():
    members = np.random.default_rng(1).standard_normal((3, 50, 4))
    columns = [column_of(m, s) for m, s in zip(members, ([7, 8, 30], [], [20]), strict=True)]
    np.testing.assert_array_equal(bg.pool(columns), bg.pool(members))


@pytest.mark.usefixtures("_pieces")
def test_errors_name_the_row_of_the_whole_column():
    probs, labels = np.full((50, 4), 0.25), np.zeros(50, int)
    labels[41] = 4
    with pytest.raises(ValueError, match="look like probabilities"):
        bg.entropy(column_of(probs, [20, 40]))
    with pytest.raises(ValueError, match="got 4 at instance 41:"):
        bg.cross_entropy(column_of(probs, [20, 40]), labels, input="probs")
    probs[23] = 1
    with pytest.raises(ValueError, match="instance 23 does"):
        bg.entropy(column_of(probs, [20, 40]), input="probs")
    with pytest.raises(ValueError, match=r"equal length.*got 2 and 3"):
        bg.entropy(pa.chunked_array([[[1, 2]] * 40, [[1, 2, 3], [1, 2]]]))


def test_other_types_and_null_labels_are_refused():
    with pytest.raises(TypeError, match="got string"):
        bg.entropy(pa.array([["a", "b"]]))
    with pytest.raises(ValueError, match="labels without nulls"):
        bg.cross_entropy([[0, 2], [0, 2]], pa.array([0, None]))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_tensor_columns(order):
    values = np.random.default_rng(2).standard_normal((6, 2, 3, 4))
    kind = pa.fixed_shape_tensor(pa.float64(), (2, 3, 4), permutation=[a - 1 for a in order[1:]])
    column = pa.ExtensionArray.from_storage(kind, column_of(values.reshape(6, -1)).chunk(0))
    np.testing.assert_array_equal(bg.entropy(column), bg.entropy(values.transpose(order)))


def test_polars_slices_chunks_and_nulls():
    pl = pytest.importorskip("polars")
    for dtype in (pl.List(pl.Float64), pl.Array(pl.Float64, 2)):
        series = pl.Series([[8, 8], [1, 2], None, [None, 2]], dtype=dtype)
        result = bg.logsumexp(pl.concat([series[1:], series[1:2]], rechunk=False))
        np.testing.assert_allclose(result, [2.3132617, np.nan, np.nan, 2.3132617])
    assert bg.Threshold(2).flag(pl.Series([1, None, 3])).tolist() == [False, True, True]


def test_pandas_missing_values_and_columns_of_arrays():
    pd = pytest.importorskip("pandas")
    rows = [[1, 2], [None, 2]]
    for values in (
        pd.DataFrame(rows, dtype="Float32"),
        pd.DataFrame(rows, dtype="Int64"),
        pd.DataFrame(rows, dtype="float64[pyarrow]"),
        pd.Series([np.float32([1, 2]), None]),
        pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float64()))),
    ):
        np.testing.assert_allclose(bg.logsumexp(values), [2.3132617, np.nan], rtol=1e-6)
    assert bg.quantile(pd.Series([1, None, 3], dtype="Int64"), 0.5, nan_policy="omit") == 2


@pytest.mark.parametrize("polars", [False, True])
def test_large_chunks_are_viewed(polars):
    values = np.zeros((4000, 1000), np.float32)
    column = column_of(values, [2500])[1:]
    if polars:
        column = pytest.importorskip("polars").from_arrow(column, rechunk=False)
    data = unwrap(column).data
    assert np.shares_memory(data[:2499], values)
    assert np.shares_memory(data[2499:], values)


def test_a_column_with_nulls_is_not_copied_whole(monkeypatch):
    values, nulls = pa.array(np.zeros(16_000_000, np.float32)), pa.array(np.arange(16_000) % 9 == 0)
    column = pa.FixedSizeListArray.from_arrays(values, 1000, mask=nulls)
    before, held, reduce = pa.total_allocated_bytes(), [], cpu.reduce

    def watched(*arguments):
        held.append(pa.total_allocated_bytes() - before + tracemalloc.get_traced_memory()[1])
        return reduce(*arguments)

    monkeypatch.setattr(cpu, "reduce", watched)
    tracemalloc.start()
    result = bg.kl_divergence(column, np.zeros(1000, np.float32))
    tracemalloc.stop()
    assert np.isnan(result).sum() == column.null_count
    assert max(held) < values.nbytes / 4


@pytest.mark.usefixtures("_pieces")
def test_a_column_in_pieces_indexes_as_numpy_does():
    values = np.arange(200.0).reshape(50, 4)
    data = unwrap(column_of(values, [7, 30])).data
    s = np.s_
    for index in (s[-1], s[5:40, 1], s[None, ..., None], s[40:5], s[7, 2]):
        np.testing.assert_array_equal(data[index], values[index], strict=True)
        np.testing.assert_array_equal(data[None][0][index], values[index], strict=True)
    np.testing.assert_array_equal(data.transpose((1, 0))[2, 5:40][3:], values[8:40, 2])
    np.testing.assert_array_equal(data.transpose((1, 0)), values.T)


def test_arrow_columns_are_read_without_importing_pandas(tmp_path):
    table = pa.table({"logits": [[1.0, None], None, [1.0, 2.0]], "right": [True, False, None]})
    with pa.ipc.new_file(tmp_path / "table.arrow", table.schema) as writer:
        writer.write(table)
    code = (
        "import sys, bregma as bg, pyarrow as pa\n"
        "table = pa.ipc.open_file('table.arrow').read_all()\n"
        "assert bg.logsumexp(table['logits'])[2] > 2\n"
        "assert bg.quantile(table['right'], 0.5, nan_policy='omit') == 0.5\n"
        "assert 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.usefixtures("_pieces")
def test_what_lies_beneath_a_few_null_rows_counts_for_nothing(rng):
    z, labels = rng.standard_normal((3, 90, 4)), rng.integers(4, size=87)
    nulls = np.arange(90) % np.array([[17], [29]]) == 5
    columns = [
        pa.FixedSizeListArray.from_arrays(member.ravel(), 4, mask=pa.array(mask))[3:]
        for member, mask in zip(z, nulls, strict=False)
    ]
    holed = z.copy()
    holed[:2][nulls] = np.nan
    for call in (
        lambda m: bg.uncertainty(m, weights=[1, 3, 2]).to_dict(),
        lambda m: bg.pool(m),
        lambda m: bg.cross_entropy(m[0], labels),
        lambda m: bg.entropy(m[0], axis=0),
        lambda m: bg.kl_divergence(m[2], m[1]),
    ):
        np.testing.assert_equal(call([*columns, z[2, 3:]]), call(list(holed[:, 3:])))

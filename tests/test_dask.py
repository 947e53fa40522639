"""Dask arrays: lazy and exact under any chunking."""

import itertools
import pickle

import numpy as np
import pytest

import bregma as bg

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def random_chunks(rng, shape):
    """Uneven chunks, some of them empty."""
    cuts = (np.sort(rng.integers(n + 1, size=rng.integers(3))) for n in shape)
    return tuple(tuple(np.diff([0, *c, n]).tolist()) for c, n in zip(cuts, shape, strict=True))


@pytest.mark.parametrize("seed", range(12))
def test_any_chunking_gives_the_same_bits(seed):
    rng = np.random.default_rng(seed)
    logits, labels = rng.standard_normal((4, 5, 9, 6), np.float32), rng.integers(6, size=(5, 9))

    def results(to):
        return [
            *bg.uncertainty(to(logits), weights=[0, 1, 2, 3]).to_dict().values(),
            bg.pool([to(member) for member in logits], class_axis=-3),
            bg.cross_entropy(to(logits[0]), to(labels)),
            bg.cross_entropy(logits[0], to(labels)),
            bg.kl_divergence(to(logits[0]), to(logits[1, :1])),
            bg.kl_divergence(logits[0], to(logits[1])),
        ]

    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        lazy = results(lambda a: da.from_array(a, random_chunks(rng, a.shape)))
    for array, result, expected in zip(lazy, dask.compute(*lazy), results(np.asarray), strict=True):
        assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(result, expected, strict=True)
        np.testing.assert_array_equal(array[1:, 2].compute(), expected[1:, 2])


def test_no_instances():
    assert bg.pool(da.zeros((3, 0, 4), chunks=2)).compute().shape == (0, 4)


def counting(array, reads):
    return array.map_blocks(
        lambda block: reads.append(block.size) or block, meta=np.asarray(array[:0])
    )


def test_all_measures_and_a_comparison_each_read_the_logits_once():
    reads = []
    logits = counting(da.random.default_rng(0).normal(size=(3, 40, 5), chunks=(1, 10, 5)), reads)
    dask.compute(bg.uncertainty(logits).to_dict())
    assert sum(reads) == logits.size
    reads.clear()
    comparison = bg.compare(logits[0], logits[1], np.zeros(40, int))
    assert not reads
    assert "perplexity" in str(comparison)
    assert sum(reads) == 2 * logits[0].size


def test_joining_classes_keeps_blocks_small():
    logits = da.zeros((10**6, 10**5), chunks=(10**5, 100), dtype=np.float32)
    assert bg.entropy(logits[:20_000]).chunksize[0] * 4 * 10**5 < 2**28


def test_only_the_first_block_is_sampled_for_probabilities():
    rows = np.array([[3.0, -1], [0.5, 0.5]])
    np.testing.assert_array_equal(bg.entropy(da.from_array(rows, 1)), bg.entropy(rows))
    with pytest.raises(ValueError, match="look like probabilities"):
        bg.entropy(da.from_array(rows[[1, 1]], 1)).compute()


def test_errors_name_the_position_in_the_whole():
    probs, labels = np.full((7, 30, 4), 0.25), np.zeros((7, 30), int)
    labels[5, 17] = 9
    with pytest.raises(ValueError, match=r"got 9 at instance \(5, 17\):"):
        bg.cross_entropy(da.from_array(probs, 3), labels, input="probs").compute()
    probs[0, 22] = 1
    with pytest.raises(ValueError, match="instance 22 does"):
        bg.entropy(da.from_array(probs[0], 4), input="probs").compute()


def test_masked_blocks_and_unknown_shapes_are_refused():
    scores = da.arange(10.0, chunks=3)
    with pytest.raises(ValueError, match="masked array"):
        bg.Threshold(3).flag(da.ma.masked_equal(scores, 7)).compute()
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        bg.quantile(scores[scores > 3], 0.5)


CONTENTS = {
    "random": lambda rng, n: rng.standard_normal(n),
    "sorted": lambda rng, n: np.arange(n),
    "equal": lambda rng, n: np.full(n, 0.1, np.float32),
    "tied": lambda rng, n: rng.integers(3, size=n).astype(np.float16),
    "not finite": lambda rng, n: rng.choice([-np.inf, np.inf, np.nan, 0, 1], n) + rng.random(n),
}


@pytest.mark.parametrize("content", CONTENTS.values(), ids=CONTENTS)
def test_quantiles_are_exact(content):
    rng = np.random.default_rng(0)
    for size, q in itertools.product((3, 50, 5000), (0, 0.9, 1, np.linspace(0, 1, 41))):
        scores = content(rng, 2 * size).reshape(2, size)
        lazy = da.from_array(scores, random_chunks(rng, scores.shape))
        for policy in ("omit", "propagate"):
            np.testing.assert_array_equal(
                bg.quantile(lazy, q, nan_policy=policy), bg.quantile(scores, q, nan_policy=policy)
            )


@pytest.mark.filterwarnings("ignore:the threshold")
@pytest.mark.parametrize("name", ["random", "sorted", "equal", "tied"])
def test_a_threshold_gathers_few_of_the_scores(name):
    scores, gathered = CONTENTS[name](np.random.default_rng(1), 1_000_000), []

    def scheduler(*args, **kwargs):
        results = dask.get(*args, **kwargs)
        gathered.append(len(pickle.dumps(results)))
        return results

    with dask.config.set(scheduler=scheduler):
        fitted = bg.Threshold.fit(da.from_array(scores, 100_000), method="conformal")
    assert fitted.value == np.sort(scores)[900_000]
    assert sum(gathered) < 8 * scores.size / 20


def test_scores_that_change_between_passes_are_refused():
    rng = np.random.default_rng(2)
    scores = da.zeros(1000, chunks=100).map_blocks(lambda b: rng.random(b.shape), dtype=float)
    with pytest.raises(ValueError, match="persist"):
        bg.quantile(scores, 0.5)


def test_an_error_keeps_its_position_on_the_way_from_a_worker():
    with pytest.raises(ValueError, match="got 7 at instance 0:") as caught:
        bg.cross_entropy([2, 0], 7)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)

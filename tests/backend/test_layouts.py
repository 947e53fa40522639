"""Results do not depend on where the numbers lie, or on their neighbours."""

import numpy as np
import pytest
from scipy import special

from reference import BLOCK_CLASSES, FEW_CLASSES, LONG_ROW, SEVERAL_BLOCKS, ensemble, softmax

CLASSES = [2, 3, 5, 19, FEW_CLASSES - 1, LONG_ROW + 742]


def varied(shape, dtype=np.float32):
    """Instances for the fast and the careful kernels, side by side."""
    logits = ensemble(shape, dtype)
    logits[:, ::5] *= 40
    logits[1, ::7, ..., 0] = -np.inf
    return logits


def assert_same(got, expected):
    for name, value in expected.to_dict().items():
        np.testing.assert_array_equal(getattr(got, name), value, name)


@pytest.mark.parametrize("classes", CLASSES)
def test_an_instance_has_the_same_bits_in_any_batch(api, classes):
    logits = varied((4, 300 if classes < 100 else 70, classes))
    whole, kl = api.uncertainty(logits).to_dict(), api.kl_divergence(*logits[:2])
    for part in [slice(0, 1), slice(3, 40), slice(69, 70)]:
        for name, got in api.uncertainty(logits[:, part]).to_dict().items():
            np.testing.assert_array_equal(got, whole[name][part], name)
        np.testing.assert_array_equal(api.kl_divergence(*logits[:2, part]), kl[part])


@pytest.mark.parametrize("classes", [3, FEW_CLASSES, LONG_ROW, SEVERAL_BLOCKS])
def test_a_measure_has_the_same_bits_in_any_company(api, classes):
    logits = varied((4, 9, classes))
    whole = api.uncertainty(logits).to_dict()
    np.testing.assert_array_equal(api.bregman_information(logits), whole["bregman_information"])
    for name, expected in whole.items():
        alone = api.uncertainty(logits, [name]).to_dict()
        assert list(alone) == [name]
        np.testing.assert_array_equal(alone[name], expected, name)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("classes", CLASSES)
def test_any_order_of_axes(api, classes, dtype):
    logits = varied((5, 2, 37, classes), dtype)
    expected = api.uncertainty(logits)
    assert expected.entropy.shape == (2, 37)
    for order in [(1, 2, 0, 3), (0, 1, 3, 2), (1, 2, 3, 0), (3, 1, 0, 2)]:
        moved = np.ascontiguousarray(logits.transpose(order))
        assert_same(
            api.uncertainty(moved, member_axis=order.index(0), class_axis=order.index(3)), expected
        )
    assert_same(api.uncertainty(np.asfortranarray(logits)), expected)
    assert_same(api.uncertainty([logits[0], np.asfortranarray(logits[1]), *logits[2:]]), expected)


@pytest.mark.large
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("classes", [min(FEW_CLASSES, 100), LONG_ROW])
def test_segmentation_maps(api, classes, dtype):
    probs = softmax(ensemble((3, 3, 21, 31, classes), dtype, margin=2))
    probs = probs[:, :, :, :29]  # a crop, so that rows of pixels have gaps between them
    maps = np.zeros((3, 3, classes, 21, 31), dtype)[..., :29]
    maps[...] = np.moveaxis(probs, -1, 2)
    labels = probs[0].argmax(-1)
    labels[:, ::3] = -100
    options = {"input": "probs", "ignore_index": -100}
    for view in np.moveaxis(maps, 2, -1), np.asfortranarray(probs):
        assert_same(api.uncertainty(view, input="probs"), api.uncertainty(probs, input="probs"))
        got, expected = (api.decompose(array, labels, **options) for array in (view, probs))
        np.testing.assert_array_equal(got.bias, expected.bias)
        np.testing.assert_array_equal(api.pool(view, input="probs"), api.pool(probs, input="probs"))
    maps[1, 2, :, 17, 5] *= 2
    with pytest.raises(ValueError, match=r"instance \(2, 17, 5\)"):
        api.bregman_information(maps, class_axis=2, input="probs")


@pytest.mark.parametrize("classes", CLASSES)
def test_strided_and_reversed_views(api, classes):
    view = varied((6, 90, 2 * classes))[::2, ::-2, ::-2]
    assert_same(api.uncertainty(view), api.uncertainty(view.copy()))
    padded = varied((3, 40, classes + 3))[..., :classes]
    assert_same(api.uncertainty(padded), api.uncertainty(padded.copy()))


def test_instance_axes_of_a_pair_broadcast(api):
    p, q = ensemble((2, 20, 6), np.float64, margin=1)
    probs_p, probs_q = special.softmax(p, -1), special.softmax(q, -1)
    expected = special.rel_entr(probs_p[:, None], probs_q).sum(-1)
    np.testing.assert_allclose(api.kl_divergence(p[:, None], q), expected, 1e-10)
    np.testing.assert_allclose(api.kl_divergence(p[0], q), expected[0], 1e-10)
    np.testing.assert_allclose(api.kl_divergence(p.T, q.T, axis=0), expected.diagonal(), 1e-10)


@pytest.mark.parametrize("other", [np.float16, np.float64, np.int32])
def test_members_of_different_types(api, other):
    p, q = ensemble((2, 20, 6))
    q = q.astype(other)
    wide = np.result_type(p, q)
    got = api.kl_divergence(p, q)
    assert got.dtype == wide
    np.testing.assert_array_equal(got, api.kl_divergence(p.astype(wide), q.astype(wide)))


def test_every_row_length(api, rng):
    half = BLOCK_CLASSES // 2
    switch = range(FEW_CLASSES - 8, FEW_CLASSES + 42, 3)
    for classes in [*range(1, 40), *switch, half - 1, half + 1, BLOCK_CLASSES + 1]:
        rows = rng.normal(size=(35, classes)).astype(np.float32)
        np.testing.assert_allclose(
            api.logsumexp(rows), special.logsumexp(rows.astype(float), -1), 1e-6, 5e-7
        )

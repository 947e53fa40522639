"""What takes an emulator: deliberately broken kernels, and graph capture without a card."""

import numpy as np
import pytest

import bregma as bg
from bregma._backends.cuda import launcher
from reference import assert_promised, ensemble, exact

BREAKS = {
    "no wait for the copies": ("        finish_copies();\n", ""),
    "no barrier after them": ("finish_copies();\n        __syncwarp();", "finish_copies();"),
    "a misaligned copy": ("(offset + own)) / 16 * 16", "(offset + own))"),
    "a read past the end": ("min(left - at, 16)", "16"),
    "a shuffle in a branch": ("        add_row(rest);", "if (tile.lane) add_row(rest);"),
    "no barrier between warps": ("__syncthreads();\n        if (WARPS == 1)", "if (WARPS == 1)"),
}


def check(api):
    short = ensemble((3, 2, 7), margin=2)
    got = api.uncertainty(np.repeat(short, 701, -1), "mutual_information").mutual_information
    assert_promised("mutual_information", got, exact("mutual_information", short))


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_kernel_fails(api, fault, monkeypatch, request):
    check(api)
    source = launcher.reduce_source

    def broken(*variant, **constants):
        text = source(*variant, **constants)
        assert BREAKS[fault][0] in text or pytest.fail("the source has changed")
        return text.replace(*BREAKS[fault])

    monkeypatch.setattr(launcher, "reduce_source", broken)
    launcher.plan_launches.cache_clear()
    request.addfinalizer(launcher.plan_launches.cache_clear)
    with pytest.raises(AssertionError):
        check(api)


@pytest.fixture
def capturing(api, monkeypatch):
    """The stream says that it is capturing a graph, though launches still run at once."""
    import emulator

    api.logsumexp(np.zeros(2))  # the first call on a card waits
    monkeypatch.setattr(emulator.stream, "capturing", True)
    emulator.arrays.downloads.clear()
    return emulator.arrays.downloads


@pytest.mark.parametrize("classes", [2, 2000])
def test_under_capture_a_bad_row_gives_nan(cupy, capturing, classes):
    probs = np.full((2, 4, classes), 1 / classes, np.float32)
    probs[0, 1, 0] += 0.1
    probs[1, 1, 1] = 0 if classes > 2 else 0.5  # for the retry
    probs, labels = cupy.asarray(probs), cupy.asarray([0, 0, classes, -100])
    losses = bg.cross_entropy(probs[0], labels, input="probs")
    measures, pool = bg.uncertainty(probs, input="probs"), bg.pool(probs, input="probs")
    assert not capturing
    np.testing.assert_allclose(losses.get(), [np.log(classes), np.nan, np.nan, 0], 1e-6)
    for name, values in (measures.to_dict() | {"pool": pool[:, 0]}).items():
        spoilt = values == -1 if name == "prediction" else np.isnan(values)
        assert spoilt.tolist() == [False, True, False, False], name


@pytest.mark.parametrize(
    ("job", "cure"),
    [
        (bg.entropy, 'input="logits"'),
        (lambda z: bg.kl_divergence(z, np.zeros(3), input="logits"), "move all arguments"),
        (lambda z: bg.compare(z, z, input="logits"), "capture kl_divergence"),
        (lambda z: bg.quantile(z, 0.5), "outside the graph"),
    ],
)
@pytest.mark.usefixtures("capturing")
def test_under_capture_what_needs_the_host_is_refused(cupy, job, cure):
    with pytest.raises(ValueError, match=cure):
        job(cupy.asarray([[1.0, 5, -2]]))


def test_a_refusal_leaves_no_copy_in_flight(cupy):
    """Its pinned buffer would be lent out again, and then be overwritten."""
    from emulator import arrays

    probs, labels = cupy.asarray([[0.25, 0.75]] * 3), cupy.asarray([0, 1, 1])
    for given, cause in [(labels[:2], "one label per instance"), (labels, "probabilities")]:
        with pytest.raises(ValueError, match=cause):
            bg.cross_entropy(probs, given)
        assert not arrays.in_flight

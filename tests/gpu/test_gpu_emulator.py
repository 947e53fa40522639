"""A deliberately broken kernel fails the checks that the real one passes."""

import pytest

from bregma._backends.cuda import launcher, variants
from reference import assert_promised, ensemble, exact

BREAKS = {
    "a wrong coefficient": ("0.16666576946436", "0.17666576946436"),
    "a short reduction": ("step = lanes() >> 1;", "step = lanes() >> 2;"),
    "no wait for the copies": ("        finish_copies();\n", ""),
    "no barrier after them": ("finish_copies();\n        __syncwarp();", "finish_copies();"),
    "a misaligned copy": ("from = offset + at;", "from = offset + at + 4;"),
    "a shuffle in a branch": ("tile.add_up(rest);", "if (tile.lane) tile.add_up(rest);"),
}


def check(api):
    logits = ensemble((3, 8, 30), margin=2)
    got = api.bregman_information(logits)
    assert_promised("bregman_information", got, exact("bregman_information", logits))
    # Garbage can make that kernel hand over to the careful one. This one has no such rescue.
    assert_promised("entropy", api.uncertainty(logits, "entropy").entropy, exact("entropy", logits))


@pytest.mark.parametrize("fault", BREAKS)
def test_a_broken_kernel_fails(api, fault, monkeypatch, request):
    check(api)
    source = variants.Variant.source

    def broken(variant):
        assert BREAKS[fault][0] in source(variant) or pytest.fail("the source has changed")
        return source(variant).replace(*BREAKS[fault])

    monkeypatch.setattr(variants.Variant, "source", broken)
    launcher._kernel.cache_clear()
    request.addfinalizer(launcher._kernel.cache_clear)
    with pytest.raises(AssertionError):
        check(api)

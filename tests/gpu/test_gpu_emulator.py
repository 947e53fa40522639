"""A deliberately broken kernel fails the checks that the real one passes."""

import numpy as np
import pytest

from bregma._backends.cuda import launcher
from reference import assert_promised, ensemble, exact

BREAKS = {
    "no wait for the copies": ("        finish_copies();\n", ""),
    "no barrier after them": ("finish_copies();\n        __syncwarp();", "finish_copies();"),
    "a misaligned copy": ("(offset + 16 * thread)) / 16 * 16", "(offset + 16 * thread))"),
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

    def broken(*variant):
        assert BREAKS[fault][0] in source(*variant) or pytest.fail("the source has changed")
        return source(*variant).replace(*BREAKS[fault])

    monkeypatch.setattr(launcher, "reduce_source", broken)
    launcher.plan_launches.cache_clear()
    request.addfinalizer(launcher.plan_launches.cache_clear)
    with pytest.raises(AssertionError):
        check(api)

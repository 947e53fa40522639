import importlib

import numpy as np
import pytest
from click.testing import CliRunner

import bregma as bg
from bregma._support import workloads
from bregma.cli import main


def test_bench_prints_a_rate_for_each_shape_and_runner():
    result = CliRunner().invoke(main, ["bench", "--scale", "0.002", "--rounds", "1"])
    assert result.exit_code == 0, result.output
    assert all(name in result.output for name in ["bregma", "one read", "NumPy", "4 × 1 × 128,256"])
    assert all(float(row.split()[5]) > 0 for row in result.output.splitlines()[-5:])


def test_the_peers_compute_what_bregma_does():
    logits = workloads.ensemble((4, 30, 6), margin=0).astype(float)
    ours = bg.uncertainty(
        logits, ["bregman_information", "mutual_information", "entropy", "confidence"]
    )
    np.testing.assert_allclose(workloads.numpy_information(logits), ours.bregman_information)
    tensor = pytest.importorskip("torch").from_numpy(logits)
    peers = importlib.import_module("peers")  # it needs PyTorch
    np.testing.assert_allclose(peers.torch_uncertainty(tensor), list(ours.to_dict().values()))
    np.testing.assert_allclose(peers.torch_kl(*tensor[:2]), bg.kl_divergence(*logits[:2]))

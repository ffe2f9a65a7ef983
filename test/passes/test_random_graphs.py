"""Compiled, dumped and reloaded, a random graph gives what its plain reference loops give.

GRAVEN_RANDOM_GRAPHS sets how many graphs of each type are tried.
"""

import os

import numpy as np
import pytest
from random_graphs import RandomGraph

import graven

COUNT = int(os.environ.get("GRAVEN_RANDOM_GRAPHS", 300))


# float64 holds the passes to a tight bound, and float32 brings in the fast kernels.
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
def test_random_graphs(tmp_path, dtype, tolerance):
    for seed in range(COUNT):
        print(f"seed {seed}")
        sample = RandomGraph(seed, dtype)
        graven.compile(sample.graph, tmp_path / "plain.gvn", passes=False)
        graven.compile(sample.graph, tmp_path / "optimized.gvn")
        reference = graven.load(tmp_path / "plain.gvn", device="reference", threads=1)
        optimized = graven.load(tmp_path / "optimized.gvn", threads=1)
        for batch in (3, 1):
            feeds = sample.feeds(batch)
            actual = optimized.run(feeds)
            for name, expected in reference.run(feeds).items():
                assert (actual[name].shape, actual[name].dtype) == (expected.shape, expected.dtype), seed
                # A result that cancels to nearly 0 keeps the rounding of operands of about 1.
                scale = max(np.linalg.norm(expected), np.sqrt(expected.size))
                assert np.linalg.norm(actual[name] - expected) <= tolerance * scale, seed

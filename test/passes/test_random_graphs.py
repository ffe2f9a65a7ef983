"""Compiled, dumped and reloaded, a random graph gives what its plain reference loops give.

GRAVEN_RANDOM_GRAPHS sets how many graphs of each kind are tried.
"""

import os

import numpy as np
import pytest
from random_graphs import RandomGraph
from recorded_graph import FixedCopy, NoisyCopy

import graven

COUNT = int(os.environ.get("GRAVEN_RANDOM_GRAPHS", 300))


@pytest.fixture
def load(tmp_path):
    def compiled(graph, passes=True, **options):
        graven.compile(graph, tmp_path / "model.gvn", passes=passes)
        return graven.load(tmp_path / "model.gvn", **options)

    return compiled


def plain(load, graph):
    return load(graph, passes=False, device="reference", threads=1)


def check_outputs(actual, expected, tolerance):
    for name, wanted in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (wanted.shape, wanted.dtype)
        # A result that cancels to nearly 0 keeps the rounding of operands of about 1.
        typical = max(np.sqrt(np.mean(wanted**2)), 1)
        errors = np.abs(actual[name] - wanted)
        assert np.sqrt(np.mean(errors**2)) <= tolerance * typical
        assert np.all(errors <= 4 * tolerance * np.maximum(np.abs(wanted), typical))


# float64 holds the passes to a tight bound, and float32 brings in the fast kernels.
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
def test_random_graphs(load, dtype, tolerance):
    for seed in range(COUNT):
        print(f"seed {seed}")
        sample = RandomGraph(seed, dtype)
        reference = plain(load, sample.graph)
        variable = load(sample.graph, threads=1 + seed % 2)
        fixed = load(FixedCopy(sample.graph, batch=3).graph, threads=2 - seed % 2)
        for batch, models in ((3, [variable, fixed]), (1, [variable])):
            feeds = sample.feeds(batch)
            expected = reference.run(feeds)
            for model in models:
                check_outputs(model.run(feeds), expected, tolerance)


def test_the_tensors_that_a_file_keeps_have_their_values_and_layouts(load, tmp_path):
    kept = 0
    for seed in range(COUNT // 3):
        print(f"seed {seed}")
        sample = RandomGraph(seed, "float64")
        graph, feeds = sample.graph, sample.feeds(3)
        graph.tensors = {
            node.name: node.outputs[0] for node in graph.nodes if node.outputs[0].dtype.kind == "f"
        }
        graven.compile(graph, tmp_path / "whole.gvn")
        compiled = graven.read(tmp_path / "whole.gvn")
        if not compiled.tensors:
            continue
        kept += len(compiled.tensors)
        parts = [each.cut(list(compiled.tensors)) for each in (compiled, graph)]
        results = [plain(load, part).run({name: feeds[name] for name in part.inputs}) for part in parts]
        check_outputs(*results, 1e-11)
    assert kept > COUNT // 3


def distance(a, b):
    """Infinite where only one of them is NaN."""
    with np.errstate(invalid="ignore"):
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0, np.nan_to_num(np.abs(np.float64(a) - b), nan=np.inf, posinf=np.inf))


def allowed_errors(load, sample, feeds, expected):
    """For each element, from how far noise at every node moves it. None if a value leaves float32."""
    noisy = NoisyCopy(sample.graph, batch=3)
    model = plain(load, noisy.graph)
    runs = [model.run(feeds | noisy.noise(sample.numbers)) for _ in range(4)]
    if not all(map(noisy.stays_in_range, runs)):
        return None
    return {
        name: 30 * np.max([distance(run[name], y) for run in runs], axis=0) for name, y in expected.items()
    }


def check_extreme_graph(load, seed):
    """Gives whether the graph could be judged."""
    sample = RandomGraph(seed, "float32", extreme_share=0.2)
    feeds = sample.feeds(3)
    expected = plain(load, sample.graph).run(feeds)
    allowed = allowed_errors(load, sample, feeds, expected)
    if allowed is None:
        return False
    for graph, threads in ((sample.graph, 1 + seed % 2), (FixedCopy(sample.graph, 3).graph, 2 - seed % 2)):
        actual = load(graph, threads=threads).run(feeds)
        for name, wanted in expected.items():
            is_wrong = distance(actual[name], wanted) > allowed[name]
            assert not is_wrong.any(), f"{name} has {actual[name][is_wrong]} for {wanted[is_wrong]}"
    return True


def test_random_graphs_with_extreme_values(load):
    judged = 0
    for seed in range(COUNT):
        print(f"seed {seed}")
        judged += check_extreme_graph(load, seed)
    assert judged >= COUNT // 2

"""Operators and their gradients against the stored results of make_cases.py."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

import graven

STORED = np.load(Path(__file__).with_name("cases.npz"))


def unpack(flat, shapes, real):
    groups, start = {}, 0
    for name, members in shapes.items():
        groups[name] = []
        for shape, dtype in members:
            values = flat[start : (start := start + math.prod(shape))]
            groups[name].append(values.reshape(shape).astype(real if dtype == "float64" else dtype))
    return groups


@pytest.mark.parametrize(("real", "tolerance"), [("float64", 1e-10), ("float32", 1e-5)])
@pytest.mark.parametrize("name", [name for name in STORED if not name.endswith(".json")])
def test_results_and_gradients(name, real, tolerance, tmp_path):
    case = json.loads(STORED[f"{name}.json"].item())
    arrays = unpack(STORED[name], case["shapes"], real)
    feeds = {f"x{i}": x for i, x in enumerate(arrays["inputs"]) if case["varies"][i]}

    graph = graven.Graph()
    variables = {key: graph.input(key, x.shape, real) for key, x in feeds.items()}
    operands = [variables.get(f"x{i}", x) for i, x in enumerate(arrays["inputs"])]
    results = graph.add(name.split("-")[0], *operands, dims=case["dims"], **case["param"])
    results = results[: len(arrays["outputs"])]
    if variables:
        loss = sum((y * seed).sum() for y, seed in zip(results, arrays["seeds"], strict=False))
        results += graven.grad(loss, variables.values())
    for index, result in enumerate(results):
        graph.output(f"y{index}", result)

    graven.compile(graph, tmp_path / "model.gvn")
    actual = graven.load(tmp_path / "model.gvn", threads=2).run(feeds).values()
    for values, expected in zip(actual, arrays["outputs"] + arrays["gradients"], strict=True):
        assert (values.shape, values.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(values, expected, rtol=tolerance, atol=tolerance)

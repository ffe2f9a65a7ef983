import numpy as np
import pytest

import graven
from graven import ops
from harness import random


def affine(x, axes):
    return [x.graph.constant(random(*x.shape[-axes:]).astype(x.dtype) + shift) for shift in (0, 1)]


LAYERS = {
    "layer norm": lambda x: ops.layer_norm(x, *affine(x, 1))[0],
    "two axes": lambda x: ops.layer_norm(x, *affine(x, 2), normalized_axes=2)[0],
    "all axes": lambda x: ops.layer_norm(x[0], *affine(x, 2), normalized_axes=2)[0],
    "no gamma": lambda x: ops.layer_norm(x)[0],
    "rms": lambda x: ops.layer_norm(x, *affine(x, 1), rms=True)[0],
    "softmax": lambda x: ops.softmax(x),
    "log softmax": lambda x: ops.softmax(x, axis=0, log=True),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_the_gradients_of_norms_become_loops_with_the_same_results(tmp_path, layer):
    graph = graven.Graph()
    y = LAYERS[layer](graph.input("x", ["n", 5, 19], "float64"))
    for index, gradient in enumerate(graven.grad(ops.sin(y * 3).sum(), y.node.inputs)):
        graph.output(str(index), gradient)
    results = []
    for passes in (True, False):
        graven.compile(graph, tmp_path / "m.gvn", passes=passes)
        assert any("Backward" in node.operator for node in graven.read(tmp_path / "m.gvn").nodes) != passes
        model = graven.load(tmp_path / "m.gvn", device="cpu" if passes else "reference")
        results.append(model.run({"x": random(3, 5, 19).astype(np.float64) + 2}))
    for lowered, plain in zip(*(each.values() for each in results), strict=True):
        np.testing.assert_allclose(lowered, plain, 1e-10, 1e-12, strict=True)

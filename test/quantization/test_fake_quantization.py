import json

import numpy as np
import pytest

import graven
from graven import ops, train
from harness import graven as program
from harness import random, relative_error


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 1e-3), (3, 1e-6)])
def test_a_step_with_fake_quantisation_freezes_to_int8(tmp_path, bits, tolerance):
    def rounded(value):
        levels = 2 ** (bits - 1)
        return ops.fake_quant(value, np.float32(3 / levels), np.float32(0), qmin=-levels, qmax=levels - 1)

    graph = graven.Graph()
    w, bias = graph.state("w", random(32, 4)), graph.state("bias", random(4))
    y = rounded(graph.input("x", ["n", 32])) @ rounded(w) + bias
    train.sgd((y * y).mean(), [w, bias], 0.01)
    graph.output("y", y)
    graven.compile(graph, tmp_path / "step.gvn")
    step = graven.load(tmp_path / "step.gvn")
    step.run({"x": random(8, 32)})

    results = []
    for precision in ("int8", "fp32"):
        train.freeze(step, tmp_path / f"{precision}.gvn", ["y"], precision=precision)
        results.append(graven.load(tmp_path / f"{precision}.gvn").run({"x": random(5, 32)})["y"])
    assert (
        "QuantizedMatMul"
        in json.loads(program("inspect", tmp_path / "int8.gvn", "--json").stdout)["operators"]
    )
    assert relative_error(*results) < tolerance

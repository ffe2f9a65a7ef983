"""Gradients through a whole network, with a symbolic batch, as a compiled training step."""

import numpy as np

import graven
from graven import ops

SHAPES = {"w1": (8, 1, 3, 3), "gamma": (1, 8, 1, 1), "beta": (1, 8, 1, 1), "w2": (8, 1, 3, 3), "w3": (8, 2)}


def training_step():
    graph = graven.Graph()
    x, targets = graph.input("x", ["n", 1, 8, 8]), graph.input("targets", ["n", 2])
    p = {name: graph.input(name, shape) for name, shape in SHAPES.items()}
    y = ops.batch_norm(ops.convolution(x, p["w1"]), p["gamma"], p["beta"], mode="training")[0]
    y = ops.pooling(ops.relu(y), window=[2, 2])
    y = ops.convolution(y, p["w2"], groups=8, strides=[2, 2]).mean((2, 3)) @ p["w3"]
    loss = -(ops.softmax(y, log=True) * targets).sum(1).mean()
    graph.output("loss", loss)
    for (name, value), gradient in zip(p.items(), graven.grad(loss, p.values()), strict=True):
        graph.output(name, value - 0.3 * gradient)
    return graph


def stripes(random, count):
    """Noisy images whose stripes run along one axis or the other."""
    labels = random.integers(2, size=count)
    lines = np.broadcast_to(random.standard_normal((count, 1, 1, 8)), (count, 1, 8, 8))
    x = np.where(labels.reshape(-1, 1, 1, 1), lines, lines.swapaxes(2, 3)) + random.normal(
        0, 0.2, lines.shape
    )
    return {"x": x.astype(np.float32), "targets": np.eye(2, dtype=np.float32)[labels]}


def test_a_network_learns(tmp_path):
    graven.compile(training_step(), tmp_path / "step.gvn")
    graven.compile(training_step(), tmp_path / "plain.gvn", passes=False)
    step, plain = graven.load(tmp_path / "step.gvn"), graven.load(tmp_path / "plain.gvn", device="reference")
    random = np.random.default_rng(0)
    state = {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in SHAPES.items()}

    first = stripes(random, 5) | state
    for actual, expected in zip(step.run(first).values(), plain.run(first).values(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)

    for _ in range(150):
        state = step.run(stripes(random, 32) | state)
        del state["loss"]
    assert step.run(stripes(random, 500) | state)["loss"] < 0.15

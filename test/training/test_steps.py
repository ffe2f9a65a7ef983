import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graven
from graven import ops, train
from harness import BUILD, ROOT, onnx_model, random

X = random(6, 4).astype(np.float64)
LABELS = np.array([0, 2, 1, 1, 0, 2])
START = random(4, 3).astype(np.float64)
FEEDS = {"x": X, "labels": LABELS}


def loaded(graph, folder):
    graven.compile(graph, folder / "step.gvn")
    return graven.load(folder / "step.gvn")


def linear_step(folder, optimizer, normalised=False):
    graph = graven.Graph()
    w = graph.state("w", START)
    logits = graph.input("x", ["batch", 4], "float64") @ w
    if normalised:
        logits = train.batch_norm(logits, graph.constant(np.ones(3)), graph.constant(np.zeros(3)), "norm")
    loss = train.cross_entropy(logits, graph.input("labels", ["batch"], "int64"))
    optimizer(loss, [w])
    graph.output("loss", loss)
    graph.output("logits", logits)
    return loaded(graph, folder)


def loss_and_gradient(w):
    powers = np.exp(X @ w)
    chances = powers / powers.sum(1, keepdims=True)
    return -np.log(chances[range(6), LABELS]).mean(), X.T @ (chances - np.eye(3)[LABELS]) / 6


def test_sgd_follows_its_formula(tmp_path):
    step = linear_step(tmp_path, lambda *args: train.sgd(*args, 0.1, momentum=0.9, weight_decay=0.01))
    w, velocity = START, 0
    for _ in range(4):
        loss, gradient = loss_and_gradient(w)
        assert step.run(FEEDS)["loss"] == pytest.approx(loss, 1e-12)
        velocity = 0.9 * velocity + gradient + 0.01 * w
        w = w - 0.1 * velocity
    np.testing.assert_allclose(step.state()["w"], w, 1e-12)


def test_adam_follows_its_formula(tmp_path):
    step = linear_step(tmp_path, lambda *args: train.adam(*args, 0.05, betas=(0.8, 0.9), epsilon=0.01))
    w, first, second = START, 0, 0
    for count in range(1, 5):
        step.run(FEEDS)
        gradient = loss_and_gradient(w)[1]
        first, second = 0.8 * first + 0.2 * gradient, 0.9 * second + 0.1 * gradient**2
        w = w - 0.05 * first / (1 - 0.8**count) / (np.sqrt(second / (1 - 0.9**count)) + 0.01)
    np.testing.assert_allclose(step.state()["w"], w, 1e-12)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_changes_nothing(tmp_path, label):
    step = linear_step(tmp_path, train.adam)
    with pytest.raises(graven.Error, match="out of range"):
        step.run({"x": X, "labels": np.full(6, label)})
    np.testing.assert_array_equal(step.state()["w"], START)


def test_freezing_uses_the_running_statistics_and_drops_the_labels(tmp_path):
    step = linear_step(tmp_path, train.adam, normalised=True)
    step.run(FEEDS)
    state = step.state()
    np.testing.assert_allclose(state["norm.mean"], 0.1 * (X @ START).mean(0))
    train.freeze(step, tmp_path / "frozen.gvn", ["logits"])
    frozen = graven.load(tmp_path / "frozen.gvn")
    expected = (X[:1] @ state["w"] - state["norm.mean"]) / np.sqrt(state["norm.variance"] + 1e-5)
    np.testing.assert_allclose(frozen.run({"x": X[:1]})["logits"], expected)
    assert frozen.state() == {}
    with pytest.raises(graven.Error, match="no output named 'y'"):
        train.freeze(step, tmp_path / "frozen.gvn", ["y"])


def test_dropout_passes_gradients_through_its_mask_until_it_is_frozen(tmp_path):
    graph = graven.Graph()
    x = graph.input("x", [1000])
    y, _ = ops.dropout(graph.add("RandomKey")[0], x, 0.75)
    graph.output("y", y)
    graph.output("dx", graven.grad(y.sum(), [x])[0])
    step, feeds = loaded(graph, tmp_path), {"x": random(1000)}
    results = step.run(feeds)
    assert set(results["dx"]) == {0, 4}
    np.testing.assert_array_equal(results["y"], feeds["x"] * results["dx"])
    train.freeze(step, tmp_path / "frozen.gvn", ["y"])
    np.testing.assert_array_equal(graven.load(tmp_path / "frozen.gvn").run(feeds)["y"], feeds["x"])


def test_resumed_training_of_an_onnx_model_equals_uninterrupted_training(tmp_path):
    text = """g (float[n, 8, 12, 12] x) => (float[n, 16] y) {
        a = Conv(x, w, b)
        normal = BatchNormalization(a, gamma, beta, mean, variance)
        r = Relu(normal)
        y = ReduceMean<keepdims = 0>(r, axes)
    }"""
    zeros, ones = np.zeros(16, np.float32), np.ones(16, np.float32)
    weights = {
        "w": random(16, 8, 3, 3),
        "b": zeros,
        "gamma": ones,
        "beta": zeros,
        "mean": zeros,
        "variance": ones,
    }
    onnx.save(onnx_model(text, axes=np.array([2, 3]), **weights), tmp_path / "net.onnx")
    graph = graven.Graph()
    network = train.add_onnx(graph, tmp_path / "net.onnx")
    assert sorted(network.parameters) == ["b", "beta", "gamma", "w"]
    loss = train.cross_entropy(network.outputs["y"], graph.input("labels", ["n"], "int64"))
    train.adam(loss, network.parameters.values(), graph.input("rate", []))
    graph.output("loss", loss)
    feeds = {"x": random(6, 8, 12, 12), "labels": LABELS, "rate": 0.05}

    whole = loaded(graph, tmp_path)
    losses = [whole.run(feeds)["loss"] for _ in range(6)]
    assert losses[-1] < losses[0] / 2
    part = loaded(graph, tmp_path)
    for _ in range(3):
        part.run(feeds)
        part.save(tmp_path / "step.gvn")
        part = graven.load(tmp_path / "step.gvn")
        part.run(feeds)
        part = pickle.loads(pickle.dumps(part))
    assert {name: value.tobytes() for name, value in part.state().items()} == {
        name: value.tobytes() for name, value in whole.state().items()
    }


@pytest.mark.parametrize(("cell", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_the_recurrent_layers_of_an_onnx_model_learn(tmp_path, cell, gates):
    text = f"""g (float[t, n, 4] x) => (float[n, 5] y) {{
        all, last = {cell}<hidden_size = 5, direction = "bidirectional">(x, w, r, b)
        y = ReduceSum<keepdims = 0>(last, axes)
    }}"""
    weights = {"w": random(2, gates * 5, 4), "r": random(2, gates * 5, 5), "b": random(2, gates * 10)}
    onnx.save(onnx_model(text, axes=np.array([0]), **weights), tmp_path / "net.onnx")
    graph = graven.Graph()
    network = train.add_onnx(graph, tmp_path / "net.onnx")
    loss = train.cross_entropy(network.outputs["y"] * 3, graph.input("labels", ["n"], "int64"))
    train.adam(loss, network.parameters.values(), 0.03)
    graph.output("loss", loss)
    step = loaded(graph, tmp_path)
    losses = [
        step.run({"x": X.astype(np.float32) * np.ones((3, 1, 1), np.float32), "labels": LABELS})["loss"]
        for _ in range(60)
    ]
    assert losses[-1] < losses[0] / 5
    assert all(np.all(step.state()[name] != start) for name, start in weights.items())


def test_only_states_can_be_trained():
    x = graven.Graph().input("x", [])
    with pytest.raises(graven.Error, match="Input 'x' is not a State"):
        train.sgd(ops.exp(x), [x], 0.1)


def test_the_example_learns_the_digits_and_c_agrees(tmp_path):
    script = [sys.executable, ROOT / "examples/training/train_digits.py", tmp_path / "digits.gvn"]
    printed = subprocess.check_output(
        script, env={**os.environ, "PYTHONPATH": str(BUILD / "python")}, text=True
    )
    assert int(printed.split()[0]) >= 0.97 * 360

    samples = ROOT / "examples/digits/samples.txt"
    images = np.loadtxt(samples, np.float32)[:, 1:].reshape(-1, 1, 8, 8)
    answers = graven.load(tmp_path / "digits.gvn").run({"images": images})["probabilities"].argmax(1)
    from_c = subprocess.check_output([BUILD / "bin/digits", tmp_path / "digits.gvn", samples], text=True)
    assert ["answer", *map(str, answers)] in [line.split() for line in from_c.splitlines()]


def assert_finite_state(step):
    assert [name for name, value in step.state().items() if not np.isfinite(value).all()] == []


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("shape", [(1, 3, 1), (0, 3, 5), (4, 3, 0)])
def test_batch_norm_refuses_too_few_values_and_keeps_its_state(tmp_path, device, shape):
    graph = graven.Graph()
    gamma, beta = graph.state("gamma", random(3)), graph.state("beta", random(3))
    loss = (train.batch_norm(graph.input("x", ["n", 3, "width"]), gamma, beta, "norm") ** 2).sum()
    train.adam(loss, [gamma, beta])
    graph.output("loss", loss)
    graven.compile(graph, tmp_path / "step.gvn")
    step = graven.load(tmp_path / "step.gvn", device=device)
    step.run({"x": random(1, 3, 2)})
    before = step.state()
    with pytest.raises(graven.Error, match="training needs 2 or more values per channel"):
        step.run({"x": random(*shape)})
    np.testing.assert_equal(step.state(), before)
    step.run({"x": random(2, 3, 1)})
    assert_finite_state(step)


def test_onnx_batch_norm_in_training_needs_two_values(tmp_path):
    text = """g (float[n, 3] x) => (float[n, 3] y, float[3] m, float[3] v) {
        y, m, v = BatchNormalization<training_mode = 1>(x, ones, ones, ones, ones)
    }"""
    onnx.save(onnx_model(text, ones=np.ones(3, np.float32)), tmp_path / "m.onnx")
    graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn")
    model = graven.load(tmp_path / "m.gvn")
    x = random(2, 3)
    np.testing.assert_allclose(model.run({"x": x})["v"], 0.9 + 0.1 * x.var(0), 1e-6)  # It is biased.
    with pytest.raises(graven.Error, match="training needs 2 or more values per channel"):
        model.run({"x": random(1, 3)})


@pytest.mark.parametrize("trainable", ["*", ()])
def test_onnx_batch_norm_in_training_is_frozen_with_its_running_statistics(tmp_path, trainable):
    text = """g (float[n, 3] x) => (float[n, 3] y) {
        y, m, v = BatchNormalization<training_mode = 1, momentum = 0.75>(x, gamma, beta, mean, variance)
    }"""
    start = dict(zip(["gamma", "beta", "mean", "variance"], random(4, 3) ** 2, strict=True))
    graph = graven.read(onnx_model(text, **start), trainable=trainable)
    assert set(graph.parameters) == ({"gamma", "beta"} if trainable else set())
    offset = graph.parameter("offset", [1.0])
    train.sgd(((graph.outputs["y"] + offset) ** 2).mean(), graph.parameters, 0.1)
    graven.compile({"train": graph, "evaluate": train.evaluation(graph)}, tmp_path / "step.gvn")
    step, x = graven.load(tmp_path / "step.gvn"), random(5, 3)
    step.run({"x": x})
    now = start | train.weights(step)
    if trainable:
        np.testing.assert_allclose(now["mean"], 0.75 * start["mean"] + 0.25 * x.mean(0), 1e-5)
        np.testing.assert_allclose(now["variance"], 0.75 * start["variance"] + 0.25 * x.var(0), 1e-5)
    expected = (x[:1] - now["mean"]) / np.sqrt(now["variance"] + 1e-5) * now["gamma"] + now["beta"]
    train.freeze(step, tmp_path / "frozen.gvn", "y")
    for model in (step.entry_point("evaluate"), graven.load(tmp_path / "frozen.gvn")):
        np.testing.assert_allclose(model.run({"x": x[:1]})["y"], expected, 1e-5)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("optimizer", [train.adam, lambda *args: train.sgd(*args, 0.1, momentum=0.9)])
def test_an_empty_batch_has_no_gradient(tmp_path, device, optimizer):
    graph = graven.Graph()
    starts = {"filter": random(4, 2, 3, 3), "gamma": random(4), "beta": random(4), "w": random(4, 3)}
    starts["log_variance"] = np.float32(0.5)
    p = {name: graph.state(name, value) for name, value in starts.items()}
    features = ops.convolution(graph.input("x", ["n", 2, 5, 5]), p["filter"]).mean((2, 3))
    logits = ops.layer_norm(features, p["gamma"], p["beta"])[0] @ p["w"]
    # The gradient of a learned weight of the loss reads the mean itself, which is NaN.
    loss = train.cross_entropy(logits, graph.input("labels", ["n"], "int64")) * ops.exp(-p["log_variance"])
    optimizer(loss, p.values())
    graph.output("loss", loss)
    graven.compile(graph, tmp_path / "step.gvn")
    step = graven.load(tmp_path / "step.gvn", device=device)
    step.run({"x": random(0, 2, 5, 5), "labels": LABELS[:0]})
    np.testing.assert_equal({name: step.state()[name] for name in starts}, starts)
    for count in (6, 0, 6):
        step.run({"x": random(count, 2, 5, 5), "labels": LABELS[:count]})
    assert_finite_state(step)
    assert step.state()["log_variance"] != 0.5

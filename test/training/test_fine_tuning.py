import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

import graven
from graven import ops, train
from harness import onnx_model, random

X = random(6, 4).astype(np.float64)
START = random(4, 3).astype(np.float64)
TARGETS = random(6, 3).astype(np.float64)


def loaded(graph, folder):
    graven.compile(graph, folder / "step.gvn")
    return graven.load(folder / "step.gvn")


def loss_and_gradient(folder, loss_of, logits, targets):
    graph = graven.Graph()
    x = graph.input("x", ["n", *logits.shape[1:]], logits.dtype)
    loss = loss_of(x, graph.input("targets", ["m", *targets.shape[1:]], targets.dtype))
    graph.output("loss", loss)
    graph.output("dx", graven.grad(loss, [x])[0])
    return loaded(graph, folder).run({"x": logits, "targets": targets}).values()


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_ignored_labels_do_not_count(tmp_path, smoothing):
    def loss_of(logits, labels):
        return train.cross_entropy(logits, labels, ignored_label=-100, label_smoothing=smoothing)

    labels = np.array([[0, -100, 2], [-100, 1, 1]])
    logits, counts = TARGETS.reshape(2, 3, 3), (labels >= 0)[..., None]
    chances = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    wanted = np.eye(3)[labels.clip(0)] * (1 - smoothing) + smoothing / 3
    loss, gradient = loss_and_gradient(tmp_path, loss_of, logits, labels)
    assert loss == pytest.approx(-(counts * wanted * np.log(chances)).sum() / 4, 1e-12)
    np.testing.assert_allclose(gradient, counts * (chances - wanted) / 4, 1e-12)
    loss, gradient = loss_and_gradient(tmp_path, loss_of, logits, np.full((2, 3), -100))
    assert loss == 0 and not gradient.any()
    with pytest.raises(graven.Error, match="out of range"):
        loss_and_gradient(tmp_path, loss_of, logits, np.full((2, 3), -1))


def test_the_binary_loss_holds_for_large_logits(tmp_path):
    logits, targets = np.array([-200, -1, 0, 3, 200, 200], np.float32), np.array([1, 0, 1, 1, 1, 0])
    loss, gradient = loss_and_gradient(tmp_path, train.binary_cross_entropy, logits, targets)
    wide = logits.astype(np.float64)
    assert loss == pytest.approx((np.logaddexp(0, wide) - wide * targets).mean(), 1e-6)
    np.testing.assert_allclose(gradient, (1 / (1 + np.exp(-wide)) - targets) / 6, atol=1e-7)


def test_the_squared_error_does_not_broadcast(tmp_path):
    loss, gradient = loss_and_gradient(tmp_path, train.mean_squared_error, X @ START, TARGETS)
    assert loss == pytest.approx(((X @ START - TARGETS) ** 2).mean(), 1e-12)
    np.testing.assert_allclose(gradient, (X @ START - TARGETS) / 9, 1e-12)
    for targets in (TARGETS[:, :1], TARGETS[:1]):
        with pytest.raises(graven.Error, match="the targets"):
            loss_and_gradient(tmp_path, train.mean_squared_error, X @ START, targets)


def regression():
    graph = graven.Graph()
    y = graph.input("x", ["n", 4], "float64") @ graph.parameter("fc.weight", START)
    y = y + graph.parameter("fc.bias", np.ones(3))
    loss = train.mean_squared_error(y, graph.constant(TARGETS))
    graph.output("loss", loss)
    graph.output("y", y)
    return graph, loss


def test_adamw_with_groups_clipping_and_a_schedule_follows_its_formulas(tmp_path):
    graph, loss = regression()
    gradients = train.gradients(loss, graph.parameters)
    graph.output("norm", train.norm(gradients))
    clipped, rate = train.clip_by_norm(gradients, 2), train.linear_schedule(graph, 0.3, 10, warmup=2)
    train.adamw(clipped, train.select(graph.parameters, exclude="*.bias"), rate, weight_decay=0.2)
    train.adamw(clipped, train.select(graph.parameters, "*.bias"), rate, weight_decay=0)
    step = loaded(graph, tmp_path)

    ones, decay = np.hstack([X, np.ones((6, 1))]), np.array([[0.2]] * 4 + [[0]])
    w, first, second, norms = np.vstack([START, np.ones(3)]), 0, 0, []
    for count, rate in enumerate([0, 0.15, *np.linspace(0.3, 0, 9)], 1):
        gradient = ones.T @ (ones @ w - TARGETS) / 9
        norms.append(np.linalg.norm(gradient))
        assert step.run({"x": X})["norm"] == pytest.approx(norms[-1], 1e-10)
        gradient *= min(1, 2 / (norms[-1] + 1e-6))
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        w = w * (1 - rate * decay) - rate * first / (1 - 0.9**count) / (
            np.sqrt(second / (1 - 0.999**count)) + 1e-8
        )
    assert min(norms) < 2 < max(norms)
    np.testing.assert_allclose(np.vstack([train.weights(step)[name] for name in graph.parameters]), w, 1e-10)


def test_max_norm_bounds_a_step(tmp_path):
    graph, loss = regression()
    train.sgd(loss, graph.parameters["fc.weight"], 1, max_norm=0.01)
    step = loaded(graph, tmp_path)
    step.run({"x": X})
    assert list(step.state()) == ["fc.weight"]  # The bias has become a constant.
    assert np.linalg.norm(step.state()["fc.weight"] - START) == pytest.approx(0.01, 1e-5)


def test_schedules(tmp_path):
    graph = graven.Graph()
    graph.output("linear", train.linear_schedule(graph, 1, 4, last=0.2))
    graph.output("cosine", train.cosine_schedule(graph, 2, 5, warmup=2))
    graph.output("step", train.step_schedule(graph, 8, 3, 0.5))
    model = loaded(graph, tmp_path)
    expected = [[1, 0.8, 0.6, 0.4, 0.2, 0.2, 0.2], [0, 1, 2, 1.5, 0.5, 0, 0], [8, 8, 8, 4, 4, 4, 2]]
    np.testing.assert_allclose(
        np.transpose([list(model.run({}).values()) for _ in range(7)]), expected, atol=1e-12
    )
    with pytest.raises(graven.Error, match="3 steps cannot warm up for 5"):
        train.cosine_schedule(graph, 1, 3, warmup=5)


def test_a_pattern_that_matches_nothing_is_an_error(tmp_path):
    with pytest.raises(graven.Error, match=r"'fc\.w' matches no parameter; there are 'fc.weight', 'fc.bias'"):
        train.select(regression()[0].parameters, ["*.bias", "fc.w"])
    with pytest.raises(graven.Error, match=r"'head\.\*' matches no weight"):
        graven.read(two_layers(tmp_path), trainable="head.*")


def test_evaluating_reads_the_trained_state_and_changes_nothing(tmp_path):
    graph = graven.Graph()
    y = graph.input("x", ["n", 4], "float64") @ graph.parameter("w", START)
    y = train.batch_norm(
        y, graph.parameter("gamma", np.full(3, 2.0)), graph.parameter("beta", np.zeros(3)), "norm"
    )
    a, b = train.dropout(y, 0.5), train.dropout(y, 0.5)
    loss = train.mean_squared_error(a + b, graph.input("targets", ["n", 3], "float64"))
    train.adamw(loss, train.select(graph.parameters, exclude="gamma"), 0.1)
    for name, value in dict(loss=loss, a=a, b=b).items():
        graph.output(name, value)
    step = loaded({"train": graph, "evaluate": train.evaluation(graph, "a")}, tmp_path)
    for _ in range(3):
        results = step.run({"x": X, "targets": TARGETS})
        assert 0 in results["a"] and not np.array_equal(results["a"], results["b"])
        state = step.state()
        expected = 2 * (X[:1] @ state["w"] - state["norm.mean"]) / np.sqrt(state["norm.variance"] + 1e-5)
        np.testing.assert_allclose(
            step.entry_point("evaluate").run({"x": X[:1]})["a"], expected + state["beta"]
        )
        np.testing.assert_equal(step.state(), state)


def test_an_evaluation_that_is_made_early_or_linked_later_sees_the_trained_weights(tmp_path):
    graph, loss = regression()
    early = train.evaluation(graph, "y")
    train.sgd(loss, graph.parameters["fc.weight"], 0.1)
    files = {"train": tmp_path / "train.gvn", "evaluate": tmp_path / "evaluate.gvn"}
    graven.compile(graph, files["train"])
    graven.compile(train.evaluation(graph, "y"), files["evaluate"])
    graven.link(files, tmp_path / "linked.gvn")
    for step in (graven.load(tmp_path / "linked.gvn"), loaded({"train": graph, "evaluate": early}, tmp_path)):
        step.run({"x": X})
        expected = X @ step.state()["fc.weight"] + 1
        np.testing.assert_allclose(step.entry_point("evaluate").run({"x": X})["y"], expected)


def test_weights_go_out_and_come_back_as_safetensors(tmp_path):
    graph, loss = regression()
    train.adam(loss, graph.parameters, 0.1)
    step, fresh, path = (
        loaded(graph, tmp_path),
        graven.load(tmp_path / "step.gvn"),
        tmp_path / "w.safetensors",
    )
    step.run({"x": X})
    train.save_weights(step, path)
    assert sorted(safetensors.numpy.load_file(path)) == ["fc.bias", "fc.weight"]
    train.load_weights(fresh, path)
    np.testing.assert_equal(fresh.run({"x": X}), step.run({"x": X}))

    bias = np.zeros(3, ml_dtypes.bfloat16)
    for stored, message in [
        ({"fc.bias": bias}, r"lacks 1 of the model's weights, such as \['fc.weight'\]"),
        ({"fc.bias": bias, "fc.weight": START, "other": bias}, "1 weights that are no states"),
        ({"fc.bias": bias, "fc.weight": START.T}, "fc.weight"),
        ({"other": bias}, "none of the model's weights"),
    ]:
        train.save_weights(stored, path)
        with pytest.raises(graven.Error, match=message):
            train.load_weights(fresh, path)
    assert fresh.state()["fc.bias"].all()
    train.save_weights({"fc.bias": bias}, path)
    train.load_weights(fresh, path, strict=False)
    assert not fresh.state()["fc.bias"].any()
    with pytest.raises(graven.Error, match="the file that the model was loaded from"):
        train.save_weights(step, tmp_path / "step.gvn")
    with pytest.raises(graven.Error, match="is not a safetensors file"):
        train.load_weights(step, tmp_path / "step.gvn")


LAYERS = {"a.weight": random(5, 4), "a.bias": random(5), "b.weight": random(5, 3)}


def two_layers(folder, weights=LAYERS):
    text = """g (float[n, 4] x) => (float[n, 3] y) {
        h = Gemm<transB = 1>(x, "a.weight", "a.bias")
        t = Tanh(h)
        y = MatMul(t, "b.weight")
    }"""
    onnx.save(onnx_model(text, **weights), folder / "m.onnx")
    return folder / "m.onnx"


def test_a_lora_learns_alone_and_merges_into_its_weights(tmp_path):
    lora = train.LoRA(graven.read(two_layers(tmp_path)), "*.weight", rank=2, alpha=4, dropout=0.01)
    graph, x = lora.graph, X.astype(np.float32)
    loss = train.mean_squared_error(graph.outputs["y"], graph.constant(TARGETS))
    train.adamw(loss, lora.parameters, 0.05)
    graph.output("loss", loss)
    step = loaded(graph, tmp_path)
    assert {name: value.shape for name, value in train.weights(step).items()} == {
        "a.lora_A.weight": (2, 4),
        "a.lora_B.weight": (5, 2),
        "b.lora_A.weight": (2, 5),
        "b.lora_B.weight": (3, 2),
    }
    np.testing.assert_equal(
        lora.merged(train.weights(step)), {name: LAYERS[name] for name in ("a.weight", "b.weight")}
    )
    losses = [step.run({"x": x})["loss"] for _ in range(40)]
    assert min(losses) < losses[0] / 4

    train.freeze(step, tmp_path / "frozen.gvn", "y")
    merged = lora.merged(train.weights(step))
    expected = np.tanh(x @ merged["a.weight"].T + LAYERS["a.bias"]) @ merged["b.weight"]
    np.testing.assert_allclose(graven.load(tmp_path / "frozen.gvn").run({"x": x})["y"], expected, 1e-4, 1e-5)
    with pytest.raises(graven.Error, match=r"'a\.bias' matches no weight of a linear layer"):
        train.LoRA(graph, "a.bias")


@pytest.mark.parametrize(
    ("names", "rule", "parameters", "warning"),
    [
        (["c.weight", "c.bias"], "", ["c.bias", "c.weight"], None),
        (
            ["c.weight", "c.bias"],
            "FuseBatchNormIntoConv",
            ["c.bias.folded", "c.weight.folded"],
            "folded BatchNorm",
        ),
        (["c.weight", "c.weight_bias"], "", ["c.weight.folded", "c.weight_bias.folded"], "folded BatchNorm"),
        (["onnx::Conv_4", "onnx::Conv_5"], "", ["onnx::Conv_4", "onnx::Conv_5"], "lost their names"),
        (["val_20", "c.bias"], "", ["c.bias", "val_20"], "lost their names"),
    ],
)
def test_folded_weights_do_not_pass_for_the_originals(tmp_path, capfd, names, rule, parameters, warning):
    text = 'g (float[1, 2, 3] x) => (float[1, 2, 3] y) {{ y = Conv(x, "{}", "{}") }}'.format(*names)
    model = onnx_model(text, **dict(zip(names, [random(2, 2, 1), random(2)], strict=True)))
    onnx.helper.set_metadata_props(model.graph.node[0], {"pkg.onnxscript.rewriter.rule_name": rule})
    onnx.save(model, tmp_path / "m.onnx")
    graven.read(tmp_path / "m.onnx")
    assert capfd.readouterr().err == ""
    assert sorted(graven.read(tmp_path / "m.onnx", trainable="*").parameters) == parameters
    said = capfd.readouterr().err
    assert warning in said if warning else said == ""


def test_a_compiled_file_has_no_weights_to_train(tmp_path):
    graven.compile(two_layers(tmp_path), tmp_path / "m.gvn")
    with pytest.raises(graven.Error, match="to train them, read its source"):
        graven.read(tmp_path / "m.gvn", trainable="*")
    graph = graven.read(tmp_path / "m.gvn")
    with pytest.raises(graven.Error, match="no parameters to train"):
        train.sgd(ops.exp(graph.outputs["y"]).sum(), graph.parameters, 0.1)

"""Values and extents at which a rewrite or a symbolic shape could differ from the graph as written."""

import numpy as np
import onnx
import pytest

import graven
from harness import onnx_model, random


def load(folder, text, **weights):
    onnx.save(onnx_model(text, **weights), folder / "model.onnx")
    graven.compile(folder / "model.onnx", folder / "model.gvn")
    return graven.load(folder / "model.gvn")


@pytest.mark.parametrize("source", ["Identity(x)", "MatMul(x, one)"])
@pytest.mark.parametrize("divisor", [7, 41, 60, 64])
def test_a_multiple_divides_exactly(tmp_path, source, divisor):
    text = f"g (float[n, 1] x) => (float[n, 1] y) {{ t = {source} y = Div(t, d) }}"
    model = load(tmp_path, text, d=np.array(divisor, np.float32), one=np.ones((1, 1), np.float32))
    counts = np.arange(100, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(model.run({"x": counts * divisor})["y"], counts)


@pytest.mark.parametrize(("a", "b"), [(0, 1), (1, 0), (0, 0), (1, 3), (3, 3)])
def test_symbolic_extents_broadcast_with_zero(tmp_path, a, b):
    text = """g (float[a] x, float[b] z) => (float[?] y, float[?] e) {
        s = Shape(z) e = Expand(x, s) t = Add(x, z) u = Mul(t, x) y = Sub(z, u) }"""
    x, z = random(a), random(b)
    model = load(tmp_path, text)
    results = model.run({"x": x, "z": z})
    np.testing.assert_array_equal(results["y"], z - (x + z) * x, strict=True)
    assert results["e"].shape == (x + z).shape
    assert model.outputs[0].shape == model.outputs[1].shape


@pytest.mark.parametrize("extent", ["n", "3"])
@pytest.mark.parametrize("body", ["y = Expand(x, s)", "t = Expand(zero, s) y = Add(x, t)"])
def test_expand_checks_the_shape_that_it_is_asked_for(tmp_path, extent, body):
    text = f"g (float[{extent}] x, float[m] z) => (float[?] y) {{ s = Shape(z) {body} }}"
    model = load(tmp_path, text, zero=np.zeros(1, np.float32))
    x = random(3)
    for fitting in (1, 3):
        np.testing.assert_array_equal(model.run({"x": x, "z": random(fitting)})["y"], x, strict=True)
    with pytest.raises(graven.Error, match="do not broadcast"):
        model.run({"x": x, "z": random(2)})


def test_a_slice_of_a_table_broadcasts_to_the_extent_that_cut_it(tmp_path):
    text = "g (float[n] x) => (float[?] y) { s = Shape(x) t = Slice(table, zero, s) y = Add(t, x) }"
    table = random(4)
    model = load(tmp_path, text, table=table, zero=np.array([0]))
    assert model.outputs[0].shape == model.inputs[0].shape
    for x in map(random, range(5)):
        np.testing.assert_array_equal(model.run({"x": x})["y"], x + table[: len(x)], strict=True)
    with pytest.raises(graven.Error, match="do not broadcast"):
        model.run({"x": random(5)})


def test_split_checks_its_sizes_against_a_symbolic_extent(tmp_path):
    model = load(
        tmp_path,
        "g (float[n] x) => (float[2] a, float[3] b) { a, b = Split(x, sizes) }",
        sizes=np.array([2, 3]),
    )
    np.testing.assert_array_equal(model.run({"x": random(5)})["b"], random(5)[2:])
    with pytest.raises(graven.Error, match=r"\[7\] to \[5\]"):
        model.run({"x": random(7)})


def test_a_query_masked_twice_stays_finite(tmp_path):
    text = """g (float[1, 2, 3, 4] q, float[1, 2, 4, 3] k, float[1, 2, 3, 4] v, float[3] bias,
        bool[3, 3] keep) => (float[1, 2, 3, 4] y) {
        s = MatMul(q, k) t = Add(s, bias) u = Where(keep, t, lowest) w = Softmax(u) y = MatMul(w, v) }"""
    lowest = np.array(np.finfo(np.float32).min)
    v = random(1, 2, 3, 4)
    feeds = {
        "q": v,
        "k": random(1, 2, 4, 3),
        "v": v,
        "bias": np.full(3, lowest),
        "keep": np.zeros((3, 3), bool),
    }
    y = load(tmp_path, text, lowest=lowest).run(feeds)["y"]
    np.testing.assert_allclose(y, np.broadcast_to(v.mean(2, keepdims=True), y.shape), atol=1e-6)

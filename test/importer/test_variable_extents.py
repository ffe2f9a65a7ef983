"""A model gives the same shapes, and refuses the same inputs, with variable extents as with fixed ones."""

import json

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import graven
from harness import graven as command
from harness import onnx_model

CONSTANTS = {
    "one": np.array([1]),
    "a": np.float32([1.3]),
    "b": np.float32([0.7]),
    "fine": np.float32([1331 / 1024]),
    "half": np.float32([0.5]),
    "two": np.float32([2]),
    "side": np.float32([800]),
    "wide": np.float64([1.1]),
}
WIDTHS = [1, 2, 7, 10, 49, 90, 170, 1000, 50021, 123457]


def load(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    graven.compile(folder / "model.onnx", folder / "model.gvn", **options)
    return graven.load(folder / "model.gvn", threads=1)


def image(width):
    return {"x": np.zeros((1, width), np.float32)}


def sized_by(chain):
    """`n` is the chain's result for the width `f`, and `y` an empty tensor of that extent."""
    return onnx_model(
        f"""g (float[H, W] x) => (int64[1] n, float[A, B] y) {{
            w = Shape<start = 1>(x) f = Cast<to = 1>(w) {chain} n = Cast<to = 7>(r)
            zero = Sub(one, one) s = Concat<axis = 0>(n, zero)
            e = ConstantOfShape(s) y = Reshape<allowzero = 1>(e, s) }}""",
        **CONSTANTS,
    )


@pytest.mark.parametrize("scale", [1.3, 0.7, 1 / 3, 2.0, 1.5, 1331 / 1024, np.pi])
def test_resize_multiplies_in_float32(tmp_path, scale):
    model = onnx_model(
        "g (float[1, W] x) => (float[1, V] y) { y = Resize(x, , s) }", s=np.float32([1, scale])
    )
    variable = load(model, tmp_path)
    for width in WIDTHS:
        expected = (1, int(np.float32(width) * np.float32(scale)))
        assert variable.run(image(width))["y"].shape == expected
    assert load(model, tmp_path, shapes={"x": (1, 90)}).run(image(90))["y"].shape[1] == int(
        90 * np.float32(scale)
    )


@pytest.mark.parametrize(
    "chain",
    [
        "r = Mul(f, a)",
        "r = Mul(f, fine)",
        "t = Div(f, b) r = Ceil(t)",
        "t = Mul(f, half) u = Floor(t) r = Mul(u, two)",
        "t = Mul(f, half) r = Round(t)",
        "r = Sqrt(f)",
        "r = Pow(f, half)",
        "t = Mul(f, f) r = Div(t, a)",
        "t = Div(side, f) u = Min(t, a) v = Mul(f, u) r = Floor(v)",
        "t = Reciprocal(f) r = Mul(t, f)",
        "t = Mul(f, b) u = Less(t, side) r = Where(u, t, side)",
        "t = Mod<fmod = 1>(f, a) r = Mul(t, side)",
        "t = Cast<to = 11>(w) r = Mul(t, wide)",
        "t = Min(f, side) u = Mul(t, a) r = Cast<to = 10>(u)",
    ],
)
def test_float_arithmetic_on_an_extent_takes_the_steps_of_the_model(tmp_path, chain):
    model = sized_by(chain)
    variable = load(model, tmp_path)
    for width in WIDTHS:
        (expected,) = ReferenceEvaluator(model).run(["n"], image(width))
        outputs = variable.run(image(width))
        assert outputs["n"] == expected == outputs["y"].shape[0], width


def test_an_exact_scale_stays_a_simple_term(tmp_path):
    load(sized_by("t = Mul(f, two) r = Floor(t)"), tmp_path)
    summary = json.loads(command("inspect", tmp_path / "model.gvn", "--json").stdout)
    assert "2*W" in json.dumps(summary["outputs"])


def test_an_extent_that_float32_rounds_is_never_taken_as_exact(tmp_path):
    huge = {"x": np.zeros((0, 2**24 + 3), np.float32)}
    as_value = onnx_model(
        """g (float[H, W] x) => (int64[1] n) {
            w = Shape<start = 1>(x) f = Cast<to = 1>(w) n = Cast<to = 7>(f) }"""
    )
    assert load(as_value, tmp_path).run(huge)["n"] == 2**24 + 4
    with pytest.raises(graven.Error, match="rounds the extent 8388609 to 8388610"):
        load(sized_by("r = Mul(f, half)"), tmp_path).run(huge)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("t = Conv(x, w)", "window spans 5"),
        ("c = Conv(x, w) t = Relu(c)", "window spans 5"),
        ("t = MaxPool<kernel_shape = [1, 4]>(x)", "window spans 4"),
        ("t = Reshape(x, rows)", "cannot reshape"),
        ("t = MatMul(x, w)", "MatMul"),
        ("t = Add(x, w)", "broadcast"),
        ("t = Pad(x, crop)", "negative extent"),
        ("p = NonZero(x) q = Cast<to = 1>(p) t = MatMul(q, column)", "MatMul"),
    ],
)
@pytest.mark.parametrize("passes", [False, True])
def test_a_node_that_is_read_only_through_shape_keeps_its_checks(tmp_path, step, message, passes):
    model = onnx_model(
        f"g (float[1, 1, H, W] x) => (int64[R] y) {{ {step} y = Shape(t) }}",
        w=np.ones((1, 1, 5, 5), np.float32),
        column=np.ones((25, 1), np.float32),
        rows=np.array([5, -1]),
        crop=np.array([0, 0, 0, -2, 0, 0, 0, -2]),
    )
    loaded = load(model, tmp_path, passes=passes)
    assert loaded.run({"x": np.ones((1, 1, 5, 5), np.float32)})["y"].min() >= 1
    with pytest.raises(graven.Error, match=message):
        loaded.run({"x": np.ones((1, 1, 2, 2), np.float32)})

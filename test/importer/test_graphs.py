"""Operators in company: shape chains, layouts, and neighbours that must not be fused."""

import json

import numpy as np
import onnx
import pytest
from beside_onnx_runtime import check, compiled
from one_node import check_model
from onnx.reference import ReferenceEvaluator

from harness import graven, onnx_model, random

CONSTANTS = {
    "zero": np.array(0),
    "one": np.array(1),
    "three": np.array(3),
    "seven": np.array(7),
    "first": np.array([0]),
    "second": np.array([1]),
    "third": np.array([2]),
    "factor": np.array(1.5, np.float32),
}


def check_against_reference(model, **feeds):
    check_model(model, feeds, *ReferenceEvaluator(model).run(None, feeds))


def compiled_operators(model, folder):
    onnx.save(model, folder / "model.onnx")
    graven("compile", folder / "model.onnx", "-o", folder / "model.gvn")
    return json.loads(graven("inspect", folder / "model.gvn", "--json").stdout)["operators"]


@pytest.mark.parametrize(
    "chain",
    [
        "t = Mul(h, w) n = Add(t, three)",
        "t = Sub(h, seven) u = Div(t, three) n = Add(u, three)",
        "t = Sub(h, seven) n = Mod(t, three)",
        "t = Sub(h, seven) u = Mod<fmod = 1>(t, three) n = Add(u, three)",
        "t = Equal(h, w) n = Where(t, seven, w)",
        "t = Greater(h, w) u = Not(t) n = Cast<to = 7>(u)",
        "t = Cast<to = 1>(h) u = Mul(t, factor) v = Floor(u) n = Cast<to = 7>(v)",
        "t = Cast<to = 1>(h) u = Div(t, factor) v = Ceil(u) n = Cast<to = 7>(v)",
        "t = Slice(s, second, third) u = Concat<axis = 0>(t, s) n = ReduceProd<keepdims = 0>(u)",
        "t = Range(one, h, three) n = Size(t)",
        "t = Min(h, w) u = Unsqueeze(t, first) v = Expand(u, third) n = ReduceSum<keepdims = 0>(v)",
    ],
)
def test_shape_chains_become_expressions(chain, tmp_path):
    model = onnx_model(
        f"""g (float[H, W] x) => (float[N] y) {{
            s = Shape(x) h = Gather(s, zero) w = Gather(s, one) {chain}
            list = Unsqueeze(n, first) y = ConstantOfShape(list) }}""",
        **CONSTANTS,
    )
    assert set(compiled_operators(model, tmp_path)) <= {"Input", "Constant", "Broadcast"}
    for shape in [(2, 2), (5, 3), (6, 9), (13, 1)]:
        check_against_reference(model, x=random(*shape))


@pytest.mark.parametrize(
    "step",
    [
        't = Resize<mode = "linear">(c, , scales)',
        't = Pad<mode = "reflect">(c, pads)',
        "t = Slice(c, begins, ends, axes, steps)",
        "a, b = Split<axis = 1, num_outputs = 2>(c) t = Concat<axis = 1>(b, a)",
        "t = ConvTranspose<strides = [3, 3]>(c, w)",
    ],
)
def test_images_stay_channels_last_between_convolutions(step, tmp_path):
    model = onnx_model(
        f"g (float[1, 4, H, W] x) => (float[1, 4, A, B] y) {{ c = Conv(x, w) {step} y = Conv(t, w) }}",
        w=random(4, 4, 2, 2),
        scales=np.array([1, 1, 2, 1.5], np.float32),
        pads=np.array([0, 0, 1, 2, 0, 0, 0, 1]),
        begins=np.array([1, -1]),
        ends=np.array([9, 0]),
        axes=np.array([2, 3]),
        steps=np.array([2, -1]),
    )
    assert compiled_operators(model, tmp_path)["Transpose"] == 2
    check_against_reference(model, x=random(1, 4, 6, 5))


@pytest.mark.parametrize(
    "body",
    [
        # A result with a second reader, or that is an output.
        "c = Conv(x, w) y = BatchNormalization(c, b, b, b, variance) z = Relu(c)",
        "z = Conv(x, w, b) y = BatchNormalization(z, b, b, b, variance)",
        "m = MatMul(x, square) z = Add(m, row) y = Relu(z)",
        "z = MatMul(x, square) a = Add(z, row) y = Relu(a)",
        "c = Conv(x, w) z = Add(c, x) y = Mul(z, c)",
        # A residual that broadcasts, in either direction.
        "z = GlobalAveragePool(x) c = Conv(x, w, b) a = Add(c, z) y = Relu(a)",
        "z = GlobalAveragePool(x) c = Conv(z, w, b) a = Add(c, x) y = Relu(a)",
        "z = Conv(x, w, b) a = Add(z, row) y = Relu(a)",
        # Padding that is not what the window itself would add.
        "t = Pad(x, pads) y = MaxPool<kernel_shape = [2, 2]>(t) z = Neg(x)",
        "t = Pad(x, pads) y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(t) z = Neg(x)",
        "t = Pad(x, pads, two) y = Conv(t, w) z = Neg(x)",
        't = Pad<mode = "edge">(x, pads) y = Conv(t, w) z = Neg(x)',
    ],
)
def test_fusion_keeps_every_value(body):
    model = onnx_model(
        f"g (float[2, 3, 5, 5] x) => (float[A, B, C, D] y, float[E, F, G, H] z) {{ {body} }}",
        w=random(3, 3, 1, 1),
        b=random(3),
        variance=random(3) ** 2 + 1,
        square=random(5, 5),
        row=random(5),
        pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]),
        two=np.array(2, np.float32),
    )
    check_against_reference(model, x=random(2, 3, 5, 5) - 1)


def test_rows_are_cut_by_a_count_from_data():
    model = onnx_model(
        """g (float[8, 4] x, float[5] k) => (float[n, 4] y) {
            a = MatMul(x, w) r = Relu(a)
            places = NonZero(k) s = Shape(places) count = Gather(s, second) end = Min(count, third)
            y = Slice(r, first, end, first) }""",
        w=random(4, 4),
        **CONSTANTS,
    )
    for count in (1, 4):
        check_against_reference(model, x=random(8, 4), k=np.float32(np.arange(5) < count))


def test_an_output_may_be_listed_twice():
    model = onnx_model("g (float[3] x) => (float[3] y, float[3] z, float[3] y) { y = Neg(x) z = Abs(x) }")
    outputs = compiled(model).run({"x": np.float32([1, -2, 3])})
    assert {name: y.tolist() for name, y in outputs.items()} == {"y": [-1, 2, -3], "z": [1, 2, 3]}


def test_max_roi_pool():
    rois = np.float32([[1, 0, 1, 13, 9], [0, 3, 3, 3, 3], [0, -4, 5, 7, 40], [1, 30, 30, 33, 33]])
    check(
        "g (float[2, 3, 7, 9] x, float[n, 5] rois) => (float[n, 3, 2, 3] y) "
        "{ y = MaxRoiPool<pooled_shape = [2, 3], spatial_scale = 0.5>(x, rois) }",
        {"x": random(2, 3, 7, 9), "rois": rois},
    )


def test_the_mean_of_an_empty_bag_is_zero():
    check(
        "g (float[5, 3] table, int64[n] ids) => (float[3] y) "
        "{ rows = Gather(table, ids) y = ReduceMean<axes = [-2], keepdims = 0>(rows) }",
        *({"table": random(5, 3), "ids": np.arange(count)} for count in (2, 0)),
        opset=17,
    )

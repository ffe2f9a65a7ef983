"""What ONNX's node tests leave out: constants, zero points of every form, and whole quantised models."""

import numpy as np
import pytest
from one_node import Fed, Node, check_model
from onnx.reference import ReferenceEvaluator

import graven
from harness import onnx_model, random

TYPES = [np.int8, np.uint8]


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng([7, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def fixed(value):
    return Fed(value, *range(value.ndim))


@pytest.mark.parametrize("a_type", TYPES)
@pytest.mark.parametrize("b_type", TYPES)
@pytest.mark.parametrize("given", [lambda x: x, fixed])
@pytest.mark.parametrize(
    ("per_row", "per_column", "b_batch"), [(0, 0, ()), (0, 1, ()), (1, 1, ()), (0, 0, (2,))]
)
def test_matmul_integer_is_exact(a_type, b_type, given, per_row, per_column, b_batch):
    a, b = integers(a_type, 2, 3, 700), integers(b_type, *b_batch, 700, 5)
    a_zero, b_zero = integers(a_type, *[3] * per_row), integers(b_type, *[5] * per_column)
    expected = (a.astype(np.int64) - a_zero.reshape(-1, 1)) @ (b.astype(np.int64) - b_zero)
    node = Node("MatMulInteger", Fed(a, 1, 2), given(b), given(a_zero), given(b_zero))
    np.testing.assert_array_equal(node.run()[0], expected)
    node.check(expected)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("given", [lambda x: x, fixed])
@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1, 2, 0, 1]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
        {"group": 2, "dilations": [2, 1]},
    ],
)
def test_conv_integer_pads_with_its_zero_point(dtype, given, window):
    x, w = integers(dtype, 2, 4, 6, 8), integers(dtype, 6, 4 // window.get("group", 1), 3, 3)
    x_zero, w_zero = integers(dtype), integers(dtype, 6)
    centred = [x.astype(np.float32) - x_zero, w.astype(np.float32) - w_zero.reshape(-1, 1, 1, 1)]
    (expected,) = Node("Conv", Fed(centred[0]), centred[1], **window).run()
    node = Node("ConvInteger", Fed(x, 1), given(w), given(x_zero), given(w_zero), **window)
    np.testing.assert_array_equal(node.run()[0], expected.round())
    node.check(expected.round())


@pytest.mark.parametrize(("w_type", "w_zero"), [(np.int8, 0), (np.uint8, 128), (np.uint8, 77)])
def test_qlinear_operators_with_constant_weights(w_type, w_zero):
    x_levels = np.float32(2**-4), np.uint8(120)
    y_levels = np.float32(0.5), np.uint8(130)  # Even, since the oracle adds it before it rounds halves.
    scales, zero = np.float32(2.0 ** -np.arange(5, 9)), w_type(w_zero)
    bias = np.int32([-3000, 0, 17, 2500])
    x = Fed(integers(np.uint8, 2, 3, 5, 5), 1)
    Node(
        "QLinearConv", x, *x_levels, integers(w_type, 4, 3, 2, 2), scales, zero, *y_levels, bias, pads=[1] * 4
    ).check()
    a = Fed(integers(np.uint8, 2, 3, 20) // 4 + 90, 2)  # Small, since the oracle does not saturate.
    Node("QLinearMatMul", a, *x_levels, integers(w_type, 20, 4), scales, zero, *y_levels).check()


@pytest.mark.parametrize("x", [random(3, 40), np.zeros((3, 40), np.float32), np.abs(random(1, 40))])
def test_a_dynamically_quantised_layer(x):
    model = onnx_model(
        """layer (float[n, 40] x) => (float[n, 8] y) {
            q, scale, zero = DynamicQuantizeLinear(x)
            sums = MatMulInteger(q, w, zero)
            floats = Cast<to = 1>(sums)
            both = Mul(scale, w_scale)
            scaled = Mul(floats, both)
            y = Add(scaled, bias)
        }""",
        w=integers(np.int8, 40, 8),
        w_scale=np.abs(random(8)) / 100,
        bias=random(8),
    )
    check_model(model, {"x": x}, *ReferenceEvaluator(model).run(None, {"x": x}))


@pytest.mark.parametrize("shape", [(), (1, 1)])
def test_conv_integer_refuses_a_filter_of_another_rank(shape):
    node = Node("ConvInteger", Fed(np.ones((1, 1, 3, 3), np.uint8)), np.ones(shape, np.uint8))
    with pytest.raises(graven.Error, match="the filter has rank"):
        node.run()

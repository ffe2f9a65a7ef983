"""The operators of ONNX Runtime's QOperator format, against ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from one_node import Fed, Node
from onnxruntime import quantization

import graven
from graven import backend
from harness import ROOT, relative_error
from harness import graven as program

pytestmark = pytest.mark.parametrize("dtype", [np.int8, np.uint8])


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def levels(dtype, scale, above_lowest):
    return np.float32(scale), dtype(np.iinfo(dtype).min + above_lowest)


def oracle(model, feeds):
    """Its AVX2 products saturate unless weights keep to 7 bits."""
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def check(op, *operands, **attributes):
    """Integers may differ by a level where the last bit of a float decides, which is seldom."""
    node = Node(op, *operands, domain="com.microsoft")
    node.proto.attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
    expected = oracle(node.model(), node.feeds)
    assert len(np.unique(expected)) > 5
    for options in ({}, {"passes": False}):
        (actual,) = backend.prepare(node.model(), **options).run(node.feeds)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(
            actual, expected, rtol=1e-5, atol=1e-5 if actual.dtype == np.float32 else 1
        )
        assert np.isclose(actual, expected, atol=1e-5).mean() > 0.97


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("b_shape", [(2, 6, 5, 7), (6, 1, 1)])
def test_binary_operators(dtype, op, b_shape):
    a, b = Fed(integers(dtype, 2, 6, 5, 7)), Fed(integers(dtype, *b_shape)[::-1].copy())
    check(op, a, *levels(dtype, 0.0213, 100), b, *levels(dtype, 0.0137, 140), *levels(dtype, 0.0311, 120))
    check(op, a, *levels(dtype, 0.0213, 100), b, *levels(dtype, 0.0137, 140), np.float32(0.0311))


@pytest.mark.parametrize(
    ("op", "y_scale", "attributes"),
    [
        ("QLinearSigmoid", 1 / 256, {}),
        ("QLinearLeakyRelu", 0.0271, {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", 0.0171, {"channels_last": 0}),
        ("QLinearGlobalAveragePool", 0.0171, {"channels_last": 1}),
        ("QLinearAveragePool", 0.0271, {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("QLinearAveragePool", 0.0271, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "channels_last": 1}),
        ("QLinearAveragePool", 0.0271, {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    ],
)
def test_unary_operators(dtype, op, y_scale, attributes):
    x = Fed(integers(dtype, 4, 9, 6, 7))
    check(op, x, *levels(dtype, 0.0313, 110), *levels(dtype, y_scale, 30), **attributes)


@pytest.mark.parametrize("attributes", [{"opset": 13, "axis": 1}, {"opset": 13}, {"opset": 11, "axis": 2}])
def test_softmax_follows_the_opset_that_it_names(dtype, attributes):
    x = Fed(integers(dtype, 4, 9, 3, 7))
    check("QLinearSoftmax", x, *levels(dtype, 0.0313, 110), *levels(dtype, 1 / 256, 0), **attributes)


def test_concat_and_where(dtype):
    a = Fed(integers(dtype, 4, 30)), *levels(dtype, 0.0313, 110)
    b = Fed(integers(dtype, 4, 30)[::-1].copy()), *levels(dtype, 0.0171, 20)
    y = levels(dtype, 0.0297, 90)
    check("QLinearConcat", *y, *a, *b, axis=-1)
    check("QLinearWhere", Fed(integers(np.int8, 30) > 0), *a, *b, *y)


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("attributes", [{}, {"transB": 1, "alpha": 0.7}, {"transA": 1}])
def test_gemm(dtype, per_column, attributes):
    a, b = integers(dtype, 12, 40), integers(np.int8, 40, 9) // 2
    a, b = (x.T.copy() if attributes.get(flag) else x for x, flag in ((a, "transA"), (b, "transB")))
    b_scale = np.linspace(0.01, 0.02, 9, dtype=np.float32) if per_column else np.float32(0.01)
    product = Fed(a), *levels(dtype, 0.0313, 110), b, b_scale, np.zeros_like(b_scale, np.int8)
    bias = integers(np.int8, 9).astype(np.int32) * 50
    check("QGemm", *product, bias, *levels(dtype, 0.1713, 120), **attributes)
    check("QGemm", *product, **attributes)


def test_a_model_from_its_quantiser_runs_on_integers(dtype, tmp_path):
    samples = np.loadtxt(ROOT / "examples/digits/samples.txt", np.float32)
    feeds = {"images": samples[:, 1:].reshape(-1, 1, 8, 8)}

    class Reader(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    quantization.quantize_static(
        onnx.load(ROOT / "examples/digits/digits.onnx"),
        tmp_path / "m.onnx",
        Reader(),
        quantization.QuantFormat.QOperator,
        reduce_range=True,
        activation_type=quantization.QuantType.QInt8 if dtype == np.int8 else quantization.QuantType.QUInt8,
    )
    model = onnx.load(tmp_path / "m.onnx")
    assert "com.microsoft" in {node.domain for node in model.graph.node}
    graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn")
    operators = json.loads(program("inspect", tmp_path / "m.gvn", "--json").stdout)["operators"]
    assert {"QuantizedConvBias", "QuantizedMatMul"} <= set(operators)
    assert not {"ConvBias", "Convolution", "MatMul"} & set(operators)
    (scores,) = graven.load(tmp_path / "m.gvn").run(feeds).values()
    assert (scores.argmax(1) == samples[:, 0]).all()
    assert relative_error(scores, oracle(model, feeds)) < 0.01

"""The operators that ONNX Runtime's optimiser makes of a few standard ones."""

import numpy as np
import onnx
import pytest
from microsoft_node import Random, check, check_node, check_refused, node, oracle
from one_node import Fed


@pytest.mark.parametrize("op", ["Gelu", "FastGelu", "QuickGelu"])
def test_activations(op):
    check(op, Random().fed(3, 4, 17))


def test_activations_with_a_bias_or_a_factor():
    r = Random()
    check("BiasGelu", r.fed(3, 4, 17), r(17))
    check("FastGelu", r.fed(3, 4, 17), r(17))
    check("QuickGelu", r.fed(3, 4, 17), alpha=1.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("skip", [(3, 4, 24), (1, 4, 24), (4, 24)])
@pytest.mark.parametrize(
    ("op", "vectors"), [("Skip", 1), ("Skip", 2), ("Skip", 3), ("SkipSimplified", 1), ("SkipSimplified", 2)]
)
def test_skip_layer_normalization(dtype, skip, op, vectors):
    r = Random(dtype)
    operands = r.fed(3, 4, 24), r(*skip), *(r(24) for _ in range(vectors))
    one = node(f"{op}LayerNormalization", *operands, outputs=4, epsilon=0.1)
    model = one.model()
    for statistic in model.graph.output[1:3]:
        statistic.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    check_node(one, oracle(model, one.feeds))


def test_the_default_epsilon_is_tiny():
    r = Random()
    check("SkipLayerNormalization", Fed(r(1, 4, 24, scale=1e-4), 2), r(4, 24, scale=1e-4), r(24))


@pytest.mark.parametrize(("axis", "scale"), [(-1, (24,)), (1, (4, 24))])
def test_simplified_layer_normalization(axis, scale):
    r = Random()
    check("SimplifiedLayerNormalization", Fed(r(3, 4, 24), 1, 2), r(*scale), domain="", outputs=2, axis=axis)


def tokens(r, has_segments):
    words, segments = (Fed(r.integers(np.int32, 0, count, 3, 5)) for count in (11, 2))
    return words, segments if has_segments else None


MASK = Fed((np.arange(5) < np.array([[5], [1], [3]])).astype(np.int32))


@pytest.mark.parametrize("has_segments", [False, True])
@pytest.mark.parametrize("mask", [None, MASK])
@pytest.mark.parametrize("positions", [None, (1, 5), (3, 5)])
def test_embed_layer_normalization(has_segments, mask, positions):
    r = Random()
    tables = r(11, 24), r(9, 24), r(2, 24) if has_segments else None
    ids = positions and r.integers(np.int32, 0, 9, *positions)
    check("EmbedLayerNormalization", *tokens(r, has_segments), *tables, r(24), r(24), mask, ids, outputs=3)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_embed_layer_normalization(dtype):
    r = Random()
    weights = [r.integers(dtype, 0, 120, *shape) for shape in [(11, 24), (9, 24), (2, 24), (24,), (24,)]]
    scales = [np.float32(0.01 * (index + 1)) for index in range(5)]
    zero_points = [dtype(50 + index) for index in range(5)]
    check("QEmbedLayerNormalization", *tokens(r, True), *weights, MASK, *scales, *zero_points, outputs=2)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.3}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (2, 6, 4, 5), {"transBatchA": 1}),
        ((4, 2, 6, 3), (5, 2, 6, 4), {"transBatchA": 1, "transA": 1, "transBatchB": 1, "transB": 1}),
        ((4,), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((2, 3, 4), (4,), {"transB": 1}),
    ],
)
def test_fused_matmul(a, b, attributes):
    r = Random()
    check("FusedMatMul", Fed(r(*a)), Fed(r(*b)), **attributes)


@pytest.mark.parametrize(
    ("activation", "attributes"),
    [
        *((name, {}) for name in ("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign")),
        *((name, {"activation_alpha": 0.3}) for name in ("LeakyRelu", "Elu", "ThresholdedRelu")),
        ("HardSigmoid", {"activation_alpha": 0.3, "activation_beta": 0.4}),
        ("Selu", {"activation_alpha": 1.3, "activation_gamma": 0.9}),
    ],
)
def test_fused_gemm(activation, attributes):
    r = Random()
    operands = r.fed(6, 4), r(5, 4), r(5)
    check("FusedGemm", *operands, alpha=0.7, beta=2.0, transB=1, activation=activation, **attributes)


@pytest.mark.parametrize("has_addend", [False, True])
@pytest.mark.parametrize(
    ("activation", "values"),
    [("Relu", []), ("Tanh", []), ("LeakyRelu", [0.2]), ("Clip", [-0.5, 1.0]), ("HardSigmoid", [0.3, 0.4])],
)
def test_fused_conv(has_addend, activation, values):
    r = Random()
    operands = Fed(r(2, 4, 6, 5), 1), r(6, 2, 3, 3), r(6), Fed(r(2, 6, 6, 5)) if has_addend else None
    attributes = {"activation_params": values} if values else {}
    check("FusedConv", *operands, group=2, pads=[1] * 4, activation=activation, **attributes)


def test_an_unknown_activation_is_refused_by_name():
    r = Random()
    check_refused("ScaledTanh", "FusedGemm", r.fed(6, 4), r(4, 5), activation="ScaledTanh")
    check_refused("activation_params", "FusedConv", r.fed(1, 1, 3, 3), r(1, 1, 1, 1), activation="Clip")


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("n", "k"), [(8, 64), (5, 21)])
def test_matmul_with_four_bit_floats(quant_type, n, k):
    r = Random()
    weight = r.integers(np.uint8, 0, 256, (n * k + 1) // 2), abs(r(-(-n * k // 16)))
    attributes = {"N": n, "K": k, "block_size": 16, "quant_type": quant_type}
    check("MatMulBnb4", r.fed(2, 3, k), *weight, **attributes)

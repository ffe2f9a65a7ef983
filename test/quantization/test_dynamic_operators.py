"""ONNX Runtime's operators with 8-bit weights and float results.

Its AVX2 products saturate unless weights keep to 7 bits.
"""

import numpy as np
import pytest
from microsoft_node import Random, check, check_node, node, oracle
from one_node import Fed, Node

from harness import relative_error

pytestmark = [
    pytest.mark.parametrize("dtype", [np.int8, np.uint8]),
    pytest.mark.parametrize("per_column", [False, True]),
]


def weights(r, dtype, shape, scale_shape):
    scale = np.asarray(r.integers(np.float32, 5, 15, *scale_shape) / 1000, np.float32)
    return r.integers(dtype, 0, 64, *shape), scale, r.integers(dtype, 28, 36, *scale_shape)


def test_dynamic_quantize_matmul(dtype, per_column):
    r = Random()
    b = weights(r, dtype, (40, 9), (9,) if per_column else ())
    check("DynamicQuantizeMatMul", r.fed(2, 6, 40), *b, r(9))
    check("DynamicQuantizeMatMul", r.fed(6, 40), *b[:2])


def test_matmul_integer_to_float(dtype, per_column):
    r = Random()
    a, a_scale = Fed(r.integers(np.uint8, 0, 256, 2, 6, 40), 2), Fed(np.float32([0.02]), 0)
    b, b_scale, b_zero_point = weights(r, dtype, (40, 9), (9,) if per_column else ())
    check("MatMulIntegerToFloat", a, b, a_scale, b_scale, Fed(np.array(99, np.uint8)), b_zero_point, r(9))
    check("MatMulIntegerToFloat", a, b, a_scale, b_scale)


def test_lstm_is_the_float_one_on_dequantised_weights(dtype, per_column):
    """ONNX Runtime also rounds the input and the state to 8 bits, so it only comes close."""
    r = Random()
    quantized = [weights(r, dtype, (2, rows, 24), (2, 24) if per_column else (2,)) for rows in (10, 6)]
    middle = 32 if dtype == np.uint8 else 0
    quantized = [(w - dtype(32 - middle), scale, np.full_like(zero, middle)) for w, scale, zero in quantized]
    x = r.fed(7, 3, 10)
    rest = r(2, 48), Fed(np.int32([7, 2, 5])), r.fed(2, 3, 6), r.fed(2, 3, 6), r(2, 18)
    attributes = {"outputs": 3, "hidden_size": 6, "direction": "bidirectional"}
    (w, *w_levels), (u, *u_levels) = quantized
    one = node("DynamicQuantizeLSTM", x, w, u, *rest, *w_levels, *u_levels, **attributes)

    floats = [
        (w.transpose(0, 2, 1).astype(np.float32) - middle) * scale.reshape(2, -1, 1)
        for w, scale, _ in quantized
    ]
    plain = Node("LSTM", x, *floats, *rest, **attributes)
    check_node(one, oracle(plain.model(), plain.feeds))
    assert relative_error(one.run()[0], oracle(one.model(), one.feeds)[0]) < 0.02

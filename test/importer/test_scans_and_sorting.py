"""Operators whose node tests are too small to reach all of their kernels."""

import numpy as np
import pytest
from one_node import Fed, Node, on_every_device

import graven
from graven import backend
from harness import random, relative_error


def integers(high, *shape):
    return np.random.default_rng(shape).integers(0, high, shape)


@on_every_device
@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize(
    ("x", "axis"),
    [(integers(900, 3001), {}), (integers(2, 2, 333, 3), {"axis": 1}), (random(0), {}), (random(1), {})],
)
def test_unique(device, ordered, x, axis):
    node = Node("Unique", Fed(x), outputs=4, sorted=ordered, **axis)
    results = backend.prepare(node.model(symbolic=True), device).run([x])
    for actual, expected in zip(results, node.reference(4), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_unique_has_one_nan_and_one_zero():
    y, *_, counts = Node("Unique", Fed(np.float32([np.nan, 0, 1, -0.0, np.nan])), outputs=4).run()
    np.testing.assert_array_equal([y, counts], [[0, 1, np.nan], [2, 1, 2]])


@on_every_device
def test_det(device):
    x = random(5, 30, 30)
    x[0, :, 3], x[1, 0, 0], x[2, 29, 29] = 0, 0, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(Node("Det", Fed(x)).run(device)[0], np.linalg.det(x), rtol=1e-6)
    assert Node("Det", Fed(np.diag([1e200, 1e200, 1e-200, 1e-200]))).run(device)[0] == pytest.approx(1)


@on_every_device
def test_log_cum_sum_exp(device):
    x = random(3, 500) * 300
    [y] = Node("LogCumSumExp", Fed(x), opset=29, axis=1).run(device)
    np.testing.assert_allclose(y, np.logaddexp.accumulate(x.astype(np.float64), 1), rtol=1e-6)


@on_every_device
def test_grouped_matmul(device):
    x, w, groups = random(150, 70), random(3, 70, 300), integers(3, 150, 2)
    model = backend.prepare(Node("GroupedMatMul", Fed(x), w, Fed(groups), opset=29).model(), device)
    assert relative_error(model.run([x, groups])[0], np.einsum("mk,mskn->msn", x, w[groups])) < 1e-6
    with pytest.raises(graven.Error, match="index 3 is out of range"):
        model.run([x, groups + 1])


@on_every_device
def test_linear_attention_of_variable_length(device):
    q, k, v = random(2, 9, 2 * 16), random(1, 2, 9, 2 * 16)[0] / 4, random(2, 9, 4 * 80)
    given = [Fed(x, 2) for x in (q, k, v)] + [
        None,
        Fed(-abs(random(2, 9, 4)), 2),
        Fed(abs(random(2, 9, 1)), 2),
    ]
    node = Node("LinearAttention", *given, opset=29, outputs=3, q_num_heads=2, kv_num_heads=2, v_num_heads=4)
    results = backend.prepare(node.model(symbolic=True), device).run(node.feeds)
    for actual, expected in zip(results, node.reference(3), strict=True):
        assert relative_error(actual, expected) < 1e-6


@pytest.mark.parametrize("length", [1, 20])
def test_causal_conv_of_variable_length(length):
    operands = Fed(random(2, 6, length), 1), random(6, 1, 3), random(6), Fed(random(2, 6, 4), 1)
    Node("CausalConvWithState", *operands, opset=29, outputs=2, dilation=2, activation="silu").check()


def test_tensor_scatter_wraps_or_refuses():
    operands = Fed(random(2, 3, 5, 4)), Fed(random(2, 3, 2, 4)), Fed(np.array([4, 1]))
    Node("TensorScatter", *operands, opset=24, mode="circular").check()
    with pytest.raises(graven.Error, match="index 5 is out of range"):
        Node("TensorScatter", *operands, opset=24).run()


@pytest.mark.parametrize(
    "packing", [{"bits": 7}, {"radix": 3, "group_size": 39}, {"radix": 256, "group_size": 7}]
)
@pytest.mark.parametrize("word", [2, 12])
def test_unpack_undoes_pack(packing, word):
    codes = integers(packing.get("radix", 128), 50, 3).astype(np.uint8)
    pack = Node("Pack", Fed(codes), opset=29, axis=0, output_type=word, **packing)
    [words] = pack.run()
    np.testing.assert_array_equal(words, pack.reference(1)[0], strict=True)
    Node("Unpack", Fed(words), 50, opset=29, axis=0, **packing).check(codes)


GGUF_BLOCKS = {
    32: {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17},
    64: {"q2_0": 18, "nvfp4": 36},
    128: {"q1_0": 18},
    256: {"q2_k": 84, "q3_k": 110, "q4_k": 144, "q5_k": 176, "q6_k": 210, "q8_k": 292}
    | {"iq4_xs": 136, "tq1_0": 54, "tq2_0": 66},
}


@pytest.mark.parametrize(
    ("name", "values", "size"),
    [(name, values, size) for values, sizes in GGUF_BLOCKS.items() for name, size in sizes.items()],
)
def test_dequantize_packed(name, values, size):
    blocks = integers(256, 60 * size).astype(np.uint8)
    node = Node("DequantizePacked", blocks, opset=29, format=f"gguf:{name}", shape=[30, 2 * values])
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(node.run()[0], node.reference(1)[0], strict=True)

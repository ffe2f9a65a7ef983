"""The layers that decoders have in place of attention or of a dense MLP."""

import numpy as np
import pytest
from microsoft_node import Random, check, check_node, check_refused, node, oracle
from one_node import Fed

from harness import relative_error

EXPERTS, HIDDEN, INNER = 5, 64, 96
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}


@pytest.mark.parametrize("activation", ["none", "silu"])
def test_causal_convolution(activation):
    r = Random()
    x, past = Fed(r(2, 8, 5), 1), Fed(r(2, 8, 3), 1, 2)
    attributes = {"ndim": 1, "state_window": 0, "activation": activation}
    check("CausalConvWithState", x, r(8, 1, 4), r(8), past, outputs=2, **attributes)
    check_refused("state_window", "CausalConvWithState", x, r(8, 1, 4), outputs=2, state_window=2)


@pytest.mark.parametrize(("queries", "keys", "values"), [(2, 2, 4), (4, 2, 2), (4, 4, 4)])
def test_linear_attention(queries, keys, values):
    r = Random()
    q, k, v = r.fed(2, 5, queries * 8), Fed(r(2, 5, keys * 8, scale=0.3), 2), r.fed(2, 5, values * 6)
    state, decay, beta = r(2, values, 8, 6), -abs(r(2, 5, values)), abs(r(2, 5, values, scale=0.3))
    operands = q, k, v, Fed(state, 1, 2, 3), Fed(decay, 2), Fed(beta, 2)
    check("LinearAttention", *operands, outputs=2, q_num_heads=queries, kv_num_heads=values)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_gates(dtype):
    r, wide = Random(dtype), Random()
    check("LinearAttentionGate", r.fed(2, 5, 4), wide(4), -abs(wide(4)), r.fed(2, 5, 4), outputs=2)
    check("GatedAdd", r.fed(2, 5, 4), r.fed(2, 5, 4), r.fed(2, 5, 1))
    for attributes in ({}, {"activation": "sigmoid", "epsilon": 0.1}):
        check("GatedRMSNorm", Fed(r(2, 5, 24, scale=0.01), 2), r(8), r.fed(2, 5, 24), **attributes)


def routed(r, tokens):
    return r.fed(*tokens, HIDDEN), r.fed(int(np.prod(tokens)), EXPERTS)


@pytest.mark.parametrize("tokens", [(1,), (2, 7)], ids=str)
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"k": 2, "activation_type": "gelu"},
        {"k": 3, "activation_type": "silu", "normalize_routing_weights": 1},
        {"k": 2, "activation_type": "identity"},
        {"k": 2, **SWIGLU},
        {"k": 2, **SWIGLU, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 0.5},
    ],
    ids=str,
)
def test_mixture_of_experts(tokens, attributes):
    r = Random()
    rows = INNER * (2 if "swiglu_fusion" in attributes else 1)
    first = r(EXPERTS, rows, HIDDEN, scale=0.1), r(EXPERTS, rows)
    second = r(EXPERTS, HIDDEN, INNER, scale=0.1), r(EXPERTS, HIDDEN)
    check("MoE", *routed(r, tokens), *first, *second, **attributes)


def packed(codes, bits):
    """Along the last axis, whose last byte is filled up."""
    codes = np.pad(codes, [*[(0, 0)] * (codes.ndim - 1), (0, -codes.shape[-1] % (8 // bits))])
    return (codes.reshape(*codes.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


class QuantizedLayer:
    def __init__(self, r, rows, columns, bits, block_size, has_zero_points):
        blocks = columns // (block_size or columns)
        codes = r.integers(np.int64, 0, 2**bits, EXPERTS, rows, columns)
        scales = (1 + abs(r(EXPERTS, rows, blocks))) * 0.1 / 2**bits
        zero_points = np.full(scales.shape, 2 ** (bits - 1))
        zero_points += r.integers(np.int64, -1, 2, *scales.shape) * has_zero_points
        steps = codes.reshape(EXPERTS, rows, blocks, -1) - zero_points[..., None]
        self.floats = np.float32(steps * scales[..., None]).reshape(codes.shape), r(EXPERTS, rows)
        if not block_size:
            scales, zero_points = scales[..., 0], zero_points[..., 0]
        self.operands = packed(codes, bits), scales, self.floats[1]
        self.zero_points = packed(zero_points, bits) if has_zero_points else None


@pytest.mark.parametrize("tokens", [(1,), (3, 40)], ids=str)
@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize(
    ("bits", "block_size", "has_zero_points"),
    [(4, 32, False), (4, 16, True), (4, 0, True), (8, 0, False), (8, 32, True)],
)
def test_quantized_mixture_of_experts(tokens, normalizes, bits, block_size, has_zero_points):
    r = Random()
    inputs, attributes = routed(r, tokens), {"k": 2, "normalize_routing_weights": normalizes, **SWIGLU}
    first, second = (
        QuantizedLayer(r, *shape, bits, block_size, has_zero_points)
        for shape in ((2 * INNER, HIDDEN), (HIDDEN, INNER))
    )
    floats = node("MoE", *inputs, *first.floats, *second.floats, **attributes)
    expected = oracle(floats.model(), floats.feeds)
    operands = *first.operands, *second.operands, *[None] * 3, first.zero_points, second.zero_points
    attributes |= {"expert_weight_bits": bits} | ({"block_size": block_size} if block_size else {})
    one = node("QMoE", *inputs, *operands, **attributes)
    check_node(one, expected)
    if normalizes:  # ONNX Runtime's CPU kernel always does. It may also round the activations.
        np.testing.assert_allclose(oracle(one.model(), one.feeds)[0], expected[0], atol=0.05)


@pytest.mark.parametrize("tokens", [(1,), (3, 40)], ids=str)
def test_experts_may_round_their_activations(tokens):
    r = Random()
    layers = [QuantizedLayer(r, *shape, 4, 32, False) for shape in ((2 * INNER, HIDDEN), (HIDDEN, INNER))]
    operands = *routed(r, tokens), *layers[0].operands, *layers[1].operands
    exact, rounded = (
        node("QMoE", *operands, k=2, block_size=32, accuracy_level=level, **SWIGLU).run()[0]
        for level in (0, 4)
    )
    assert relative_error(rounded, exact) < 0.01


def test_mixtures_that_are_missing_are_refused_by_name():
    r = Random()
    operands = *routed(r, (3,)), r(EXPERTS, INNER, HIDDEN), None, r(EXPERTS, HIDDEN, INNER), None
    check_refused("use_sparse_mixer", "MoE", *operands, use_sparse_mixer=1)
    check_refused("swiglu_fusion", "MoE", *operands, activation_type="swiglu", swiglu_fusion=2)
    check_refused("fc3_experts_weights", "MoE", *operands, r(EXPERTS, INNER, HIDDEN))
    check_refused("quant_type", "QMoE", *operands, quant_type="fp4")
    check_refused("packed for CUDA", "QMoE", *operands, weights_prepacked=1)
    check_refused("packed for CUDA", "QMoE", *routed(Random(np.float16), (3,)), *operands[2:])

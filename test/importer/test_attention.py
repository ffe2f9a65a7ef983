"""Attention against its definition, in which a query reads only the keys that it may see."""

import numpy as np
import onnx.parser
import pytest
from one_node import Fed, Node, check_model

from harness import random

BATCH, HEADS, KEY_HEADS, QUERIES, KEYS, SIZE = 2, 4, 2, 3, 6, 8
Q = random(BATCH, HEADS, QUERIES, SIZE)
K, V = random(2, BATCH, KEY_HEADS, KEYS, SIZE)
KEY, QUERY = np.arange(KEYS), np.arange(QUERIES)[:, None]

ROUTES = pytest.mark.parametrize(
    "route",
    [{}, {"softcap": 1.5}, *({"softcap": 1.5, "qk_matmul_output_mode": mode} for mode in (2, 3))],
    ids=["fused", "capped", "scores", "weights"],
)


def definition(k, v, visible, route):
    """y, then the stage of the scores that the route shows."""
    visible = np.broadcast_to(visible, (BATCH, HEADS, QUERIES, KEYS))
    y, scores, weights = np.zeros(Q.shape), np.full(visible.shape, -np.inf), np.zeros(visible.shape)
    for row in np.ndindex(BATCH, HEADS, QUERIES):
        seen, head = visible[row], (row[0], row[1] * KEY_HEADS // HEADS)
        score = k[head][seen] @ Q[row] / np.sqrt(SIZE)
        if cap := route.get("softcap"):
            score = cap * np.tanh(score / cap)
        scores[row][seen] = score
        weights[row][seen] = np.exp(score) / np.exp(score).sum()
        y[row] = weights[row][seen] @ v[head][seen]
    return {None: [y], 2: [y, scores], 3: [y, weights]}[route.get("qk_matmul_output_mode")]


def check(operands, expected, **attributes):
    inputs = [None if x is None else Fed(x, 1, 3) for x in operands]
    node = Node("Attention", *inputs, opset=25, **attributes)
    if len(expected) > 1:
        node.proto.output.extend(["", "", "scores"])
    node.check(*expected)


def spoiled(x, is_spoiled, garbage):
    return np.where(np.reshape(is_spoiled, (-1, 1, KEYS, 1)), np.float32(garbage), x)


@ROUTES
@pytest.mark.parametrize("garbage", [0, np.nan, np.inf, 3e38])
def test_a_static_cache_is_causal_from_its_last_valid_key(route, garbage):
    counts = np.array([5, 2])
    k, v = (spoiled(x, counts[:, None] <= KEY, garbage) for x in (K, V))
    visible = counts.reshape(-1, 1, 1, 1) - QUERIES + QUERY >= KEY
    check([Q, k, v, None, None, None, counts], definition(k, v, visible, route), is_causal=1, **route)


@ROUTES
@pytest.mark.parametrize("is_additive", [False, True])
def test_left_padding_is_not_read_and_its_queries_give_zeros(route, is_additive):
    is_real = np.array([[0], [2]]) <= KEY
    k, v = (spoiled(x, ~is_real, np.nan) for x in (K, V))
    keep = is_real.reshape(BATCH, 1, 1, KEYS)
    mask = np.where(keep, 0, -np.inf).astype(np.float32) if is_additive else keep
    check([Q, k, v, mask], definition(k, v, keep & (KEY <= QUERY), route), is_causal=1, **route)


@ROUTES
def test_a_nan_reaches_only_the_queries_whose_window_holds_it(route):
    past = KEYS - QUERIES
    v = spoiled(V, KEY == 2, np.nan)
    visible = abs(KEY - QUERY - past) <= 1
    operands = [Q, K[:, :, past:], v[:, :, past:], None, K[:, :, :past], v[:, :, :past]]
    check(operands, definition(K, v, visible, route), left_window_size=1, right_window_size=1, **route)


@ROUTES
def test_a_short_mask_hides_the_keys_beyond_it(route):
    k, v = (spoiled(x, KEY >= 4, np.nan) for x in (K, V))
    check([Q, k, v, np.ones((QUERIES, 4), bool)], definition(k, v, KEY < 4, route), **route)


def test_flex_attention_shares_heads_and_reads_outer_values():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 26, "ai.onnx.preview" : 1]>
        g (float[1, 4, l, 8] q, float[1, 2, s, 8] k, float[1, 2, s, 3] v, float[4, 1, s] bias)
            => (float[1, 4, l, 3] y) {
            y = ai.onnx.preview.FlexAttention(q, k, v) <
                score_mod = f (float[1, 4, l, s] x) => (float[1, 4, l, s] z) { z = Add(x, bias) },
                prob_mod = h (float[1, 4, l, s] x) => (float[1, 4, l, s] z) { z = Mul(x, x) }>
        }""")
    q, k, v, bias = random(1, 4, 5, 8), random(1, 2, 7, 8), random(1, 2, 7, 3), random(4, 1, 7)
    weights = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / np.sqrt(8) + bias)
    weights /= weights.sum(-1, keepdims=True)
    check_model(model, {"q": q, "k": k, "v": v, "bias": bias}, weights**2 @ v.repeat(2, 1))

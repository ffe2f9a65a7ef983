"""scaled_dot_product_attention, and the kernels that torch.compile shows in its place."""

import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Extent, Scalar, broadcast_to, count, onnx, with_rank
from .random import dropout


def _with_one_batch_axis(x: Var, batch: Sequence[Extent]) -> Var:
    """The last three axes are heads, rows and columns."""
    inner = x.shape[-3:]
    return broadcast_to(x, [*batch, *inner]).reshape(count(batch), *inner)


def _with_heads(x: Var, heads: Extent) -> Var:
    batch, own, *matrix = x.shape
    repeated = broadcast_to(steps.unsqueeze(x, 2), [batch, own, heads // own, *matrix])
    return repeated.reshape(batch, heads, *matrix)


def _with_dropout(node: Node, q: Var, k: Var, v: Var, mask: Var | None, ratio: float, is_causal: bool) -> Var:
    """q is scaled already."""
    scores = ops.matmul(q, _with_heads(k, q.shape[1]), transpose_b=True)
    if is_causal:
        mask = onnx("Trilu", steps.filled(node.graph, True, "bool", scores.shape[2:]), upper=False)
    if mask is not None:
        scores = ops.where(mask, scores, -math.inf) if mask.dtype == "bool" else scores + node.tensor(mask)
    return dropout(node, safe_softmax(node, scores, -1), ratio, True)[0] @ _with_heads(v, q.shape[1])


@lowers("_safe_softmax")
def safe_softmax(node: Node, x: Var, dim: int) -> Var:
    """A row in which everything is masked gives zeros."""
    x, axis = steps.with_axis(node.tensor(x), dim)
    is_empty = ops.equal(x.max(axis, keepdims=True), -math.inf)
    return ops.where(is_empty, 0, ops.softmax(ops.where(is_empty, 0, x), axis=axis))


@lowers("scaled_dot_product_attention")
def attention(
    node: Node,
    q: Var,
    k: Var,
    v: Var,
    mask: Var | None,
    dropout_ratio: float,
    is_causal: bool,
    scale: Scalar | None,
    shares_heads: bool = True,
) -> Var:
    # A first axis of three is taken for the batch, which may be empty, unlike the heads.
    is_one_head = node.example.ndim == 3 and not shares_heads
    if is_one_head:
        q, k, v = (steps.unsqueeze(with_rank(x, 3), 1) for x in (q, k, v))
        mask = None if mask is None else steps.unsqueeze(with_rank(mask, 3), 1)
    rank = max(node.example.ndim, 4)
    q, k, v = (with_rank(node.tensor(x), rank) for x in (q, k, v))
    if scale is None:
        size = q.shape[-1]
        scale = (
            1 / math.sqrt(size or 1) if isinstance(size, int) else 1 / ops.sqrt(node.tensor(size, "float64"))
        )
    if not isinstance(scale, int | float) or dropout_ratio > 0:
        q, scale = q * node.tensor(scale), 1

    batch = [next((x.shape[axis] for x in (q, k, v) if x.shape[axis] != 1), 1) for axis in range(rank - 3)]
    q, k, v = (_with_one_batch_axis(x, batch) for x in (q, k, v))
    if q.shape[1] == 1:
        q = _with_heads(q, v.shape[1] if k.shape[1] == 1 else k.shape[1])
    if k.shape[1] != v.shape[1]:
        k, v = _with_heads(k, q.shape[1]), _with_heads(v, q.shape[1])
    if mask is not None:
        mask = with_rank(mask, 2) if rank == 4 else _with_one_batch_axis(with_rank(mask, rank), batch)
        # To ONNX, a mask that is too short hides the last keys.
        mask = broadcast_to(mask, [*mask.shape[:-1], k.shape[2]])

    if dropout_ratio > 0:
        y = _with_dropout(node, q, k, v, mask, dropout_ratio, is_causal)
    else:
        y = onnx("Attention", q, k, v, mask, is_causal=is_causal, scale=float(scale))
    shape = [*batch, *y.shape[1:]]
    return y.reshape(*([y.shape[0], *shape[2:]] if is_one_head else shape[rank - node.example.ndim :]))


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def cpu_attention(
    node: Node, q: Var, k: Var, v: Var, ratio: float, is_causal: bool, mask: Var | None, scale: Scalar | None
) -> list[Var]:
    return [attention(node, q, k, v, mask, ratio, is_causal, scale)]


@lowers("_scaled_dot_product_flash_attention")
def flash_attention(
    node: Node, q: Var, k: Var, v: Var, ratio: float, is_causal: bool, debug: bool, scale: Scalar | None
) -> list[Var]:
    return [attention(node, q, k, v, None, ratio, is_causal, scale)]


@lowers("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def biased_attention(
    node: Node,
    q: Var,
    k: Var,
    v: Var,
    bias: Var | None,
    with_sums: bool,
    ratio: float,
    is_causal: bool,
    *rest: Any,
) -> list[Var]:
    return [attention(node, q, k, v, bias, ratio, is_causal, scale=rest[-1])]

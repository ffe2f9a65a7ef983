"""Products of matrices."""

from typing import Any

from ... import ops
from ..._core import Error
from ..._graph import Var
from .._node import Node, lowers
from .._steps import Scalar, cast, iota, is_narrow_float, onnx, unsqueeze, widened, with_rank


@lowers("matmul", "mm", "bmm", "mv", "dot")
def matmul(node: Node, a: Var, b: Var) -> Var:
    return onnx("MatMul", node.tensor(a), node.tensor(b))


@lowers("linear")
def linear(node: Node, x: Var, weight: Var, bias: Var | None) -> Var:
    rows, columns = (with_rank(node.tensor(each), 2) for each in (x, weight))
    # In one step, a 16-bit product cannot overflow before the bias is added.
    fuses = bias is not None and is_narrow_float(node.dtype)
    y = ops.matmul(
        rows, columns, *([node.tensor(bias)] if bias is not None and fuses else []), transpose_b=True
    )
    y = y.reshape(*x.shape[:-1], *weight.shape[:-1])
    return y if bias is None or fuses else y + node.tensor(bias)


@lowers("addmm", "baddbmm", "addmv")
def add_product(node: Node, term: Var, a: Var, b: Var, beta: Scalar, alpha: Scalar) -> Var:
    def scaled(x: Var, factor: Scalar) -> Var:
        return x if factor == 1 else x * node.tensor(factor, x.dtype)

    if (alpha, beta) != (1, 1):
        term, a, b = widened(term), widened(a), widened(b)
    elif is_narrow_float(node.dtype) and b.ndim > 1:
        return ops.matmul(a, b, term)
    product = scaled(onnx("MatMul", a, b), alpha)
    return product if beta == 0 else product + scaled(term, beta)


@lowers("addbmm")
def add_products(node: Node, term: Var, a: Var, b: Var, beta: Scalar, alpha: Scalar) -> Var:
    batch, rows, inner = a.shape
    joined = a.transpose(1, 0, 2).reshape(rows, batch * inner), b.reshape(batch * inner, b.shape[2])
    return add_product(node, term, *joined, beta, alpha)


@lowers("_grouped_mm", "transformers.grouped_mm_fallback")
def product_by_experts(
    node: Node, x: Var, weights: Var, ends: Var | None, bias: Var | None = None, *_: Any
) -> Var:
    """The rows of x are sorted by their matrix. Those after the last end give zeros."""
    if (x.ndim, weights.ndim) != (2, 3) or ends is None or bias is not None:
        raise Error("only rows with offsets times a stack of matrices are supported, without a bias")
    rows = unsqueeze(iota(node.graph, x.shape[0]), 1)
    groups = cast(cast(ends, "int64") <= rows, "int64").sum(1, keepdims=True)
    last = node.tensor(weights.shape[0] - 1, "int64")
    # nn.Linear's layout, in which models keep their experts, needs no copy.
    is_transposed = weights.node.operator == "Transpose" and weights.node.param["permutation"] == [0, 2, 1]
    stored = weights.node.inputs[0] if is_transposed else weights
    y = ops.grouped_matmul(x, stored, ops.min(groups, last), transpose_b=is_transposed)
    return ops.where(groups <= last, y.reshape(x.shape[0], weights.shape[2]), 0)


@lowers("_linalg_det")
def determinant(node: Node, x: Var) -> list[Var]:
    return [onnx("Det", x)]


@lowers("_cdist_forward")
def distances(node: Node, a: Var, b: Var, p: float, mode: int | None) -> Var:
    gaps = abs(a.reshape(*a.shape[:-1], 1, a.shape[-1]) - b.reshape(*b.shape[:-2], 1, *b.shape[-2:]))
    if p == float("inf"):
        return ops.relu(gaps.max(-1))
    return ops.sign(gaps).sum(-1) if p == 0 else (gaps**p).sum(-1) ** (1 / p)


@lowers("_pdist_forward")
def pairwise_distances(node: Node, x: Var, p: float) -> Var:
    rows = iota(node.graph, x.shape[0])
    is_pair = (unsqueeze(rows, 1) < rows).reshape(x.shape[0] * x.shape[0])
    return onnx("Compress", distances(node, x, x, p, None), is_pair)

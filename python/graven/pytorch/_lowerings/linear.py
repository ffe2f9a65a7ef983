"""Products of matrices."""

from ... import ops
from ..._graph import Var
from .._node import Node, lowers
from .._steps import Scalar, is_narrow_float, onnx, widened, with_rank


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


@lowers("linalg_det")
def determinant(node: Node, x: Var) -> Var:
    return onnx("Det", x)


@lowers("_cdist_forward")
def distances(node: Node, a: Var, b: Var, p: float, mode: int | None) -> Var:
    gaps = abs(a.reshape(*a.shape[:-1], 1, a.shape[-1]) - b.reshape(*b.shape[:-2], 1, *b.shape[-2:]))
    if p == float("inf"):
        return ops.relu(gaps.max(-1))
    return ops.sign(gaps).sum(-1) if p == 0 else (gaps**p).sum(-1) ** (1 / p)

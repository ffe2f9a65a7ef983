"""Tensors whose elements follow from their positions."""

from ..._core import Error
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Scalar, filled, onnx


@lowers("full")
def full(node: Node, shape: list[Scalar], value: Scalar) -> Var:
    return filled(node.graph, value, node.dtype, node.extents(shape))


@lowers("full_like", "fill.Scalar", "fill.Tensor")
def full_like(node: Node, x: Var, value: Scalar) -> Var:
    return filled(node.graph, value, node.dtype, x.shape)


@lowers("empty.memory_format", "empty_strided", "empty_permuted")
def empty(node: Node, shape: list[Scalar], *_: list[Scalar]) -> Var:
    return full(node, shape, 0)


@lowers("new_empty_strided")
def new_empty(node: Node, x: Var, shape: list[Scalar], strides: list[Scalar]) -> Var:
    return full(node, shape, 0)


@lowers("empty_like")
def empty_like(node: Node, x: Var) -> Var:
    return full_like(node, x, 0)


@lowers("scalar_tensor")
def scalar_tensor(node: Node, value: Scalar) -> Var:
    return node.tensor(value)


@lowers("arange.start_step")
def arange(node: Node, start: Scalar, end: Scalar, step: Scalar) -> Var:
    if not steps.is_float(node.dtype) and any(isinstance(x, float) and x % 1 for x in (start, step)):
        raise Error("integers cannot start or step by a fraction")
    wide = "float64" if any(map(steps.is_real, (start, end, step))) else "int64"
    return onnx("Range", *(node.tensor(bound, wide) for bound in (start, end, step)))


@lowers("tril")
def lower_triangle(node: Node, x: Var, diagonal: Scalar) -> Var:
    return onnx("Trilu", x, node.tensor(diagonal, "int64"), upper=False)


@lowers("triu")
def upper_triangle(node: Node, x: Var, diagonal: Scalar) -> Var:
    return onnx("Trilu", x, node.tensor(diagonal, "int64"), upper=True)

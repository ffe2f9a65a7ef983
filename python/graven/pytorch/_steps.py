"""The small steps that lowerings are made of. Each adds no node where there is nothing to do."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from .. import _core, ops
from .._core import Dim, Error
from .._graph import Graph, Var
from .._values import numpy_dtype

Extent = int | Dim
# A number that shapes alone do not give, such as the result of `item()`, is a Var of rank 0.
Scalar = bool | int | float | Dim | Var
T = TypeVar("T")


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in "biu"


def is_real(value: Scalar) -> bool:
    return isinstance(value, float) or (isinstance(value, Var) and is_float(value.dtype))


def is_narrow_float(dtype: np.dtype[Any]) -> bool:
    return is_float(dtype) and dtype.itemsize < 4


def cast(x: Var, dtype: DTypeLike) -> Var:
    return x if x.dtype == numpy_dtype(dtype) else x.astype(dtype)


def widened(x: Var) -> Var:
    """For several steps, between which 16 bits would overflow or cancel."""
    return cast(x, "float32") if is_narrow_float(x.dtype) else x


def rounded(number: float, dtype: DTypeLike) -> np.ndarray[Any, Any]:
    """As PyTorch converts it: integers wrap, and floats may become infinite."""
    with np.errstate(all="ignore"):
        return np.asarray(number).astype(numpy_dtype(dtype))


def tensor(graph: Graph, value: Scalar, dtype: DTypeLike) -> Var:
    if isinstance(value, Dim):
        value = graph.add("DimValues", dims=[value], shape=[])[0]
    return cast(value, dtype) if isinstance(value, Var) else graph.constant(rounded(value, dtype))


def vector(graph: Graph, values: Sequence[Scalar]) -> Var:
    """Of int64."""
    if all(isinstance(value, int) for value in values):
        return graph.constant(np.array(values, np.int64))
    return concat([tensor(graph, value, "int64").reshape(1) for value in values], 0)


def onnx_outputs(count: int, operator: str, first: Var, *others: Var | None, **attributes: Any) -> list[Var]:
    """Lowers an ONNX operator as the ONNX importer does."""
    graph = first.graph
    inputs = [None if each is None else each._var for each in (first, *others)]
    given = {name: int(value) if isinstance(value, bool) else value for name, value in attributes.items()}
    return [Var(graph, var) for var in _core.add_onnx_operator(graph._here, operator, inputs, count, given)]


def onnx(operator: str, first: Var, *others: Var | None, **attributes: Any) -> Var:
    return onnx_outputs(1, operator, first, *others, **attributes)[0]


def require(graph: Graph, condition: Scalar, message: str) -> None:
    """Makes a run fail unless the condition holds."""
    if condition is not True:
        _core.require_at_run_time(tensor(graph, condition, "bool")._var, message)


def fixed(extent: Scalar, what: str) -> int:
    if not isinstance(extent, int):
        raise Error(f"{what} must not vary")
    return extent


def count(extents: Iterable[Extent]) -> Extent:
    return math.prod(extents)


def per_axis(values: Any, axes: int) -> list[Any]:
    """One value stands for all axes."""
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * axes if len(listed) == 1 else listed


def replaced(values: Sequence[T], axis: int, *new: T) -> list[T]:
    axis %= len(values)
    return [*values[:axis], *new, *values[axis + 1 :]]


def with_rank(x: Var, rank: int) -> Var:
    return x.reshape(*[1] * (rank - x.ndim), *x.shape)


def with_axis(x: Var, dim: int) -> tuple[Var, int]:
    """The axis counted from the front. PyTorch lets a scalar stand for a vector here."""
    x = with_rank(x, 1)
    return x, dim % x.ndim


def unsqueeze(x: Var, axis: int) -> Var:
    axis %= x.ndim + 1
    return x.reshape(*x.shape[:axis], 1, *x.shape[axis:])


def per_channel(x: Var, rank: int) -> Var:
    return x.reshape(1, *x.shape, *[1] * (rank - 2))


def permute(x: Var, order: Iterable[int]) -> Var:
    axes = [axis % x.ndim for axis in order]
    return x if axes == sorted(axes) else x.transpose(*axes)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def broadcast_to(x: Var, shape: Sequence[Extent]) -> Var:
    ranked = with_rank(x, len(shape))
    return ranked if ranked.shape == tuple(shape) else ops.broadcast(x, dims=shape)


def common_shape(tensors: Sequence[Var]) -> tuple[Extent, ...]:
    """What they broadcast to. The nodes that tell it are never run."""
    probe = cast(tensors[0], "bool")
    for each in tensors[1:]:
        probe = probe & cast(each, "bool")
    return probe.shape


def filled(graph: Graph, value: Scalar, dtype: DTypeLike, shape: Sequence[Extent]) -> Var:
    return broadcast_to(tensor(graph, value, dtype), shape)


def narrow(x: Var, axis: int, start: Extent, size: Extent, step: int = 1) -> Var:
    if (start, size, step) == (0, x.shape[axis], 1):
        return x
    starts = replaced([0] * x.ndim, axis, start)
    dims = [*starts, *replaced(x.shape, axis, size)]
    return ops.slice(x, dims=dims, steps=replaced([1] * x.ndim, axis, step))


def concat(parts: Sequence[Var], axis: int) -> Var:
    return parts[0] if len(parts) == 1 else ops.concat(*parts, axis=axis % parts[0].ndim)


def iota(graph: Graph, length: Extent, dtype: str = "int64") -> Var:
    return graph.add("Iota", dims=[length], dtype=dtype)[0]


def positions_along(graph: Graph, shape: Sequence[Extent], axis: int) -> Var:
    """0, 1, 2, ..., shaped to broadcast along one axis of `shape`."""
    return iota(graph, shape[axis]).reshape(*replaced([1] * len(shape), axis, shape[axis]))

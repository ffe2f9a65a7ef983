"""Reductions and running sums."""

import math
from functools import partial

from ... import ops
from ..._graph import Var
from .._node import Node, lowers
from .._steps import cast, count, onnx, per_axis, vector, widened, with_axis

Dims = int | list[int] | None


def _axes(x: Var, dims: Dims) -> list[int]:
    """No dims stand for all."""
    if dims is None or dims == [] or x.ndim == 0:
        return list(range(x.ndim))
    return sorted(dim % x.ndim for dim in per_axis(dims, 1))


def _reduce(mode: str, node: Node, x: Var, dims: Dims = None, keepdim: bool = False) -> Var:
    if node.dtype == "bool":
        mode = {"sum": "max", "product": "min"}.get(mode, mode)
    return ops.reduce(node.tensor(x), mode=mode, axes=_axes(x, dims), keep_dims=keepdim)


lowers("sum", "sum.dim_IntList")(partial(_reduce, "sum"))
lowers("mean", "mean.dim")(partial(_reduce, "mean"))
lowers("prod", "prod.dim_int")(partial(_reduce, "product"))
lowers("amax", "max")(partial(_reduce, "max"))
lowers("amin", "min")(partial(_reduce, "min"))


def _quantify(mode: str, node: Node, x: Var, dims: Dims = None, keepdim: bool = False) -> Var:
    """Here an empty list does stand for no dims."""
    truths = cast(x, "bool")
    return truths if dims == [] else ops.reduce(truths, mode=mode, axes=_axes(x, dims), keep_dims=keepdim)


lowers("any", "any.dim", "any.dims")(partial(_quantify, "max"))
lowers("all", "all.dim", "all.dims")(partial(_quantify, "min"))


@lowers("var_mean.correction")
def variance_and_mean(node: Node, x: Var, dims: Dims, correction: float | None, keepdim: bool) -> list[Var]:
    x, axes = widened(x), _axes(x, dims)
    mean = x.mean(axes, keepdims=True)
    centered = x - mean
    if correction == 0:
        variance = (centered * centered).mean(axes, keepdim)
    else:
        terms = node.tensor(count(x.shape[axis] for axis in axes), x.dtype)
        freedom = ops.relu(terms - node.tensor(1 if correction is None else correction, x.dtype))
        variance = (centered * centered).sum(axes, keepdim) / freedom
    return [variance, mean.reshape(*variance.shape)]


@lowers("var.correction")
def variance(node: Node, x: Var, dims: Dims, correction: float | None, keepdim: bool) -> Var:
    return variance_and_mean(node, x, dims, correction, keepdim)[0]


@lowers("linalg_vector_norm")
def norm(node: Node, x: Var, order: float, dims: Dims, keepdim: bool) -> Var:
    x, axes = widened(node.tensor(x)), _axes(x, dims)
    if order == 2:
        squares = (x * x).sum(axes, keepdim)
        if not node.needs_gradients:
            return ops.sqrt(squares)
        # At zero PyTorch's gradient is 0, where that of a square root is infinite.
        is_zero = ops.equal(squares, 0)
        return ops.where(is_zero, 0, ops.sqrt(ops.where(is_zero, 1, squares)))
    if math.isinf(order):
        return (abs(x).max if order > 0 else abs(x).min)(axes, keepdim)
    if order == 0:
        return cast(~ops.equal(x, 0), x.dtype).sum(axes, keepdim)
    return (abs(x) ** order).sum(axes, keepdim) ** (1 / order)


@lowers("logsumexp")
def log_sum_exp(node: Node, x: Var, dims: Dims, keepdim: bool) -> Var:
    return onnx("ReduceLogSumExp", node.tensor(x), vector(node.graph, _axes(x, dims)), keepdims=keepdim)


def _accumulate(is_product: bool, node: Node, x: Var, dim: int) -> Var:
    x, axis = with_axis(node.tensor(x), dim)
    return ops.cumulative(x, axis=axis, product=is_product)


lowers("cumsum")(partial(_accumulate, False))
lowers("cumprod")(partial(_accumulate, True))


@lowers("logcumsumexp")
def log_cumulative_sum_exp(node: Node, x: Var, dim: int) -> Var:
    x, axis = with_axis(x, dim)
    return ops.log_cum_sum_exp(x, axis=axis)

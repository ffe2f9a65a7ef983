"""Operators that order elements, or find some."""

from functools import partial

from ... import ops
from ..._core import Error
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Extent, Scalar, cast, count, narrow, onnx, replaced, with_axis

_MOST_BITS = 40  # Of any extent.


def _first(x: Var, axis: int, how_many: Extent, largest: bool) -> list[Var]:
    """Values and indices."""
    numbers = cast(x, "uint8") if x.dtype == "bool" else x
    return list(ops.top_k(numbers, dims=[how_many], axis=axis, largest=largest))


def _without_axis(results: list[Var], axis: int, keepdim: bool) -> list[Var]:
    return results if keepdim else [each.reshape(*replaced(each.shape, axis)) for each in results]


@lowers("topk")
def top_k(node: Node, x: Var, k: Scalar, dim: int, largest: bool, is_sorted: bool) -> list[Var]:
    return _first(*with_axis(x, dim), node.extent(k) if x.ndim else 1, largest)


@lowers("sort")
def sort(node: Node, x: Var, dim: int, descending: bool) -> list[Var]:
    x, axis = with_axis(x, dim)
    return _first(x, axis, x.shape[axis], descending)


@lowers("sort.stable")
def stable_sort(node: Node, x: Var, stable: bool | None, dim: int, descending: bool) -> list[Var]:
    return sort(node, x, dim, descending)


def _extreme(largest: bool, node: Node, x: Var, dim: int, keepdim: bool) -> list[Var]:
    x, axis = with_axis(x, dim)
    index = _first(x, axis, 1, largest)[1]
    if steps.is_float(x.dtype) and not largest:
        index = _first(-x, axis, 1, True)[1]  # NaN wins here too.
    # Only one of several equal elements gets a gradient.
    value = (x.max if largest else x.min)(axis, keepdims=True)
    if node.needs_gradients:
        value = ops.gather_elements(x, index, axis=axis)
    return _without_axis([value, index], axis, keepdim)


def _position_of_extreme(largest: bool, node: Node, x: Var, dim: int | None, keepdim: bool) -> Var:
    if dim is not None:
        return _extreme(largest, node, x, dim, keepdim)[1]
    position = _extreme(largest, node, x.reshape(count(x.shape)), 0, False)[1]
    return steps.with_rank(position, x.ndim if keepdim else 0)


lowers("max.dim")(partial(_extreme, True))
lowers("min.dim")(partial(_extreme, False))
lowers("argmax")(partial(_position_of_extreme, True))
lowers("argmin")(partial(_position_of_extreme, False))


@lowers("kthvalue")
def kth_value(node: Node, x: Var, k: Scalar, dim: int, keepdim: bool) -> list[Var]:
    x, axis = with_axis(x, dim)
    rank = node.extent(k)
    return _without_axis(
        [narrow(each, axis, rank - 1, 1) for each in _first(x, axis, rank, False)], axis, keepdim
    )


@lowers("median.dim")
def median_along(node: Node, x: Var, dim: int, keepdim: bool) -> list[Var]:
    x, axis = with_axis(x, dim)
    results = kth_value(node, x, (x.shape[axis] + 1) // 2, axis, True)
    if steps.is_float(x.dtype):
        largest = _first(x, axis, 1, True)
        results = [ops.where(ops.is_nan(largest[0]), *pair) for pair in zip(largest, results, strict=True)]
    return _without_axis(results, axis, keepdim)


@lowers("median")
def median(node: Node, x: Var) -> Var:
    return median_along(node, x.reshape(count(x.shape)), 0, False)[0]


@lowers("nonzero")
def non_zero(node: Node, x: Var) -> Var:
    return onnx("NonZero", x).transpose(1, 0)


@lowers("nonzero_static")
def first_non_zero(node: Node, x: Var, size: Scalar, filler: int) -> Var:
    rows, length = non_zero(node, x), node.extent(size)
    return narrow(
        steps.concat([rows, steps.filled(node.graph, filler, "int64", [length, x.ndim])], 0), 0, 0, length
    )


def _running_extreme(largest: bool, node: Node, x: Var, dim: int) -> list[Var]:
    """Each round looks twice as far back. Of equal elements the later wins, and NaN always does."""
    x, axis = with_axis(x, dim)
    values = cast(x, "uint8") if x.dtype == "bool" else x
    positions = steps.broadcast_to(steps.positions_along(node.graph, x.shape, axis), x.shape)
    for bit in range(_bits_of(x.shape[axis])):
        back = ops.relu(steps.iota(node.graph, x.shape[axis]) - 2**bit)
        earlier, its_positions = (ops.gather(each, back, axis=axis) for each in (values, positions))
        stays = (values >= earlier if largest else values <= earlier) | ~ops.equal(values, values)
        values, positions = ops.where(stays, values, earlier), ops.where(stays, positions, its_positions)
    return [values, positions]


def _bits_of(extent: Extent) -> int:
    return extent.bit_length() if isinstance(extent, int) else _MOST_BITS


lowers("cummax")(partial(_running_extreme, True))
lowers("cummin")(partial(_running_extreme, False))


@lowers("_unique2")
def unique(node: Node, x: Var, is_sorted: bool, with_inverse: bool, with_counts: bool) -> list[Var | None]:
    values, _, inverse, counts = steps.onnx_outputs(4, "Unique", x)
    return [values, inverse.reshape(*x.shape) if with_inverse else None, counts if with_counts else None]


@lowers("unique_dim")
def unique_slices(
    node: Node, x: Var, dim: int, is_sorted: bool, with_inverse: bool, with_counts: bool
) -> list[Var | None]:
    values, _, inverse, counts = steps.onnx_outputs(4, "Unique", x, axis=dim)
    return [values, inverse if with_inverse else None, counts if with_counts else None]


@lowers("unique_consecutive")
def runs(node: Node, x: Var, with_inverse: bool, with_counts: bool, dim: int | None) -> list[Var | None]:
    slices, axis = with_axis(x.reshape(count(x.shape)) if dim is None else x, dim or 0)
    positions = steps.iota(node.graph, slices.shape[axis])
    differs = ~ops.equal(slices, ops.gather(slices, ops.relu(positions - 1), axis=axis))
    others = [each for each in range(slices.ndim) if each != axis]
    is_first = (differs.max(others) if others else differs) | ops.equal(positions, 0)
    starts = onnx("Compress", positions, is_first)
    owners = ops.cumulative(cast(is_first, "int64")) - 1
    zeros, ones = (
        steps.filled(node.graph, n, "int64", each.shape) for n, each in enumerate((starts, owners))
    )
    return [
        ops.gather(slices, starts, axis=axis),
        (owners.reshape(*x.shape) if dim is None else owners) if with_inverse else None,
        ops.scatter_elements(zeros, owners, ones, mode="add") if with_counts else None,
    ]


def count_below(node: Node, boundaries: Var, values: Scalar, or_equal: bool) -> Var:
    """A binary search, in as many steps as the longest row may need."""
    x = values if isinstance(values, Var) else node.tensor(values, "float64")
    if x.dtype != boundaries.dtype:
        x, boundaries = cast(x, "float64"), cast(boundaries, "float64")
    length = boundaries.shape[-1]
    found = steps.filled(node.graph, 0, "int64", x.shape)
    last = node.tensor(length - 1, "int64")
    pick = ops.gather if boundaries.ndim == 1 else ops.gather_elements
    for bit in reversed(range(_bits_of(length))):
        position = found + (2**bit - 1)
        boundary = pick(boundaries, ops.min(position, last), axis=boundaries.ndim - 1)
        is_beyond = boundary > x if or_equal else boundary >= x
        found = ops.where(is_beyond | (position > last), found, position + 1)
    return found


@lowers("searchsorted.Tensor", "searchsorted.Scalar")
def search_sorted(
    node: Node,
    boundaries: Var,
    values: Scalar,
    as_int32: bool,
    right: bool,
    side: str | None,
    order: Var | None,
) -> Var:
    if order is not None:
        boundaries = ops.gather_elements(boundaries, order, axis=boundaries.ndim - 1)
    return count_below(node, boundaries, values, right or side == "right")


@lowers("bucketize.Tensor", "bucketize.Scalar")
def bucketize(node: Node, values: Scalar, boundaries: Var, as_int32: bool, right: bool) -> Var:
    return count_below(node, boundaries, values, right)


@lowers("repeat_interleave.Tensor")
def repeated_positions(node: Node, repeats: Var, output_size: Scalar | None) -> Var:
    repeats = cast(repeats, "int64")
    total = node.extent(repeats.sum() if output_size is None else output_size)
    return count_below(node, ops.cumulative(repeats), steps.iota(node.graph, total), True)


@lowers("bincount")
def bin_count(node: Node, x: Var, weights: Var | None, least: Scalar) -> Var:
    x = cast(x, "int64")
    steps.require(node.graph, x.min() >= 0, "bincount takes no negative numbers")
    bins = node.extent(ops.max(ops.max(x.max(), -1) + 1, node.tensor(least, "int64")))
    terms = steps.broadcast_to(node.tensor(1 if weights is None else weights), x.shape)
    return ops.scatter_elements(steps.filled(node.graph, 0, node.dtype, [bins]), x, terms, mode="add")


@lowers("histc")
def histogram(node: Node, x: Var, bins: int, low: float, high: float) -> Var:
    if low == high:
        raise Error("it needs a range, with min below max")
    x = steps.widened(x).reshape(count(x.shape))
    is_inside = (x >= low) & (x <= high)
    positions = cast(ops.where(is_inside, (x - low) * bins / (high - low), 0), "int64")
    zeros = steps.filled(node.graph, 0, node.dtype, [bins])
    return ops.scatter_elements(zeros, ops.min(positions, bins - 1), node.tensor(is_inside), mode="add")

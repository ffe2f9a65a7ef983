"""Operators that reshape, cut, join or repeat tensors."""

from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._core import Error, greatest, least
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Scalar, concat, count, narrow, onnx, replaced, vector, with_axis
from .._symbols import dense_order, expression_of

_NO_LIMIT = 2**63 - 1


@lowers("view", "_unsafe_view", "view_copy")
def view(node: Node, x: Var, shape: list[Scalar]) -> Var:
    return x.reshape(*node.extents(shape))


@lowers("view.dtype")
def reinterpret(node: Node, x: Var) -> Var:
    return ops.bit_cast(x, dtype=node.dtype.name)


@lowers("unsqueeze")
def unsqueeze(node: Node, x: Var, dim: int) -> Var:
    return steps.unsqueeze(x, dim)


def squeezed_axes(traced: Sequence[Any], dims: int | list[int] | None = None) -> list[int]:
    """Ranks are fixed, so an axis that PyTorch traced as variable stays."""
    rank = len(traced)
    listed = range(rank) if dims is None else {dim % max(rank, 1) for dim in steps.per_axis(dims, 1)}
    return [axis for axis in range(rank) if axis in listed and expression_of(traced[axis]) == 1]


@lowers("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(node: Node, x: Var, dims: int | list[int] | None = None) -> Var:
    dropped = squeezed_axes(node.operand_example(0).shape, dims)
    return x.reshape(*(extent for axis, extent in enumerate(x.shape) if axis not in dropped))


@lowers("permute")
def permute(node: Node, x: Var, order: list[int]) -> Var:
    return steps.permute(x, order)


@lowers("expand")
def expand(node: Node, x: Var, sizes: list[Scalar], implicit: bool) -> Var:
    x = steps.with_rank(x, len(sizes))
    shape = [own if size == -1 else size for own, size in zip(x.shape, node.extents(sizes), strict=True)]
    return steps.broadcast_to(x, shape)


@lowers("repeat")
def repeat(node: Node, x: Var, repeats: list[Scalar]) -> Var:
    return onnx("Tile", steps.with_rank(x, len(repeats)), vector(node.graph, node.extents(repeats)))


@lowers("cat")
def cat(node: Node, tensors: list[Var], dim: int) -> Var:
    # PyTorch skips empty vectors, whatever the rank of the others.
    parts = [node.tensor(x) for x in tensors if x.shape != (0,)]
    return concat(parts, dim) if parts else tensors[0]


@lowers("slice.Tensor")
def slice_axis(node: Node, x: Var, dim: int, start: Scalar | None, end: Scalar | None, step: Scalar) -> Var:
    bounds = 0 if start is None else start, _NO_LIMIT if end is None else end, dim, step
    return onnx("Slice", x, *(vector(node.graph, [bound]) for bound in bounds))


@lowers("select.int")
def select(node: Node, x: Var, dim: int, index: Scalar) -> Var:
    if isinstance(index, int):
        picked = narrow(x, dim, index if index >= 0 else x.shape[dim] + index, 1)
        return picked.reshape(*replaced(x.shape, dim))
    return ops.gather(x, node.tensor(index, "int64"), axis=dim % x.ndim)


@lowers("split_with_sizes")
def split(node: Node, x: Var, sizes: list[Scalar], dim: int) -> list[Var]:
    return steps.onnx_outputs(len(sizes), "Split", x, vector(node.graph, node.extents(sizes)), axis=dim)


@lowers("flip")
def flip(node: Node, x: Var, dims: list[int]) -> Var:
    for dim in dims:
        x, axis = with_axis(x, dim)
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers("roll")
def roll(node: Node, x: Var, shifts: list[Scalar], dims: list[int]) -> Var:
    y = x if dims else x.reshape(count(x.shape))
    for given, dim in zip(shifts, dims or [0], strict=True):
        y, axis = with_axis(y, dim)
        extent, shift = y.shape[axis], node.extent(given, signed=True)
        moved = shift - shift // greatest(extent, 1) * extent if extent != 0 else 0
        if moved != 0:
            y = concat([narrow(y, axis, extent - moved, moved), narrow(y, axis, 0, extent - moved)], axis)
    return y.reshape(*x.shape)


def _padded(node: Node, x: Var, amounts: list[Scalar], mode: str, value: Scalar = 0) -> Var:
    """The amounts are in pairs, from the last axis on. Negative ones crop."""
    pairs = [*amounts, *[0] * (2 * x.ndim - len(amounts))]
    pads = vector(node.graph, [*pairs[-2::-2], *pairs[::-2]])
    return onnx("Pad", x, pads, node.tensor(value), mode=mode) if x.ndim else x


@lowers("constant_pad_nd")
def pad(node: Node, x: Var, amounts: list[Scalar], value: Scalar) -> Var:
    return _padded(node, x, amounts, "constant", value)


def _padded_from_itself(node: Node, x: Var, amounts: list[Scalar], mode: str) -> Var:
    """Unlike ONNX, PyTorch takes the new elements from the whole tensor, and crops afterwards."""
    extents = [node.extent(amount, signed=True) for amount in amounts]
    grown = _padded(node, x, [greatest(extent, 0) for extent in extents], mode)
    return _padded(node, grown, [least(extent, 0) for extent in extents], "constant")


@lowers("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflect(node: Node, x: Var, amounts: list[Scalar]) -> Var:
    return _padded_from_itself(node, x, amounts, "reflect")


@lowers("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replicate(node: Node, x: Var, amounts: list[Scalar]) -> Var:
    return _padded_from_itself(node, x, amounts, "edge")


@lowers("slice_scatter")
def replace_slice(
    node: Node, x: Var, new: Var, dim: int, start: Scalar | None, end: Scalar | None, step: Scalar
) -> Var:
    axis, new = dim % x.ndim, node.tensor(new)
    if step != 1 or isinstance(start, Var) or isinstance(end, Var):
        positions = slice_axis(node, steps.positions_along(node.graph, x.shape, axis), axis, start, end, step)
        return ops.scatter_elements(x, steps.broadcast_to(positions, new.shape), new, axis=axis)
    before = slice_axis(node, x, axis, 0, start or 0, 1)
    stop = before.shape[axis] + new.shape[axis]
    parts = [before, new, narrow(x, axis, stop, x.shape[axis] - stop)]
    return concat([part for part in parts if part.shape[axis] != 0] or [x], axis)


@lowers("select_scatter")
def replace_row(node: Node, x: Var, new: Var, dim: int, index: Scalar) -> Var:
    row = steps.unsqueeze(node.tensor(new), dim)
    if isinstance(index, int):
        return replace_slice(node, x, row, dim, index, None, 1)
    return ops.scatter_elements(
        x, steps.filled(node.graph, index, "int64", row.shape), row, axis=dim % x.ndim
    )


@lowers("unfold")
def windows(node: Node, x: Var, dim: int, size: Scalar, step: Scalar) -> Var:
    x, axis = with_axis(x, dim)
    width, stride = node.extent(size), node.extent(step)
    starts = steps.iota(node.graph, (x.shape[axis] - width) // stride + 1) * node.tensor(stride, "int64")
    picked = ops.gather(x, steps.unsqueeze(starts, 1) + steps.iota(node.graph, width), axis=axis)
    if node.example.ndim == 1:
        return picked.reshape(width)
    return steps.permute(picked, [*replaced(range(picked.ndim), axis + 1), axis + 1])


def _diagonal_positions(node: Node, x: Var, offset: int, first: int, second: int) -> tuple[Var, list[int]]:
    """Within the two axes taken as one. Then the order that moves them to the end."""
    axes = [first % x.ndim, second % x.ndim]
    rows, columns = (x.shape[axis] for axis in axes)
    top, left = max(-offset, 0), max(offset, 0)
    length = greatest(least(rows - top, columns - left), 0)
    along = steps.iota(node.graph, length) * node.tensor(columns + 1, "int64")
    order = [axis for axis in range(x.ndim) if axis not in axes] + axes
    return along + node.tensor(top * columns + left, "int64"), order


def _with_last_axes_merged(x: Var) -> Var:
    return x.reshape(*x.shape[:-2], count(x.shape[-2:]))


@lowers("diagonal")
def diagonal(node: Node, x: Var, offset: int, first: int, second: int) -> Var:
    positions, order = _diagonal_positions(node, x, offset, first, second)
    return ops.gather(_with_last_axes_merged(steps.permute(x, order)), positions, axis=x.ndim - 2)


@lowers("diagonal_scatter")
def replace_diagonal(node: Node, x: Var, new: Var, offset: int, first: int, second: int) -> Var:
    positions, order = _diagonal_positions(node, x, offset, first, second)
    moved = steps.permute(x, order)
    indices = steps.broadcast_to(positions, new.shape)
    merged = ops.scatter_elements(_with_last_axes_merged(moved), indices, node.tensor(new), axis=x.ndim - 2)
    return steps.permute(merged.reshape(*moved.shape), steps.inverse(order))


def _storage_positions(
    node: Node, shape: list[Scalar], strides: list[Scalar], offset: Any
) -> tuple[Var, list[int]]:
    """Where a strided view lies within the first operand. Then that operand's axes as they are stored."""
    order = dense_order(node.operand_example(0))
    own_offset = expression_of(node.operand_example(0).storage_offset())
    if order is None or (offset is not None and own_offset != 0):
        raise Error("it is not supported on a view of part of a tensor")
    extents = node.extents(shape)
    positions = steps.filled(node.graph, offset or 0, "int64", [1] * len(extents))
    for axis, stride in enumerate(strides):
        positions = positions + steps.positions_along(node.graph, extents, axis) * node.tensor(
            stride, "int64"
        )
    return positions, order


@lowers("as_strided", "as_strided_copy")
def strided_view(
    node: Node, x: Var, shape: list[Scalar], strides: list[Scalar], offset: Scalar | None
) -> Var:
    extents = node.extents(shape)
    # Adaptive pooling restrides its result, which moves nothing.
    unchanged = zip(node.example.stride(), node.operand_example(0).stride(), extents, strict=False)
    is_same = all(extent == 1 or expression_of(new) == expression_of(old) for new, old, extent in unchanged)
    if tuple(extents) == x.shape and is_same and offset is None:
        return x
    positions, order = _storage_positions(node, shape, strides, offset)
    return ops.gather(steps.permute(x, order).reshape(count(x.shape)), positions)


@lowers("as_strided_scatter")
def replace_strided_view(
    node: Node, x: Var, new: Var, shape: list[Scalar], strides: list[Scalar], offset: Scalar | None
) -> Var:
    positions, order = _storage_positions(node, shape, strides, offset)
    stored = steps.permute(x, order)
    flat = (each.reshape(count(each.shape)) for each in (stored, positions, node.tensor(new)))
    return steps.permute(ops.scatter_elements(*flat).reshape(*stored.shape), steps.inverse(order))

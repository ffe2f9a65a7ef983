"""Reading and writing by tensors of indices."""

from typing import Any

import numpy as np

from ... import ops
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import Scalar, broadcast_to, cast, onnx, permute, with_axis, with_rank

_SCATTER_MODES = {
    "sum": "add",
    "add": "add",
    "prod": "multiply",
    "multiply": "multiply",
    "amax": "max",
    "amin": "min",
}


def _is_mask(index: Var) -> bool:
    return index.dtype in (np.bool_, np.uint8)


def _by_axis(indices: list[Var | None]) -> dict[int, Var]:
    """A mask becomes the coordinates of its true elements, along as many axes as it has."""
    flat: list[Var | None] = []
    for index in indices:
        if index is not None and _is_mask(index):
            rows = onnx("NonZero", index)
            flat += [steps.narrow(rows, 0, axis, 1).reshape(rows.shape[1]) for axis in range(index.ndim)]
        else:
            flat.append(index)
    return {axis: cast(index, "int64") for axis, index in enumerate(flat) if index is not None}


class _Selection:
    """NumPy's advanced indexing, as a GatherND or ScatterND on x with the indexed axes moved to the front."""

    def __init__(self, x: Var, indices: dict[int, Var]) -> None:
        axes = list(indices)
        shape = steps.common_shape(list(indices.values()))
        self.order = axes + [axis for axis in range(x.ndim) if axis not in axes]
        self.tuples = steps.concat(
            [steps.unsqueeze(broadcast_to(each, shape), -1) for each in indices.values()], -1
        )
        self.shape = [*shape, *(x.shape[axis] for axis in self.order[len(axes) :])]
        # The axes of the indices take the place of indexed axes that are neighbours, or else come first.
        before = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        picked = list(range(len(self.shape)))
        rank = len(shape)
        self.result_order = picked[rank : rank + before] + picked[:rank] + picked[rank + before :]


@lowers("index.Tensor", "_unsafe_index.Tensor")
def index(node: Node, x: Var, indices: list[Var | None]) -> Var:
    by_axis = _by_axis(indices)
    if len(by_axis) == 1:
        ((axis, positions),) = by_axis.items()
        return ops.gather(x, positions, axis=axis)
    selection = _Selection(x, by_axis)
    return permute(ops.gather_nd(permute(x, selection.order), selection.tuples), selection.result_order)


@lowers("index_put", "_unsafe_index_put")
def index_put(node: Node, x: Var, indices: list[Var | None], values: Var, accumulate: bool) -> Var:
    values = node.tensor(values)
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    axis, mask = given[0]
    if len(given) == 1 and _is_mask(mask) and steps.count(values.shape) == 1 and not accumulate:
        spread = cast(mask, "bool").reshape(*mask.shape, *[1] * (x.ndim - axis - mask.ndim))
        return ops.where(spread, values.reshape(), x)
    selection = _Selection(x, _by_axis(indices))
    rank = len(selection.shape)
    values = with_rank(values.reshape(*values.shape[max(values.ndim - rank, 0) :]), rank)
    updates = broadcast_to(permute(values, steps.inverse(selection.result_order)), selection.shape)
    mode = "replace" if not accumulate else "max" if x.dtype == "bool" else "add"
    result = ops.scatter_nd(permute(x, selection.order), selection.tuples, updates, mode=mode)
    return permute(result, steps.inverse(selection.order))


@lowers("index_select")
def index_select(node: Node, x: Var, dim: int, indices: Var) -> Var:
    x, axis = with_axis(x, dim)
    return ops.gather(x, with_rank(indices, 1), axis=axis)


@lowers("embedding")
def embedding(node: Node, weight: Var, indices: Var, padding: int, *_: bool) -> Var:
    rows = ops.gather(weight, indices)
    if not node.needs_gradients or padding < 0:
        return rows
    return ops.where(steps.unsqueeze(ops.equal(indices, padding), -1), ops.stop_gradient(rows), rows)


@lowers("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    node: Node,
    weight: Var,
    indices: Var,
    offsets: Var,
    scales_gradients: bool,
    mode: int,
    is_sparse: bool,
    factors: Var | None,
    has_last_offset: bool,
    padding: int,
) -> list[Var]:
    bags = offsets.shape[0] - (1 if has_last_offset else 0)
    places = steps.filled(node.graph, 0, np.dtype("int64"), [indices.shape[0] + 1])
    starts = _scattered(node, places, 0, cast(offsets, "int64"), 1, "add")
    owners = steps.narrow(ops.cumulative(starts), 0, 0, indices.shape[0]) - 1
    # A spare bag takes the padding.
    spare = node.tensor(bags, "int64")
    owners = ops.min(ops.where(ops.equal(indices, padding), spare, owners), spare)
    rows = ops.gather(weight, indices)
    rows = rows if factors is None else rows * steps.unsqueeze(factors, 1)
    zeros = steps.filled(node.graph, 0, weight.dtype, [bags + 1, weight.shape[1]])
    reduction = ("sum", "mean", "amax")[mode]
    reduced = index_reduce(
        node, zeros, 0, owners, rows, "amax" if reduction == "amax" else "sum", reduction != "amax"
    )
    if reduction == "mean":
        sizes = _scattered(node, steps.filled(node.graph, 0, owners.dtype, [bags + 1]), 0, owners, 1, "add")
        reduced = reduced / cast(steps.unsqueeze(ops.max(sizes, 1), 1), weight.dtype)
    return [steps.narrow(reduced, 0, 0, bags)]


@lowers("put")
def put(node: Node, x: Var, indices: Var, source: Var, accumulate: bool) -> Var:
    flat, positions, values = (each.reshape(steps.count(each.shape)) for each in (x, indices, source))
    return _scattered(node, flat, 0, positions, values, "add" if accumulate else "replace").reshape(*x.shape)


@lowers("gather")
def gather(node: Node, x: Var, dim: int, indices: Var, sparse_grad: bool) -> Var:
    if steps.count(indices.shape) == 0:
        return steps.filled(node.graph, 0, x.dtype, indices.shape)
    x, axis = with_axis(x, dim)
    return ops.gather_elements(x, with_rank(indices, 1), axis=axis)


def _scattered(node: Node, x: Var, dim: int, indices: Var, source: Scalar, mode: str) -> Var:
    """The source may be larger than the indices."""
    x, axis = with_axis(x, dim)
    if steps.count(indices.shape) == 0:
        return x
    indices, updates = with_rank(indices, 1), node.tensor(source, x.dtype)
    for each in range(updates.ndim):
        updates = steps.narrow(updates, each, 0, indices.shape[each])
    if x.dtype == "bool":
        mode = {"add": "max", "multiply": "min"}.get(mode, mode)
    return ops.scatter_elements(x, indices, broadcast_to(updates, indices.shape), axis=axis, mode=mode)


@lowers("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(node: Node, x: Var, dim: int, indices: Var, source: Scalar, reduction: str = "") -> Var:
    return _scattered(node, x, dim, indices, source, _SCATTER_MODES.get(reduction, "replace"))


@lowers("scatter_add")
def scatter_add(node: Node, x: Var, dim: int, indices: Var, source: Var) -> Var:
    return _scattered(node, x, dim, indices, source, "add")


def _identity(reduction: str, dtype: np.dtype[Any]) -> float:
    if reduction not in ("amax", "amin"):
        return 1 if reduction == "prod" else 0
    if dtype == "bool":
        return reduction == "amin"
    lowest, highest = (
        (-np.inf, np.inf) if steps.is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return lowest if reduction == "amax" else highest


@lowers("scatter_reduce.two")
def scatter_reduce(
    node: Node, x: Var, dim: int, indices: Var, source: Var, reduction: str, with_self: bool
) -> Var:
    start = x if with_self else _scattered(node, x, dim, indices, _identity(reduction, x.dtype), "replace")
    if reduction != "mean":
        return _scattered(node, start, dim, indices, source, _SCATTER_MODES[reduction])
    total = _scattered(node, start, dim, indices, source, "add")
    own = steps.filled(node.graph, with_self, x.dtype, x.shape)
    terms = ops.max(_scattered(node, own, dim, indices, 1, "add"), 1)
    return total / terms if steps.is_float(x.dtype) else (total - total % terms) / terms


@lowers("index_reduce")
def index_reduce(
    node: Node, x: Var, dim: int, indices: Var, source: Var, reduction: str, with_self: bool
) -> Var:
    source, axis = with_axis(source, dim)
    spread = broadcast_to(
        indices.reshape(*steps.replaced([1] * source.ndim, axis, source.shape[axis])), source.shape
    )
    return scatter_reduce(node, x, dim, spread, source, reduction, with_self)


@lowers("masked_scatter")
def masked_scatter(node: Node, x: Var, mask: Var, source: Var) -> Var:
    shape = steps.common_shape([x, mask])
    if steps.count(source.shape) == 0:
        return broadcast_to(x, shape)
    taken = ops.cumulative(cast(broadcast_to(mask, shape), "int64").reshape(steps.count(shape)))
    # Before the first true element this reads a spare one, which is there even if the source is empty.
    padded = steps.concat([node.tensor(0).reshape(1), source.reshape(steps.count(source.shape))], 0)
    return ops.where(mask, ops.gather(padded, taken.reshape(*shape)), x)


@lowers("masked_select")
def masked_select(node: Node, x: Var, mask: Var) -> Var:
    shape = steps.common_shape([x, mask])
    return onnx("Compress", broadcast_to(x, shape), broadcast_to(mask, shape).reshape(steps.count(shape)))

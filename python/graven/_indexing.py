"""NumPy's indexing, on variables."""

import operator
from typing import Any

import numpy as np

from ._core import Dim, Error, greatest, least
from ._graph import Var

Extent = int | Dim


def _from_end(position: Extent, extent: Extent) -> Extent:
    """Adds the extent to a negative position."""
    return position + extent * least(greatest(-position, 0), 1)


def _range(bounds: slice, extent: Extent) -> tuple[Extent, Extent, int]:
    """The start, the size and the step."""
    step = 1 if bounds.step is None else _integer(bounds.step, "the step of a slice")
    if step == 0:
        raise Error("the step of a slice is 0")
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def clamped(given: object, default: Extent) -> Extent:
        if given is None:
            return default
        position = given if isinstance(given, Dim) else _integer(given, "a bound of a slice")
        return least(greatest(_from_end(position, extent), low), high)

    start = clamped(bounds.start, low if step > 0 else high)
    stop = clamped(bounds.stop, high if step > 0 else low)
    length = greatest(stop - start if step > 0 else start - stop, 0)
    size = (length + abs(step) - 1) // abs(step)
    return (0 if size == 0 else start), size, step


def _integer(value: Any, what: str) -> int:
    # No tensor is nearly as long, and extents must not overflow.
    limit = 2**48
    try:
        return max(-limit, min(operator.index(value), limit))
    except TypeError:
        raise Error(f"{what} must be an integer or a Dim, not {value!r}") from None


def _as_item(x: Var, given: object) -> Any:
    """Arrays and lists become variables."""
    if given is None or given is Ellipsis or isinstance(given, slice | Dim):
        return given
    if isinstance(given, int | np.integer) and not isinstance(given, bool):
        return _integer(given, "an index")
    if not isinstance(given, Var):
        array = np.asarray(given)
        if array.size > 0 and array.dtype.kind not in "biu":
            raise Error(f"{given!r} is not an index")
        given = x.graph.constant(array if array.dtype.kind == "b" else array.astype(np.int64))
    if given.dtype.kind not in "biu" or (given.dtype.kind == "b" and given.ndim == 0):
        raise Error(f"{given} is not an index")
    return given


def _is_mask(item: object) -> bool:
    return isinstance(item, Var) and item.dtype.kind == "b"


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.ndim if _is_mask(item) else 1


def _coordinates(mask: Var, extents: tuple[Extent, ...]) -> list[Var]:
    graph = mask.graph
    for given, extent in zip(mask.shape, extents, strict=True):
        if isinstance(given, int) and isinstance(extent, int) and given != extent:
            raise Error(f"the mask {mask} does not fit the extents {list(extents)}")
    rows, count = graph.add("NonZero", mask.reshape(*extents))
    found = graph.add("Truncate", rows, count, dims=[graph._here.new_symbol("selected")])[0]
    return [found[:, axis] for axis in range(mask.ndim)]


def _spelled_out(x: Var, items: list[Any]) -> list[Any]:
    """With an item for each axis, and coordinates in place of masks."""
    spare = x.ndim - sum(map(_axes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise Error(f"there are too many indices for {x}" if spare < 0 else "an index has two ellipses")
    result: list[Any] = []
    axis = 0
    for item in items if ellipses else [*items, Ellipsis]:
        if item is Ellipsis:
            result += [slice(None)] * spare
        else:
            result += _coordinates(item, x.shape[axis : axis + item.ndim]) if _is_mask(item) else [item]
        axis += spare if item is Ellipsis else _axes_taken(item)
    return result


def _basic(x: Var, items: list[Any]) -> tuple[Var, dict[int, Var]]:
    """Applies all but the variables. Gives those by the axis that they now stand for."""
    ranges: list[tuple[Extent, Extent, int]] = []
    shape: list[Extent] = []
    indices: dict[int, Var] = {}
    for item in items:
        if item is None:
            shape.append(1)
            continue
        extent = x.shape[len(ranges)]
        if isinstance(item, int | Dim):
            if isinstance(item, int) and isinstance(extent, int) and not -extent <= item < extent:
                raise Error(f"the index {item} is out of range for axis {len(ranges)} of {x}")
            ranges.append((_from_end(item, extent), 1, 1))
            continue
        if isinstance(item, Var):
            indices[len(shape)] = item
        ranges.append(_range(item, extent) if isinstance(item, slice) else (0, extent, 1))
        shape.append(ranges[-1][1])
    if ranges != [(0, extent, 1) for extent in x.shape]:
        starts, sizes, steps = zip(*ranges, strict=True)
        x = x.graph.add("Slice", x, dims=[*starts, *sizes], steps=steps)[0]
    return x.reshape(*shape), indices


def _gathered(x: Var, indices: dict[int, Var], stay_in_place: bool) -> Var:
    graph, axes = x.graph, list(indices)
    wide = [each if each.dtype == np.int64 else each.astype("int64") for each in indices.values()]
    if len(axes) == 1 and stay_in_place:
        return graph.add("Gather", x, wide[0], axis=axes[0])[0]
    common = sum(wide[1:], wide[0]).shape
    columns = [graph.add("Broadcast", each, dims=common)[0][..., None] for each in wide]
    tuples = graph.add("Concat", *columns, axis=len(common))[0]
    result = graph.add("GatherND", x.transpose(*axes, *(a for a in range(x.ndim) if a not in axes)), tuples)[
        0
    ]
    if not stay_in_place or axes[0] == 0:
        return result
    order = list(range(result.ndim))
    picked, before, after = (
        order[: len(common)],
        order[len(common) :][: axes[0]],
        order[len(common) + axes[0] :],
    )
    return result.transpose(*before, *picked, *after)


def index(x: Var, key: object) -> Var:
    items = [_as_item(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    x, indices = _basic(x, _spelled_out(x, items))
    if not indices:
        return x
    # Beside an array an integer is one too. If anything stands between arrays, their axes come first.
    places = [place for place, item in enumerate(items) if isinstance(item, int | Dim | Var)]
    return _gathered(x, indices, stay_in_place=places[-1] - places[0] == len(places) - 1)

"""The inputs that a caller gives to a program."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .._core import Error
from .._graph import Graph
from ._interpreter import Interpreter
from ._lowerings.scalars import FUNCTIONS
from ._steps import Extent, require
from ._symbols import Symbols, expression_of, symbol
from ._tensors import dtype_of


def add_inputs(
    graph: Graph,
    interpreter: Interpreter,
    symbols: Symbols,
    names: Mapping[Any, str],
    extent_names: Mapping[str, str],
    shapes: Mapping[str, Sequence[int]],
    frozen: Mapping[str, Any],
) -> dict[Any, Any]:
    """By placeholder, as `names` are. `shapes` fixes inputs or named extents, and `frozen` whole values."""
    examples = {name: node.meta.get("val") for node, name in names.items()}
    ranks = {name: rank for name, example in examples.items() if (rank := _rank(example)) is not None}
    sizes = {f"{name}[{axis}]": examples[name].shape[axis] for name in ranks for axis in range(ranks[name])}
    if unknown := frozen.keys() - ranks.keys():
        raise Error(f"the model has no input named '{min(unknown)}'; it has {list(ranks)}")
    all_shapes = {**shapes, **{name: np.shape(value) for name, value in frozen.items()}}
    given = {place: symbol(name) for place, name in extent_names.items()}
    extents = symbols.declare(sizes, {**given, **_fixed_extents(all_shapes, ranks, sizes, extent_names)})

    values = {}
    for node, name in names.items():
        with interpreter.attempt(f"input '{name}'"):
            example = examples[name]
            if name not in ranks:
                values[node] = example
            elif isinstance(example, torch.Tensor) and example.is_complex():
                raise Error("a complex input is not supported; pass torch.view_as_real of it")
            elif name in frozen:
                values[node] = graph.constant(_frozen_value(frozen[name], dtype_of(example)))
            else:
                shape = [extents[f"{name}[{axis}]"] for axis in range(ranks[name])]
                values[node] = graph.input(name, shape, dtype_of(example))
    for place, size in sizes.items():
        # It differs where a size such as 2 * n had to be solved for n.
        traced = symbols.extent(expression_of(size))
        if traced is not None and traced != extents[place]:
            require(graph, FUNCTIONS["eq"](graph, traced, extents[place]), f"{place} must be {traced}")
    return values


def _rank(example: Any) -> int | None:
    """None for what was traced as a constant."""
    if isinstance(example, torch.Tensor):
        return int(example.ndim)
    return 0 if isinstance(example, torch.SymInt | torch.SymFloat | torch.SymBool) else None


def _fixed_extents(
    shapes: Mapping[str, Sequence[int]],
    ranks: Mapping[str, int],
    sizes: Mapping[str, Any],
    extent_names: Mapping[str, str],
) -> dict[str, Extent]:
    varying = {
        place: extent_names.get(place, place) for place, size in sizes.items() if not isinstance(size, int)
    }
    extents: dict[str, Extent] = {}
    for name, shape in shapes.items():
        if name in ranks:
            if len(shape) != ranks[name]:
                raise Error(f"input '{name}' is given the shape {list(shape)}, but has rank {ranks[name]}")
            extents |= {f"{name}[{axis}]": extent for axis, extent in enumerate(shape)}
        elif name in varying.values() and len(shape) == 1:
            extents |= {place: shape[0] for place in varying if varying[place] == name}
        else:
            raise Error(
                f"the model has no input named '{name}'; it has {list(ranks)}, "
                f"and the variable extents {list(dict.fromkeys(varying.values()))}"
            )
    return extents


def _frozen_value(value: Any, dtype: np.dtype[Any]) -> Any:
    array = np.asarray(value)
    if array.dtype != dtype and (array.dtype.name, dtype.name) != ("float64", "float32"):
        raise Error(f"the frozen value is {array.dtype}, but the model takes {dtype}")
    return array.astype(dtype)

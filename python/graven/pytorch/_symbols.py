"""PyTorch's symbolic sizes as Dims."""

from collections.abc import Mapping
from typing import Any

import sympy
import torch

from .. import _core
from .._core import Error
from .._graph import Graph
from ._steps import Extent, count


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def as_linear(expression: Any) -> tuple[int, Any, int] | None:
    """The factor, the symbol and the offset of a size such as n or 2 * n + 1."""
    offset, term = expression.as_coeff_Add()
    factor, unknown = term.as_coeff_Mul()
    return (int(factor), unknown, int(offset)) if unknown.is_Symbol else None


def dense_order(example: Any) -> list[int] | None:
    """The axes of a tensor from the outermost in memory on, or None if its elements leave gaps or repeat."""
    sizes, strides = (
        [expression_of(each) for each in values] for values in (example.shape, example.stride())
    )
    rest = [axis for axis in range(example.ndim) if sizes[axis] != 1]
    inner_first, covered = [], sympy.Integer(1)
    while rest:
        axis = next((axis for axis in rest if sympy.expand(strides[axis] - covered) == 0), None)
        if axis is None:
            return None
        rest.remove(axis)
        inner_first.append(axis)
        covered *= sizes[axis]
    # An axis of one element may lie anywhere, so it keeps its place.
    return [axis if sizes[axis] == 1 else inner_first.pop() for axis in range(example.ndim)]


class Symbols:
    def __init__(self) -> None:
        self.extents: dict[Any, Extent] = {}  # By sympy's symbol.

    def extent(self, expression: Any) -> Extent | None:
        """None unless it is a polynomial in known symbols."""
        if expression.is_Integer:
            return int(expression)
        if expression.is_Symbol:
            return self.extents.get(expression)
        if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
            operands = [expression.base] * int(expression.exp)
        elif expression.is_Add or expression.is_Mul:
            operands = expression.args
        else:
            return None
        terms = [term for term in map(self.extent, operands) if term is not None]
        if len(terms) < len(operands):
            return None
        return sum(terms) if expression.is_Add else count(terms)

    def plainer(self, ours: Extent, traced: Any) -> Extent:
        """PyTorch knows the ranges of its symbols, so its `n` may be our `min(n, 512)`. A run checks that."""
        extent = self.extent(expression_of(traced))
        if isinstance(ours, int) and isinstance(extent, int) and ours != extent:
            raise Error(f"its result has the extent {ours}, but PyTorch's has {extent}")
        return ours if extent is None or isinstance(ours, int) else extent

    def declare(self, sizes: Mapping[str, Any], given: Mapping[str, Extent]) -> dict[str, Extent]:
        """The extent for each named size of the inputs. Those that are not `given` become symbols."""
        expressions = {name: expression_of(size) for name, size in sizes.items()}
        extents: dict[str, Extent] = {}
        # Those that are one symbol come first, since the others may follow from them.
        for name in sorted(sizes, key=lambda name: (not expressions[name].is_Symbol, name not in given)):
            known = self.extent(expressions[name])
            if isinstance(known, int) and isinstance(given.get(name), int) and given[name] != known:
                raise Error(f"the extent {name} is given as {given[name]}, but the model takes {known}")
            extents[name] = given.get(name, symbol(name)) if known is None else known
            if known is None:
                self._solve(expressions[name], extents[name])
        return extents

    def _solve(self, expression: Any, extent: Extent) -> None:
        if linear := as_linear(expression):
            factor, unknown, offset = linear
            self.extents[unknown] = (extent - offset) // factor


def symbol(name: str) -> _core.Dim:
    extent = Graph().input("", [name]).shape[0]
    assert isinstance(extent, _core.Dim)
    return extent

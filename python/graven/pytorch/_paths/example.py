"""The example inputs, whose sizes are expressions in a few variables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import FloorDiv

from .._interpreter import placeholders_of
from .._names import dotted, input_paths, spelling_by_position
from .._symbols import expression_of

Sizes = Mapping[Any, int]  # By variable.


class Place(NamedTuple):
    input: int  # Its position among the caller's.
    axis: int | None  # None for an input that is an integer.


def sizes_in(inputs: Sequence[Any]) -> Iterator[tuple[Place, Any]]:
    """The sizes that vary in a trace, as expressions."""
    for position, value in enumerate(inputs):
        sizes = dict(enumerate(value.shape)) if isinstance(value, torch.Tensor) else {None: value}
        for axis, size in sizes.items():
            if isinstance(size, torch.SymInt) and expression_of(size).free_symbols:
                yield Place(position, axis), expression_of(size)


class Example:
    """A variable is a size of an input, spelled as in a guard. Unlike PyTorch's symbols, it may be 0."""

    def __init__(self, program: Any, arguments: Any, named: Sequence[tuple[Any, int, str]]) -> None:
        """`named` has tensors of the arguments, each with an axis and its name."""
        self.inputs, self._structure = pytree.tree_flatten(arguments)
        self.usual: dict[Any, int] = {}  # The sizes in the example as it was given.
        self.steps: dict[Any, int] = {}  # Between one valid size and the next.
        self.small_sizes: dict[Any, list[int]] = {}  # Where PyTorch's symbol would be 0 and 1.
        self.labels: dict[Any, Any] = {}  # Symbols such as x[0], for messages.
        self.of_symbols: dict[Any, Any] = {}  # PyTorch's symbols in terms of the variables.

        placeholders = placeholders_of(program.graph_module)[-len(self.inputs) :]
        traced = dict(sizes_in([node.meta.get("val") for node in placeholders]))
        names: dict[Any, str] = {(id(x), axis): name for x, axis, name in named}
        paths, by_name = input_paths(program), {}
        for place, size in sorted(traced.items(), key=lambda item: not item[1].is_Symbol):
            offset, term = size.as_coeff_Add()
            factor, symbol = term.as_coeff_Mul()
            if symbol.is_Symbol and symbol not in self.of_symbols:
                name = names.get((id(self.inputs[place.input]), place.axis), symbol)
                if name not in by_name:
                    label = dotted(paths[place.input])
                    by_name[name] = self._add_variable(place, label, int(offset), int(factor))
                self.of_symbols[symbol] = FloorDiv(by_name[name] - offset, factor)
        self.sizes = {place: size.xreplace(self.of_symbols) for place, size in traced.items()}

    def _add_variable(self, place: Place, name: str, offset: int, step: int) -> Any:
        spelling, value = spelling_by_position(place.input), self.inputs[place.input]
        if place.axis is not None:
            spelling, name = f"{spelling}.size()[{place.axis}]", f"{name}[{place.axis}]"
            value = value.shape[place.axis]
        variable = sympy.Symbol(spelling, integer=True)
        self.usual[variable], self.labels[variable] = value, sympy.Symbol(name, integer=True)
        self.steps[variable] = step
        self.small_sizes[variable] = [size for size in (offset, offset + step) if size >= 0]
        return variable

    def resized(self, sizes: Sizes) -> list[Any]:
        """The inputs, cut or repeated. Other variables keep their usual sizes."""
        inputs = list(self.inputs)
        for (position, axis), expression in self.sizes.items():
            if expression.free_symbols <= self.usual.keys() and not expression.free_symbols.isdisjoint(sizes):
                size = int(substituted(expression, {**self.usual, **sizes}))
                inputs[position] = size if axis is None else _resized(inputs[position], axis, max(size, 0))
        return inputs

    def as_arguments(self, inputs: Sequence[Any]) -> Any:
        """The positional arguments, and the keywords."""
        return pytree.tree_unflatten(inputs, self._structure)


def substituted(expression: Any, sizes: Sizes) -> Any:
    return expression.xreplace({variable: sympy.Integer(size) for variable, size in sizes.items()})


def _resized(x: Any, axis: int, size: int) -> Any:
    return x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])

"""The example inputs, whose sizes are expressions in a few variables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.functions import FloorDiv

from .._interpreter import placeholders_of
from .._names import dotted, input_paths, spelling_by_position
from .._symbols import as_linear, expression_of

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
        self._sums: dict[Any, Any] = {}  # Variables that follow from others in a resized example.

        placeholders = placeholders_of(program.graph_module)[-len(self.inputs) :]
        traced = dict(sizes_in([node.meta.get("val") for node in placeholders]))
        names: dict[Any, str] = {(id(x), axis): name for x, axis, name in named}
        paths, by_name = input_paths(program), {}
        for place, size in sorted(traced.items(), key=lambda item: not item[1].is_Symbol):
            if (linear := as_linear(size)) is None:
                continue
            factor, symbol, offset = linear
            if symbol not in self.of_symbols:
                name = names.get((id(self.inputs[place.input]), place.axis), symbol)
                if name not in by_name:
                    label = dotted(paths[place.input])
                    by_name[name] = self._add_variable(place, label, offset, factor)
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

    def keep_sums(self, conditions: Iterable[Any]) -> None:
        """If the model compares a mask's length with `past + length`, and they are equal, they stay so."""
        for condition in conditions:
            if condition.is_Relational and len(condition.free_symbols) > 1:
                total = max(
                    condition.free_symbols, key=lambda variable: (self.usual[variable], variable.name)
                )
                difference = sympy.expand(condition.lhs - condition.rhs)
                for rest in (total - difference, total + difference):
                    if total not in rest.free_symbols and substituted(rest, self.usual) == self.usual[total]:
                        self._sums.setdefault(total, rest)
                        self.small_sizes[total] = []  # It is small only where its terms are.

    def least_sums(self) -> dict[Any, int]:
        """By PyTorch's symbol, what each sum comes to where all other variables are 2."""
        twos = dict.fromkeys(self.usual, 2)
        return {
            symbol: int(substituted(self._sums[variable], twos))
            for symbol, variable in self.of_symbols.items()
            if variable in self._sums
        }

    def sizes_at(self, small: Sizes, is_larger: bool = False) -> Sizes:
        """Of all variables. Those that are not small keep their usual sizes, or are a step larger."""
        sizes = {each: size + is_larger * self.steps[each] for each, size in self.usual.items()} | dict(small)
        for total in sorted(self._sums.keys() - small.keys(), key=self.usual.__getitem__):
            sizes[total] = max(int(substituted(self._sums[total], sizes)), 0)
        return sizes

    def resized(self, sizes: Sizes) -> list[Any]:
        """The inputs, cut or repeated."""
        inputs = list(self.inputs)
        for (position, axis), expression in self.sizes.items():
            if (size := substituted(expression, sizes)) != substituted(expression, self.usual):
                inputs[position] = (
                    int(size) if axis is None else _resized(inputs[position], axis, max(int(size), 0))
                )
        return inputs

    def as_arguments(self, inputs: Sequence[Any]) -> Any:
        """The positional arguments, and the keywords."""
        return pytree.tree_unflatten(inputs, self._structure)


def substituted(expression: Any, sizes: Sizes) -> Any:
    return expression.xreplace({variable: sympy.Integer(size) for variable, size in sizes.items()})


def _resized(x: Any, axis: int, size: int) -> Any:
    return x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])

"""A path through the model's code, as the conditions under which a run takes it."""

import logging
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from .._tracing import trace
from .example import Example, Place, Sizes, sizes_in, substituted
from .questions import Question, questions_about_sizes
from .trial import attributes_restored


class Condition(NamedTuple):
    holds: Any  # In the example's variables.
    line: str
    squeezes: bool = False


def conditions_of(
    questions: Iterable[Question], of_symbols: Mapping[Any, Any], variables: Sequence[Any]
) -> list[Condition]:
    """Questions about sizes that depend on data are left out, since PyTorch decides none from an example."""
    conditions: dict[Any, Condition] = {}
    for asked, answer, line, squeezes in questions:
        condition = asked.node.expr if answer else sympy.Not(asked.node.expr)
        if not condition.free_symbols:  # SymPy has settled such as `n > 0` at once, and forgotten the size.
            parts = [sympy.Ne(variable, 0) for variable in variables]
        else:
            parts = [condition.xreplace(of_symbols)]
        for holds in parts:
            if holds.free_symbols and holds.free_symbols <= set(variables):
                conditions.setdefault((holds, squeezes), Condition(holds, line, squeezes))
    return list(conditions.values())


def path_at(module: Any, example: Example, small: Sizes, line: str) -> list[Condition] | None:
    """What the model asks of the other variables, until it returns or fails. None if it asks of data."""
    variables = [variable for variable in example.usual if variable not in small]
    if not variables:
        return []
    sizes = {place: substituted(size, small) for place, size in example.sizes.items()}
    varying = {place: size for place, size in sizes.items() if size.free_symbols}
    inputs = example.cut_to(small)
    hints = [_hints(x, position, varying) for position, x in enumerate(inputs)]
    ending = _follow(_Probe(module, example), inputs, hints)
    if ending.asks_of_data:
        return None
    of_symbols = {symbol: varying[place] for place, symbol in ending.symbols.items()}
    # Such as `int(length)` fixes a size without a question.
    fixed = [
        Condition(sympy.Eq(size, substituted(size, example.usual)), line)
        for place, size in varying.items()
        if place not in ending.still_varying
    ]
    return conditions_of(ending.questions, of_symbols, variables) + fixed


def _hints(x: Any, position: int, varying: Iterable[Place]) -> Any:
    hints = {place.axis: torch.export.Dim.AUTO for place in varying if place.input == position}
    return hints if isinstance(x, torch.Tensor) else hints.get(None)


class _Ending(NamedTuple):
    symbols: dict[Place, Any]  # Which PyTorch gave to the inputs.
    still_varying: set[Place]
    questions: list[Question]
    asks_of_data: bool


class _PathEndedError(Exception):
    """Carries an _Ending, and spares PyTorch the making of a program."""


class _Probe(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, example: Example) -> None:
        super().__init__()
        self.module, self._as_arguments = module, example.as_arguments

    def forward(self, inputs: list[Any]) -> NoReturn:
        args, kwargs = self._as_arguments(inputs)
        # The model may reshape its inputs in place.
        unchanged = [x.new_empty(x.shape) if isinstance(x, torch.Tensor) else x for x in inputs]
        symbols, asks_of_data = dict(sizes_in(unchanged)), False
        with questions_about_sizes() as questions:
            try:
                self.module(*args, **kwargs)
            except Exception as failure:
                asks_of_data = isinstance(failure, GuardOnDataDependentSymNode)
        raise _PathEndedError(_Ending(symbols, set(dict(sizes_in(unchanged))), questions, asks_of_data))


def _follow(probe: _Probe, inputs: list[Any], hints: list[Any]) -> _Ending:
    """Quietly, since many models fail at such sizes."""
    try:
        with (
            attributes_restored(probe),
            warnings.catch_warnings(record=True),
            mock.patch.object(logging.getLogger("torch._subclasses.fake_tensor"), "disabled", True),
        ):
            trace(probe, (inputs,), {}, (hints,))
    except _PathEndedError as end:
        ending: _Ending = end.args[0]
    return ending

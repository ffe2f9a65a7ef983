"""A path through the model's code, as the conditions under which a run takes it."""

import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn
from unittest import mock

import sympy
import torch

from .._symbols import expression_of
from .._tracing import trace
from .example import Example, Place, Sizes, sizes_in, substituted
from .isolation import gpus_of, undisturbing
from .questions import Record, recording


class Condition(NamedTuple):
    holds: Any  # In the example's variables.
    line: str
    squeezes: bool = False


@dataclass
class CodePath:
    small: Sizes  # The sizes of 0 or 1 that lead to it. The traced path has none.
    conditions: list[Condition]
    slices: set[tuple[str, Any]]  # The line of each, and by how much its axis exceeds its bound.
    only_squeezes: bool = True  # Whether nothing else sets it apart from the traced path.


def recorded_path(example: Example, small: Sizes, record: Record, of_symbols: Mapping[Any, Any]) -> CodePath:
    """Questions about sizes that depend on data are left out, since PyTorch decides none from an example."""
    variables = [variable for variable in example.usual if variable not in small]
    conditions: dict[Any, Condition] = {}
    for asked, answer, line, squeezes in record.questions:
        condition = asked.node.expr if answer else sympy.Not(asked.node.expr)
        if not condition.free_symbols:  # SymPy has settled such as `n > 0` at once, and forgotten the size.
            parts = [sympy.Ne(variable, 0) for variable in variables]
        else:
            parts = [condition.xreplace(of_symbols)]
        for holds in parts:
            if _is_about(holds, variables):
                conditions.setdefault((holds, squeezes), Condition(holds, line, squeezes))
    slices = {
        (line, expression_of(extent).xreplace(of_symbols) - bound) for extent, bound, line in record.slices
    }
    return CodePath(small, list(conditions.values()), slices)


def _is_about(expression: Any, variables: Iterable[Any]) -> bool:
    return bool(expression.free_symbols) and expression.free_symbols <= set(variables)


def path_at(module: Any, example: Example, small: Sizes, traced: CodePath, line: str) -> CodePath | None:
    """Traces the module again, with these variables fixed. None if that fails, as on a branch on data."""
    if small.keys() == example.usual.keys():
        return CodePath(small, [], set())
    sizes = {place: substituted(size, small) for place, size in example.sizes.items()}
    varying = {place: size for place, size in sizes.items() if size.free_symbols}
    probe, tried = _Probe(module, example), example.sizes_at(small)
    record = probe.follow(example.resized(tried), varying)
    if not probe.has_returned:
        return None
    path = recorded_path(
        example, small, record, {symbol: varying[at] for at, symbol in probe.symbols.items()}
    )
    # Such as `int(length)` fixes a size without a question.
    path.conditions += [
        Condition(sympy.Eq(size, substituted(size, tried)), line)
        for place, size in varying.items()
        if place not in probe.still_varying
    ]
    path.conditions += _conditions_for_own_slices(example, path, traced)
    return path


def _conditions_for_own_slices(example: Example, path: CodePath, traced: CodePath) -> list[Condition]:
    """Where only one of the paths slices an axis, a trial covers just one side of the bound."""
    here, in_trace = (
        {(line, sympy.expand(substituted(excess, path.small))) for line, excess in each.slices}
        for each in (path, traced)
    )
    return [
        Condition(excess >= 0 if substituted(excess, example.sizes_at(path.small)) > 0 else excess <= 0, line)
        for line, excess in sorted(here ^ in_trace, key=str)
        if _is_about(excess, example.usual)
    ]


class _PathEndedError(Exception):
    """Spares PyTorch the making of a program."""


class _Probe:
    """Traces a module, and notes what became of its inputs' sizes."""

    def __init__(self, module: Any, example: Example) -> None:
        self.symbols: dict[Place, Any] = {}  # Which PyTorch gave to the inputs.
        self.still_varying: set[Place] = set()
        self.has_returned = False
        self._module, self._example = module, example

    def follow(self, inputs: list[Any], varying: Iterable[Place]) -> Record:
        holder = torch.nn.ModuleList([self._module])
        holder.forward = self._forward
        hints = [_hints(x, position, varying) for position, x in enumerate(inputs)]
        failures = logging.getLogger("torch._subclasses.fake_tensor")
        with (
            undisturbing(gpus_of(holder, inputs)),
            mock.patch.object(failures, "disabled", True),
            recording() as record,
            suppress(Exception),
        ):
            trace(holder, (inputs,), {}, (hints,))
        return record

    def _forward(self, inputs: list[Any]) -> NoReturn:
        args, kwargs = self._example.as_arguments(inputs)
        # The model may reshape its inputs in place.
        stand_ins = [x.new_empty(x.shape) if isinstance(x, torch.Tensor) else x for x in inputs]
        self.symbols = dict(sizes_in(stand_ins))
        self._module(*args, **kwargs)
        self.has_returned = True
        self.still_varying = {place for place, _ in sizes_in(stand_ins)}
        raise _PathEndedError


def _hints(x: Any, position: int, varying: Iterable[Place]) -> Any:
    hints = {place.axis: torch.export.Dim.AUTO for place in varying if place.input == position}
    return hints if isinstance(x, torch.Tensor) else hints.get(None)

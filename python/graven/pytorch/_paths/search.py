"""From the traced path to those at sizes of 0 and 1, and what a run must then satisfy."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import sympy
from torch.utils._sympy.printers import PythonPrinter

from .example import Example, Sizes, substituted
from .path import Condition, conditions_of, path_at
from .questions import Question
from .trial import Trial, as_imported

# These bound the time of an import. A run on a path that was not tried is refused.
_MOST_TRIALS, _MOST_SIZES_FOR_A_CONDITION = 40, 1000


class Requirement(NamedTuple):
    code: str  # As in a guard.
    message: str


class _Path(NamedTuple):
    small: Sizes  # At which it is taken.
    conditions: list[Condition]
    only_squeezes: bool  # Whether nothing else sets it apart from the traced one.


def requirements_of(
    module: Any, program: Any, example: Example, questions: Sequence[Question]
) -> list[Requirement]:
    search = _Search(module, program, example)
    search.pending.append(_Path({}, conditions_of(questions, example.of_symbols, list(example.usual)), True))
    requirements = []
    while search.pending:
        path = search.pending.popleft()
        for condition in path.conditions:
            turns = [turn for turn in _sizes_that_break(condition, example) if search.tries(path, turn)]
            requirements.append(_requirement(example, path.small, condition, turns))
    return search.refusals + requirements


class _Search:
    """Most other paths are only short cuts, so the example is cut down to see whether the results differ."""

    def __init__(self, module: Any, program: Any, example: Example) -> None:
        self.pending: deque[_Path] = deque()
        self.refusals: list[Requirement] = []
        self._module, self._example = module, example
        self._imported = cache(partial(as_imported, program))
        self._tried: list[Sizes] = []

    def tries(self, path: _Path, turn: Sizes) -> bool:
        """Whether the path that leaves this one at these sizes has its own conditions, or is refused."""
        small = {**path.small, **turn}
        if small not in self._tried and len(self._tried) < _MOST_TRIALS:
            self._tried.append(small)
            self._try(path, small)
        return small in self._tried

    def _try(self, origin: _Path, small: Sizes) -> None:
        example = self._example
        broken = [each for each in origin.conditions if _is_broken(each, example, small)]
        line = ", ".join(dict.fromkeys(each.line for each in broken))
        only_squeezes = origin.only_squeezes and all(each.squeezes for each in broken)
        trial = Trial(self._module, self._imported(), 0 in small.values(), only_squeezes)
        differs = trial.disagrees(example.as_arguments(example.cut_to(small)))
        if differs or (conditions := path_at(self._module, example, small, line)) is None:
            self.refusals.append(_requirement(example, small, Condition(sympy.false, line), []))
        else:
            self.pending.append(_Path(small, conditions, only_squeezes))


def _sizes_that_break(condition: Condition, example: Example) -> Iterator[Sizes]:
    """Small ones, for as few of its variables as it takes."""
    variables = [variable for variable in example.usual if variable in condition.holds.free_symbols]
    candidates = (
        dict(zip(chosen, sizes, strict=True))
        for count in range(1, len(variables) + 1)
        for chosen in itertools.combinations(variables, count)
        for sizes in itertools.product(*map(example.small.__getitem__, chosen))
    )
    found: list[Sizes] = []
    for small in itertools.islice(candidates, _MOST_SIZES_FOR_A_CONDITION):
        if not any(fewer.items() <= small.items() for fewer in found) and _is_broken(
            condition, example, small
        ):
            found.append(small)
            yield small


def _is_broken(condition: Condition, example: Example, small: Sizes) -> bool:
    try:
        return substituted(condition.holds, {**example.usual, **small}) is sympy.false
    except ZeroDivisionError:
        return False


def _requirement(example: Example, small: Sizes, condition: Condition, turns: Sequence[Sizes]) -> Requirement:
    """A run at these sizes meets the condition, or takes one of the turns."""

    def code_for(sizes: Sizes) -> str:
        return " and ".join(f"{variable} == {size}" for variable, size in sizes.items())

    printed = PythonPrinter().doprint
    ways = [printed(condition.holds), *map(code_for, turns), *([f"not ({code_for(small)})"] if small else [])]
    causes = [f"{example.labels[variable]} is {size}" for variable, size in small.items()]
    if condition.holds is not sympy.false:
        causes.append(printed(sympy.Not(condition.holds).xreplace(example.labels)))
    return Requirement(
        " or ".join(f"({way})" for way in ways),
        f"the model takes another path where {' and '.join(causes)} (see {condition.line}); "
        "compile it for that size alone",
    )

"""From the traced path to those at sizes of 0 and 1, and what a run must then satisfy."""

import itertools
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from unittest import mock

import sympy
from torch._guards import detect_fake_mode
from torch.utils._sympy.printers import PythonPrinter

from .._interpreter import placeholders_of
from .example import Example, Sizes, substituted
from .path import CodePath, Condition, path_at, recorded_path
from .questions import Record
from .trial import Trials, Verdict
from .variants import AS_GIVEN, DISTURBED, LARGER

# These bound the time of an import. A run on a path that was not tried is refused.
_MOST_PATHS, _MOST_SIZES_FOR_A_CONDITION = 40, 1000


class Requirement(NamedTuple):
    code: str  # As in a guard.
    message: str


def requirements_of(module: Any, program: Any, example: Example, record: Record) -> list[Requirement]:
    if not example.usual:
        return []
    traced = recorded_path(example, {}, record, example.of_symbols)
    example.keep_sums(condition.holds for condition in traced.conditions)
    with warnings.catch_warnings(), _guards_frozen(program):
        warnings.simplefilter("ignore")  # They would be about sizes that the caller never gave.
        search = _Search(module, program, example, traced)
        search.follow_conditions()
        search.try_each_variable()
    return search.refusals + search.requirements


def _guards_frozen(program: Any) -> AbstractContextManager[Any]:
    """The module may still hold a tensor of the trace. Questions about it must not bind the program."""
    mode = detect_fake_mode([node.meta.get("val") for node in placeholders_of(program.graph_module)])
    # Its own suppress_guards() would also hold for later traces.
    return mock.patch.object(mode.shape_env, "_suppress_guards_tls", lambda: True)


class _Search:
    """Most other paths are only short cuts, so a trial decides whether a run may take one."""

    def __init__(self, module: Any, program: Any, example: Example, traced: CodePath) -> None:
        self.refusals: list[Requirement] = []  # They come first, since their messages are plainer.
        self.requirements: list[Requirement] = []
        self._module, self._example, self._traced = module, example, traced
        self._trials = Trials(module, program, example)
        self._pending = deque([traced])
        self._tried: list[Sizes] = []

    def follow_conditions(self) -> None:
        while self._pending:
            path = self._pending.popleft()
            for condition in path.conditions:
                branches = [{**path.small, **each} for each in _sizes_that_break(condition, self._example)]
                for small in branches:
                    if small not in self._tried and len(self._tried) < _MOST_PATHS:
                        self._try_branch(path, small)
                tried = [small for small in branches if small in self._tried]
                self.requirements.append(_requirement(self._example, path.small, condition, tried))

    def try_each_variable(self) -> None:
        """Some questions leave no record, such as `int(n > 1)` or one inside `torch.cond`."""
        if self._trials.gpus:  # An index that is out of range there would end all use of the GPU.
            return
        for variable, sizes in self._example.small_sizes.items():
            for small in ({variable: size} for size in sizes):
                if small not in self._tried and self._trials.verdict(small, [DISTURBED]) == Verdict.DIFFERENT:
                    self._refuse(small, line="")

    def _try_branch(self, origin: CodePath, small: Sizes) -> None:
        self._tried.append(small)
        broken = [each for each in origin.conditions if _is_broken(each, self._example, small)]
        line = ", ".join(dict.fromkeys(each.line for each in broken))
        only_squeezes = origin.only_squeezes and all(each.squeezes for each in broken)
        is_same = self._trials.verdict(small, [AS_GIVEN, DISTURBED, LARGER], only_squeezes) == Verdict.SAME
        if is_same and (path := path_at(self._module, self._example, small, self._traced, line)):
            path.only_squeezes = only_squeezes
            self._pending.append(path)
        else:
            self._refuse(small, line)

    def _refuse(self, small: Sizes, line: str) -> None:
        self.refusals.append(_requirement(self._example, small, Condition(sympy.false, line), []))


def _sizes_that_break(condition: Condition, example: Example) -> Iterator[Sizes]:
    """Small sizes for as few of the condition's variables as it takes."""
    variables = [variable for variable in example.usual if variable in condition.holds.free_symbols]
    candidates = (
        dict(zip(chosen, sizes, strict=True))
        for count in range(1, len(variables) + 1)
        for chosen in itertools.combinations(variables, count)
        for sizes in itertools.product(*map(example.small_sizes.__getitem__, chosen))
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
        return substituted(condition.holds, example.sizes_at(small)) is sympy.false
    except ZeroDivisionError:
        return False


def _requirement(
    example: Example, small: Sizes, condition: Condition, branches: Sequence[Sizes]
) -> Requirement:
    """A run at these sizes meets the condition, or takes one of the branches."""

    def code_for(sizes: Sizes) -> str:
        return " and ".join(f"{variable} == {size}" for variable, size in sizes.items())

    printed = PythonPrinter().doprint
    ways = [
        printed(condition.holds),
        *map(code_for, branches),
        *([f"not ({code_for(small)})"] if small else []),
    ]
    causes = [f"{example.labels[variable]} is {size}" for variable, size in small.items()]
    if condition.holds is not sympy.false:
        causes.append(printed(sympy.Not(condition.holds).xreplace(example.labels)))
    source = f" (see {condition.line})" if condition.line else ""
    return Requirement(
        " or ".join(f"({way})" for way in ways),
        f"the model takes another path where {' and '.join(causes)}{source}; compile it for that size alone",
    )

"""PyTorch traces as if no size were 0 or 1, and records no guard for `if batch > 1` or `squeeze()`."""

import faulthandler
import itertools
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch.utils import _pytree as pytree

from ._interpreter import placeholders_of
from ._lowerings.movement import squeezed_axes
from ._node import name_of
from ._symbols import expression_of

_MOST_COMBINATIONS = 40  # Of sizes, for any one number of extents that are small together.
# PyTorch takes `batch * length < 4` for false, so other extents of such a question are tried at these sizes.
_LOW_SIZES, _MOST_LOW_EXTENTS = range(2, 8), 3


class Question(NamedTuple):
    condition: Any  # A torch.SymBool.
    answer: bool
    line: str  # Such as "model.py:12".
    squeezes: bool = False


class Size(NamedTuple):
    input: int  # Its position among the caller's.
    axis: int
    size: int


class Branch(NamedTuple):
    """The model computes something else where the inputs have all of these sizes."""

    sizes: list[Size]
    line: str


def _line_of(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _is_tracing(frame: FrameType) -> bool:
    """Whether it runs anything but the model's own code."""
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "graven")


def _line_in_model() -> str | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is torch.export.export.__code__:
            break
        if not _is_tracing(frame):
            return _line_of(frame)
    return None


class _HiddenQuestions(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """To squeeze is to ask whether an extent is 1, and `max(rows, 1)` asks whether it is 0."""

    def __init__(self, questions: list[Question]) -> None:
        super().__init__()
        self._questions = questions

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_):
            self._record_squeeze(*args, **(kwargs or {}))
        elif function is torch.sym_max:
            self._record_max(*args)
        return function(*args, **(kwargs or {}))

    def _record_max(self, *operands: Any) -> None:
        for size, least in itertools.permutations(operands):
            if isinstance(size, torch.SymInt) and isinstance(least, int) and (line := _line_in_model()):
                self._questions.append(Question(size >= least, True, line))

    def _record_squeeze(self, input: Any, *axes: Any, **named_axes: Any) -> None:
        listed = pytree.tree_leaves((axes, named_axes))
        for axis, size in enumerate(input.shape):
            if isinstance(size, torch.SymInt) and (
                not listed or axis in listed or axis - input.ndim in listed
            ):
                self._questions.append(
                    Question(size == 1, False, _line_in_model() or "squeeze()", squeezes=True)
                )


@contextmanager
def questions_about_sizes() -> Iterator[list[Question]]:
    """Those that the model's own code asks meanwhile."""
    questions: list[Question] = []
    decide = torch.SymBool.__bool__

    def record(value: Any) -> bool:
        condition = value != 0 if isinstance(value, torch.SymInt) else value
        answer, caller = bool(decide(condition)), sys._getframe(1)
        if not _is_tracing(caller):
            questions.append(Question(condition, answer, _line_of(caller)))
        return answer

    with (
        mock.patch.object(torch.SymBool, "__bool__", record),
        mock.patch.object(torch.SymInt, "__bool__", record),
        _HiddenQuestions(questions),
    ):
        yield questions


def branches_of(
    module: Any, program: Any, example: Any, named: list[tuple[Any, int, str]], questions: list[Question]
) -> list[Branch]:
    """Most such code only takes a short cut, so the example is cut down to see whether the results differ.

    `named` has tensors of the example, each with an axis and its name. Extents of one name are cut together.
    """
    leaves, structure = pytree.tree_flatten(example)
    traced = [node.meta.get("val") for node in placeholders_of(program.graph_module)][-len(leaves) :]
    places = _places_of_symbols(traced)
    usual = {
        symbol: max(sympy.solve(extent - leaves[position].shape[axis]))
        for symbol, ((position, axis, extent), *_) in places.items()
    }
    names = {(id(x), axis): name for x, axis, name in named}
    alike: dict[Any, list[Any]] = {}
    for symbol, ((position, axis, _), *_) in places.items():
        alike.setdefault(names.get((id(leaves[position]), axis), symbol), []).append(symbol)

    asked = {(each.condition.node.expr, each.answer, each.squeezes): each for each in questions}.values()
    branches: list[Branch] = []
    imported = cache(partial(_as_imported, program))
    for small in _sizes_to_try(list(alike.values()), list(asked), usual):
        flipped = [question for question in asked if _flips(question, usual | small)]
        sizes = [
            [Size(position, axis, int(extent.subs(small))) for position, axis, extent in places[symbol]]
            for symbol in small
        ]
        telling = [first for first, *_ in sizes]
        if not flipped or any(set(branch.sizes) <= set(telling) for branch in branches):
            continue
        cut = list(leaves)
        for position, axis, size in itertools.chain(*sizes):
            cut[position] = _resized(cut[position], axis, max(size, 0))
        trial = _Trial(module, imported(), 0 in small.values(), all(each.squeezes for each in flipped))
        if trial.disagrees([pytree.tree_unflatten(each, structure) for each in _variants_of(cut)]):
            branches.append(Branch(telling, ", ".join(dict.fromkeys(each.line for each in flipped))))
    return branches


def _places_of_symbols(traced: list[Any]) -> dict[Any, list[tuple[int, int, Any]]]:
    """The input, the axis and its extent, which may be such as 2 * n."""
    places: dict[Any, list[tuple[int, int, Any]]] = {}
    for position, value in enumerate(traced):
        shape = value.shape if isinstance(value, torch.Tensor) else ()
        for axis, extent in enumerate(map(expression_of, shape)):
            if len(extent.free_symbols) == 1 and extent.is_polynomial():
                (symbol,) = extent.free_symbols
                places.setdefault(symbol, []).append((position, axis, extent))
    return places


def _sizes_to_try(
    groups: list[list[Any]], questions: list[Question], usual: dict[Any, int]
) -> Iterator[dict[Any, int]]:
    for small in _small_values(groups):
        yield small
        for question in questions:
            if not _flips(question, usual | small):
                yield from _with_low_sizes(small, groups, question)


def _with_low_sizes(
    small: dict[Any, int], groups: list[list[Any]], question: Question
) -> Iterator[dict[Any, int]]:
    """Those of the question's other extents at which the small sizes change its answer."""
    symbols = question.condition.node.expr.free_symbols
    others = [group for group in groups if not symbols.isdisjoint(group) and group[0] not in small]
    if symbols.isdisjoint(small) or not 0 < len(others) <= _MOST_LOW_EXTENTS:
        return
    for sizes in itertools.product(_LOW_SIZES, repeat=len(others)):
        low = _assigned(others, sizes)
        if _flips(question, small | low) and not _flips(question, dict.fromkeys(small, 2) | low):
            yield small | low


def _assigned(groups: Sequence[list[Any]], sizes: Sequence[int]) -> dict[Any, int]:
    return {symbol: size for group, size in zip(groups, sizes, strict=True) for symbol in group}


def _small_values(groups: list[list[Any]]) -> Iterator[dict[Any, int]]:
    """For each group of symbols alone, and then for more of them together, as far as they are few."""
    for count in range(1, len(groups) + 1):
        if count > 1 and math.comb(len(groups), count) * 2**count > _MOST_COMBINATIONS:
            continue
        for chosen in itertools.combinations(groups, count):
            for sizes in itertools.product((0, 1), repeat=count):
                yield _assigned(chosen, sizes)


def _resized(x: Any, axis: int, size: int) -> Any:
    return x.index_select(axis, torch.arange(size, device=x.device) % x.shape[axis])


def _variants_of(example: list[Any]) -> Iterator[list[Any]]:
    """Itself, and with other values, since zeros would hide most differences."""
    yield example
    disturbed = [_disturbed(x) for x in example]
    if any(new is not old for new, old in zip(disturbed, example, strict=True)):
        yield disturbed


def _disturbed(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    if x.is_floating_point():
        return x + torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x)
    return x if x.any() else torch.ones_like(x)  # Other values might be no valid indices.


def _flips(question: Question, sizes: dict[Any, int]) -> bool:
    condition = question.condition.node.expr
    if not condition.free_symbols:  # SymPy has settled such as `n > 0` at once, and forgotten the size.
        return 0 in sizes.values()
    # All at once: after one of them, SymPy would settle the rest as if they could not be 0.
    try:
        return bool(condition.xreplace(sympy.sympify(sizes)) == (not question.answer))
    except ZeroDivisionError:
        return False


def _as_imported(program: Any) -> Any:
    """As a module that squeezes only the axes which it did in the trace."""
    module = program.module(check_guards=False)
    for node in module.graph.nodes:
        if name_of(node.target).partition(".")[0] in ("squeeze", "squeeze_"):
            x, *dims = node.args
            axes = squeezed_axes(x.meta["val"].shape, *dims)
            node.target, node.args = torch.ops.aten.squeeze.dims, (x, axes)
    module.recompile()
    return module


class _Trial(NamedTuple):
    module: Any
    imported: Any
    is_empty: bool
    only_squeezes: bool

    def disagrees(self, examples: list[Any]) -> bool:
        def test() -> bool:
            return any(map(self._differs, examples))

        # Some of PyTorch's CPU kernels crash on empty tensors. A child process could not use the GPU.
        return _holds_in_child(test) if self.is_empty and not _gpus_of(self.module, examples) else test()

    def _differs(self, example: Any) -> bool:
        try:
            expected = _results(self.module, example)
        except Exception:  # There is no result to be wrong about.
            return False
        try:
            traced = _results(self.imported, example)
        except Exception:  # PyTorch refuses such as the maximum of nothing, to which Graven gives a value.
            return self.is_empty and any(x.numel() > 0 for x in expected)
        if self.only_squeezes:  # The rank of a result is fixed, so it may keep an axis that PyTorch drops.
            expected, traced = ([x.squeeze() for x in results] for results in (expected, traced))
        return len(expected) != len(traced) or not all(map(_is_close, expected, traced))


def _gpus_of(module: Any, example: Any) -> list[Any]:
    values = pytree.tree_leaves((example, [vars(part) for part in module.modules()]))
    return list({x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda})


def _holds_in_child(test: Callable[[], bool]) -> bool:
    """False if it crashes."""
    child = os.fork()
    if child == 0:
        holds = False
        try:
            faulthandler.disable()
            torch.set_num_threads(1)  # The parent's threads are not here.
            holds = test()
        finally:
            os._exit(0 if holds else 1)
    return os.waitpid(child, 0)[1] == 0


def _results(module: Any, example: Any) -> list[Any]:
    """Leaves the module, the example and the random numbers as they were."""
    buffers, (args, kwargs) = pytree.tree_map_only(
        torch.Tensor, torch.clone, (dict(module.named_buffers()), example)
    )
    attributes = [(vars(part), dict(vars(part))) for part in module.modules()]
    try:
        with torch.no_grad(), torch.random.fork_rng(_gpus_of(module, example)):
            results = torch.func.functional_call(module, buffers, args, kwargs)
    finally:
        for current, before in attributes:
            current.clear()
            current.update(before)
    return [
        torch.as_tensor(x) for x in pytree.tree_leaves(results) if isinstance(x, torch.Tensor | int | float)
    ]


def _is_close(expected: Any, traced: Any) -> bool:
    if expected.shape != traced.shape or not (expected.is_floating_point() or expected.is_complex()):
        return bool(torch.equal(expected, traced))
    # Another path may round differently.
    scale = float(expected.abs().nan_to_num(0, 0).max()) if expected.numel() else 0
    tolerance = scale * torch.finfo(expected.dtype).eps ** 0.5
    return bool(torch.allclose(expected, traced.to(expected.dtype), 0, tolerance, equal_nan=True))

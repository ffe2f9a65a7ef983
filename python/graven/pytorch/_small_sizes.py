"""PyTorch traces as if no size were 0 or 1, and records no guard for `if batch > 1` or `squeeze()`."""

import itertools
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from ._interpreter import placeholders_of
from ._lowerings.movement import squeezed_axes
from ._node import name_of
from ._symbols import expression_of


class Question(NamedTuple):
    condition: Any  # A torch.SymBool.
    answer: bool
    line: str  # Such as "model.py:12".
    squeezes: bool = False


class Branch(NamedTuple):
    """The model computes something else where an extent has this size."""

    input: int  # Its position among the caller's.
    axis: int
    size: int
    line: str


def _line_of(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _is_tracing(frame: FrameType) -> bool:
    """Whether it runs anything but the model's own code."""
    return bool(frame.f_globals.get("__name__", "").startswith(("torch.", "graven.")))


class _Squeezes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """To squeeze is to ask whether an extent is 1."""

    def __init__(self, questions: list[Question]) -> None:
        super().__init__()
        self._questions = questions

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_):
            self._record(*args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))

    def _record(self, input: Any, *axes: Any, **named_axes: Any) -> None:
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        line = _line_of(next(frame for frame in callers if not _is_tracing(frame)))
        listed = pytree.tree_leaves((axes, named_axes))
        for axis, size in enumerate(input.shape):
            if isinstance(size, torch.SymInt) and (
                not listed or axis in listed or axis - input.ndim in listed
            ):
                self._questions.append(Question(size == 1, False, line, squeezes=True))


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
        _Squeezes(questions),
    ):
        yield questions


def branches_of(module: Any, program: Any, example: Any, questions: list[Question]) -> list[Branch]:
    """Most such code only takes a short cut, so the example is cut down to see whether the results differ."""
    leaves, structure = pytree.tree_flatten(example)
    traced = [node.meta.get("val") for node in placeholders_of(program.graph_module)][-len(leaves) :]
    places: dict[Any, list[tuple[int, int]]] = {}
    for position, value in enumerate(traced):
        for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            if expression_of(size).is_Symbol:
                places.setdefault(expression_of(size), []).append((position, axis))

    sizes = {symbol: leaves[position].shape[axis] for symbol, ((position, axis), *_) in places.items()}
    asked = {(each.condition.node.expr, each.answer, each.squeezes): each for each in questions}.values()
    branches = []
    for (symbol, axes), size in itertools.product(places.items(), (0, 1)):
        flipped = [question for question in asked if _flips(question, sizes | {symbol: size})]
        if not flipped:
            continue
        cut = list(leaves)
        for position, axis in axes:
            cut[position] = cut[position].narrow(axis, 0, size)
        trial = _Trial(module, program, size, all(question.squeezes for question in flipped))
        # An example of zeros or ones would hide most differences.
        if any(trial.disagrees(pytree.tree_unflatten(each, structure)) for each in (cut, _with_noise(cut))):
            lines = ", ".join(dict.fromkeys(each.line for each in flipped))
            branches.append(Branch(*axes[0], size, lines))
    return branches


def _with_noise(leaves: list[Any]) -> list[Any]:
    generator = torch.Generator().manual_seed(0)
    return [
        x + torch.rand(x.shape, generator=generator).to(x)
        if isinstance(x, torch.Tensor) and x.is_floating_point()
        else x
        for x in leaves
    ]


def _flips(question: Question, sizes: dict[Any, int]) -> bool:
    condition = question.condition.node.expr
    if not condition.free_symbols:  # SymPy has settled such as `n > 0` at once, and forgotten the size.
        return 0 in sizes.values()
    try:
        return bool(condition.subs(sizes) == (not question.answer))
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
    program: Any
    size: int
    only_squeezes: bool

    def disagrees(self, example: Any) -> bool:
        try:
            expected = _results(self.module, example)
        except Exception:  # There is no result to be wrong about.
            return False
        try:
            traced = _results(_as_imported(self.program), example)
        except Exception:  # PyTorch refuses such as the maximum of nothing, to which Graven gives a value.
            return self.size == 0
        if self.only_squeezes:  # The rank of a result is fixed, so it may keep an axis that PyTorch drops.
            expected, traced = ([x.squeeze() for x in results] for results in (expected, traced))
        return len(expected) != len(traced) or not all(map(_is_close, expected, traced))


def _results(module: Any, example: Any) -> list[Any]:
    """Leaves the module, the example and the random numbers as they were."""
    buffers, (args, kwargs) = pytree.tree_map_only(
        torch.Tensor, torch.clone, (dict(module.named_buffers()), example)
    )
    attributes = [(vars(part), dict(vars(part))) for part in module.modules()]
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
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

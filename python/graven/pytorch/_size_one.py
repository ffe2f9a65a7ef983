"""PyTorch traces as if no variable size were 1, and records no guard for code such as `if batch > 1`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from ._interpreter import placeholders_of
from ._symbols import expression_of


class Question(NamedTuple):
    condition: Any  # A torch.SymBool.
    answer: bool
    line: str  # Such as "model.py:12".


class Branch(NamedTuple):
    """The model computes something else where this extent is 1."""

    input: int  # Its position among the caller's.
    axis: int
    line: str


@contextmanager
def questions_about_sizes() -> Iterator[list[Question]]:
    """Those that the model's own code asks meanwhile."""
    questions, decide = [], torch.SymBool.__bool__

    def record(condition: Any) -> bool:
        answer, caller = bool(decide(condition)), sys._getframe(1)
        if not caller.f_globals.get("__name__", "").startswith("torch."):
            line = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
            questions.append(Question(condition, answer, line))
        return answer

    with mock.patch.object(torch.SymBool, "__bool__", record):
        yield questions


def branches_at_one(module: Any, program: Any, example: Any, questions: list[Question]) -> list[Branch]:
    """Most such code only takes a short cut, so the example is cut down to see whether the results differ."""
    leaves, structure = pytree.tree_flatten(example)
    traced = [node.meta.get("val") for node in placeholders_of(program.graph_module)][-len(leaves) :]
    places: dict[Any, list[tuple[int, int]]] = {}
    for position, value in enumerate(traced):
        for axis, size in enumerate(value.shape if isinstance(value, torch.Tensor) else ()):
            if expression_of(size).is_Symbol:
                places.setdefault(expression_of(size), []).append((position, axis))

    sizes = {symbol: leaves[position].shape[axis] for symbol, ((position, axis), *_) in places.items()}
    asked = {(question.condition.node.expr, question.answer): question.line for question in questions}
    branches = []
    for symbol, axes in places.items():
        lines = [line for (term, answer), line in asked.items() if _flips(term, answer, sizes | {symbol: 1})]
        cut = list(leaves)
        for position, axis in axes:
            cut[position] = cut[position].narrow(axis, 0, 1)
        if lines and _disagree(module, program, pytree.tree_unflatten(cut, structure)):
            branches.append(Branch(*axes[0], ", ".join(dict.fromkeys(lines))))
    return branches


def _flips(condition: Any, answer: bool, sizes: dict[Any, int]) -> bool:
    try:
        return bool(condition.subs(sizes) == (not answer))
    except ZeroDivisionError:
        return False


def _disagree(module: Any, program: Any, example: Any) -> bool:
    try:
        expected, traced = (_results(each, example) for each in (module, program.module(check_guards=False)))
    except Exception:  # A size that one of them refuses gives no result to be wrong about.
        return False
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

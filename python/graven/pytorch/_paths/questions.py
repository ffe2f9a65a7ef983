"""What the model's own code asks about sizes while it is traced."""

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

from .._symbols import expression_of


class Question(NamedTuple):
    condition: Any  # A torch.SymBool.
    answer: bool
    line: str  # Such as "model.py:12".
    squeezes: bool = False


class Slice(NamedTuple):
    """A slice such as `[-16:]` takes all of a short axis, and only a part of a long one."""

    extent: Any  # A torch.SymInt.
    bound: int
    line: str


class Record(NamedTuple):
    questions: list[Question]
    slices: list[Slice]


def _line_of(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _is_tracing(frame: FrameType) -> bool:
    """Whether the frame runs anything but the model's own code."""
    if "__name__" not in frame.f_globals and frame.f_code.co_name == "guard":  # Dynamo's, as in torch.cond.
        return True
    return frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "graven")


def _line_in_model() -> str | None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code is torch.export.export.__code__:
            break
        if not _is_tracing(frame):
            return _line_of(frame)
    return None


def _sliced_extents(x: Any, index: Any) -> Iterator[tuple[Any, slice]]:
    def axes_taken_by(item: Any) -> int:
        if isinstance(item, torch.Tensor) and item.dtype == torch.bool:
            return int(item.ndim)
        return 0 if item is None or item is ... or isinstance(item, bool) else 1

    items, axis = index if isinstance(index, tuple) else (index,), 0
    for item in items:
        if isinstance(item, slice):
            yield x.shape[axis], item
        axis += x.ndim - sum(map(axes_taken_by, items)) if item is ... else axes_taken_by(item)


class _HiddenQuestions(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """To squeeze is to ask whether an extent is 1, and `max(rows, 1)` asks whether it is 0."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._questions, self._slices = record

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_):
            self._record_squeeze(*args, **(kwargs or {}))
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.__getitem__:
            for extent, part in _sliced_extents(*args):
                self._record_slice(extent, part.start, part.stop)
        elif function in (torch.ops.aten.slice, torch.ops.aten.slice.Tensor) and len(args) > 2:
            self._record_slice(args[0].shape[args[1]], *args[2:4])
        elif function in (torch.sym_max, torch.sym_min):
            self._record_choice(result, args, is_max=function is torch.sym_max)
        return result

    def _record_slice(self, extent: Any, *bounds: Any) -> None:
        if isinstance(extent, torch.SymInt) and (line := _line_in_model()):
            self._slices += [
                Slice(extent, abs(each), line) for each in bounds if isinstance(each, int) and each
            ]

    def _record_choice(self, result: Any, operands: Any, is_max: bool) -> None:
        """Where the result is one of the operands, PyTorch has decided between them."""
        if not all(isinstance(each, int | torch.SymInt) for each in operands):
            return
        for chosen, other in (operands, operands[::-1]):
            if expression_of(chosen) == expression_of(result) and (line := _line_in_model()):
                condition = chosen >= other if is_max else chosen <= other
                if isinstance(condition, torch.SymBool):
                    self._questions.append(Question(condition, True, line))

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
def recording() -> Iterator[Record]:
    record, decide = Record([], []), torch.SymBool.__bool__

    def decide_and_record(value: Any) -> bool:
        condition = value != 0 if isinstance(value, torch.SymInt) else value
        answer, caller = bool(decide(condition)), sys._getframe(1)
        if not _is_tracing(caller):
            record.questions.append(Question(condition, answer, _line_of(caller)))
        return answer

    with (
        mock.patch.object(torch.SymBool, "__bool__", decide_and_record),
        mock.patch.object(torch.SymInt, "__bool__", decide_and_record),
        _HiddenQuestions(record),
    ):
        yield record

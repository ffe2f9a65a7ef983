"""From what the caller has to an ExportedProgram."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from .._core import Error
from .._values import encode_path
from ._files import load_program
from ._names import dotted, input_paths
from ._paths.example import Example
from ._paths.questions import recording
from ._paths.search import Requirement, requirements_of
from ._tracing import flags_changed_by, trace


class Exported(NamedTuple):
    program: Any
    extent_names: dict[str, str]  # Such as {"x[0]": "batch"}.
    files: list[bytes]  # That it was read from.
    requirements: Sequence[Requirement] = ()
    changed_flags: Sequence[str] = ()  # Attributes that the traced call changed.
    least_sums: Mapping[Any, int] = {}  # By symbol.


def exported(model: Any, example_inputs: Any, dynamic_shapes: Any, training: bool | None) -> Exported:
    if isinstance(model, torch.nn.Module):
        if example_inputs is None:
            raise Error("a PyTorch module needs example_inputs to be traced with")
        with _mode(model, training):
            return _export(model, example_inputs, dynamic_shapes)
    if training:
        raise Error("an exported program keeps its mode; export the module in training mode")
    if isinstance(model, torch.export.ExportedProgram):
        return Exported(model, {}, [])
    return Exported(load_program(model), {}, [os.path.realpath(encode_path(model))])


@contextmanager
def _mode(module: Any, training: bool | None) -> Iterator[None]:
    before = {part: part.training for part in module.modules()}
    try:
        if training is not None:
            module.train(training)
        yield
    finally:
        for part, was_training in before.items():
            part.training = was_training


def _export(module: Any, example_inputs: Any, dynamic_shapes: Any) -> Exported:
    if isinstance(example_inputs, Mapping):
        given: tuple[Any, Any] = (), dict(example_inputs)
    else:
        given = tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,), {}
    # Export would take one tensor that is given twice for one input.
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda x: x.detach().clone(), given)
    arguments = inspect.signature(module.forward).bind(*args, **kwargs).arguments
    by_position = isinstance(dynamic_shapes, list | tuple)
    named = list(_named_axes(list(arguments.values()) if by_position else arguments, dynamic_shapes))
    for x, axis, _ in named:
        # It would also take an extent of 1 for fixed.
        if x.shape[axis] == 1:
            x.data = x.repeat_interleave(2, axis)
    hints = pytree.tree_map_only(str, lambda _: torch.export.Dim.DYNAMIC, dynamic_shapes)
    with recording() as record, flags_changed_by(module) as flags:
        program = trace(module, args, kwargs, hints)
    # The program has forgotten the names of its extents.
    inputs = zip(input_paths(program), pytree.tree_leaves((args, kwargs)), strict=True)
    places = {id(value): dotted(path) for path, value in inputs}
    names = {f"{places[id(x)]}[{axis}]": name for x, axis, name in named}
    example = Example(program, (args, kwargs), named)
    requirements = requirements_of(module, program, example, record)
    return Exported(program, names, [], requirements, flags, example.least_sums())


def _named_axes(value: Any, shapes: Any) -> Iterator[tuple[Any, int, str]]:
    """The tensor, the axis and its name."""
    for key, shape in _items(shapes).items():
        if not isinstance(value, torch.Tensor):
            yield from _named_axes(_items(value).get(key), shape)
        elif isinstance(shape, str) or hasattr(shape, "__name__"):
            yield value, key, getattr(shape, "__name__", shape)


def _items(container: Any) -> Mapping[Any, Any]:
    if isinstance(container, list | tuple):
        return dict(enumerate(container))
    return container if isinstance(container, Mapping) else {}

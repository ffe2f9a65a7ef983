"""torch.export, with all that lets more sizes vary."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ._decompositions import recurrent_layers_of_any_length
from ._variable_sizes import VariableSizes, results_of_any_size

_CONTAINERS = dict, OrderedDict, defaultdict, list, deque, set


def trace(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    with (
        attributes_restored(module),
        recurrent_layers_of_any_length(),
        torch.enable_grad(),
        results_of_any_size(),
        VariableSizes(),
    ):
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)


@contextmanager
def attributes_restored(module: Any) -> Iterator[None]:
    """Undoes changes to the module's attributes, also inside containers such as a dict of cached tensors."""
    before: dict[int, tuple[Any, Any]] = {}
    pending: list[Any] = [vars(part) for part in module.modules()]
    while pending:
        container = pending.pop()
        if isinstance(container, tuple):
            pending += container
        elif type(container) in _CONTAINERS and id(container) not in before:
            before[id(container)] = container, container.copy()
            pending += container.values() if isinstance(container, dict) else container
    try:
        yield
    finally:
        for container, contents in before.values():
            container.clear()
            (container.extend if isinstance(container, list | deque) else container.update)(contents)

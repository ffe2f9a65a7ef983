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
def flags_changed_by(module: Any) -> Iterator[list[str]]:
    """The names of the boolean attributes that a call of the module changes meanwhile."""

    def flags() -> dict[str, bool]:
        return {
            f"{path}.{name}".lstrip("."): value
            for path, part in module.named_modules()
            for name, value in vars(part).items()
            if isinstance(value, bool)
        }

    before = flags()
    changed: list[str] = []

    def compare(*_: Any) -> None:
        changed.extend(name for name, value in flags().items() if before.get(name, value) != value)

    with module.register_forward_hook(compare):
        yield changed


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
            if _identities_in(container) != _identities_in(contents):
                container.clear()
                (container.extend if isinstance(container, list | deque) else container.update)(contents)


def _identities_in(container: Any) -> list[int]:
    return list(map(id, [*container, *container.values()] if isinstance(container, dict) else container))

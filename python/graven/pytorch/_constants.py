"""What follows from fixed weights alone needs no lowering, since PyTorch can compute it now."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx.node import map_arg

from .._core import Error
from ._node import name_of


class Constants:
    def __init__(self, module: Any, weights: Mapping[Any, Any]) -> None:
        """The weights are tensors, by their placeholders."""
        self._nodes, self._values = list(module.graph.nodes), dict(weights)
        self._constant = set(weights)
        for node in self._nodes:
            if _is_pure(node) and self._constant.issuperset(node.all_input_nodes):
                self._constant.add(node)

    def __contains__(self, node: Any) -> bool:
        return node in self._constant

    def value(self, wanted: Any) -> Any:
        missing = {wanted}
        for node in reversed(self._nodes):
            if node in missing and node not in self._values:
                missing.update(node.all_input_nodes)
        for node in self._nodes:
            if node in missing and node not in self._values:
                args, kwargs = map_arg((node.args, node.kwargs), self._values.get)
                try:
                    with torch.no_grad():
                        self._values[node] = node.target(*args, **kwargs)
                except RuntimeError as error:
                    raise Error(f"PyTorch cannot compute it from the weights: {error}") from error
        return self._values[wanted]


def _is_pure(node: Any) -> bool:
    """A custom operator may read anything, such as a clock."""
    if isinstance(node.target, torch._ops.OpOverload):
        return node.target.namespace == "aten" and torch.Tag.nondeterministic_seeded not in node.target.tags
    return node.op == "call_function" and name_of(node.target).startswith("python.")

"""Results that share memory with an argument or with each other. PyTorch takes those views itself."""

from collections import Counter
from typing import Any

import torch
from torch.fx.node import map_arg

from ._interpreter import placeholders_of, results_of
from ._node import name_of


def _storage(node: Any) -> int | None:
    example = node.meta.get("val")
    return example.untyped_storage()._cdata if isinstance(example, torch.Tensor) else None


def _costs_nothing(node: Any) -> bool:
    """Whether it is a view, or arithmetic on sizes."""
    name = name_of(node.target)
    if name == "python.getitem":
        return _costs_nothing(node.args[0])
    if name.startswith("sym_"):
        return bool(node.args[0].op == "placeholder")
    return node.op == "call_function" and (
        name.startswith("python.") or getattr(node.target, "is_view", False)
    )


class Views:
    """`computed` are the nodes that are left to Graven: the other results, and the bases of the views."""

    def __init__(self, module: Any) -> None:
        self._placeholders, self._results = placeholders_of(module), results_of(module)
        results = [each for each in self._results if isinstance(each, torch.fx.Node)]
        sharers = Counter(map(_storage, {*self._placeholders, *results}))
        pending = [node for node in results if _storage(node) is None or sharers[_storage(node)] > 1]
        taken, needed = set(), set(results)
        while pending:
            node = pending.pop()
            if node not in taken and _costs_nothing(node):
                taken.add(node)
                needed.update(node.all_input_nodes)
                pending += node.all_input_nodes
        needed -= taken
        self._steps = [node for node in module.graph.nodes if node in taken]
        self.computed = [node for node in module.graph.nodes if node in needed and node.op != "placeholder"]

    def results(self, arguments: list[Any], computed: list[Any]) -> list[Any]:
        values = dict(zip([*self._placeholders, *self.computed], [*arguments, *computed], strict=True))
        for node in self._steps:
            values[node] = node.target(*map_arg(node.args, values.get), **map_arg(node.kwargs, values.get))
        return list(map_arg(self._results, values.get))

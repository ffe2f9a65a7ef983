"""A program's parameters, buffers and constant tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import OutputKind

from .. import _core
from .._core import Error
from .._graph import Graph, Var
from ._interpreter import Interpreter
from ._node import Complex
from ._tensors import to_numpy


class Weights:
    """Those that are trained or changed become states. One that modules share goes by its first name."""

    def __init__(
        self, graph: Graph, interpreter: Interpreter, program: Any, trainable: Sequence[str]
    ) -> None:
        self._graph, self._interpreter = graph, interpreter
        self._values = {**program.constants, **program.state_dict}
        signature = program.graph_signature
        self._first_names: dict[Any, str] = {}
        for name in (*signature.parameters, *signature.buffers):
            self._first_names.setdefault(_identity(self._values[name]), name)
        floats = [name for name in signature.parameters if self._values[name].is_floating_point()]
        self._trained = set(map(self._name_of, _core.matching(floats, list(trainable), "parameter")))
        changes = [spec for spec in signature.output_specs if spec.kind != OutputKind.USER_INPUT_MUTATION]
        self.mutated = {spec.target for spec in changes} & self._values.keys()
        self._stateful = self._trained | set(map(self._name_of, self.mutated))
        self._states: dict[str, Var] = {}

    def _name_of(self, target: str) -> str:
        return self._first_names.get(_identity(self._values[target]), target)

    def add(self, target: str) -> Var | Complex:
        value = self._values.get(target)
        if not isinstance(value, torch.Tensor):
            raise Error("only tensors are supported")
        name = self._name_of(target)
        return self.state(target) if name in self._stateful else self._interpreter.weight(name, value)

    def fixed(self, target: str | None) -> Any:
        """The tensor, or None if it is no weight or may change."""
        value = self._values.get(target)
        is_weight = target is not None and isinstance(value, torch.Tensor)
        return value if is_weight and self._name_of(str(target)) not in self._stateful else None

    def state(self, target: str) -> Var:
        name, value = self._name_of(target), self._values[target]
        if value.is_complex():
            raise Error("a complex tensor cannot be a state")
        if name not in self._states:
            make = self._graph.parameter if name in self._trained else self._graph.state
            self._states[name] = make(name, to_numpy(value))
        return self._states[name]


def _identity(value: Any) -> Any:
    if value.layout != torch.strided or value.numel() == 0:
        return id(value)
    return value.untyped_storage()._cdata, value.storage_offset(), value.shape, value.stride(), value.dtype

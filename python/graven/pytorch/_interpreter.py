"""Walks a functional ATen graph, and lowers it node by node."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _core
from .._core import Error
from .._graph import Graph, Var
from .._values import dense_array
from ._constants import Constants
from ._lowerings.scalars import EFFECTS
from ._names import node_name
from ._node import COMPLEX_LOWERINGS, LOWERINGS, Complex, Node, name_of
from ._steps import cast
from ._symbols import Symbols
from ._tensors import dtype_of, to_numpy

_STORAGE_ARGUMENTS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


class _BehindGapError(Exception):
    """A value depends on something that is reported already."""


class Interpreter:
    """A node that cannot be lowered becomes a gap, and the walk goes on without what depends on it."""

    def __init__(self, graph: Graph, symbols: Symbols, needs_gradients: bool = False) -> None:
        self._graph = graph
        self._symbols = symbols
        self._needs_gradients = needs_gradients
        self._gaps: dict[str, dict[str, None]] = {}  # The places of each cause.
        self._computed: dict[Any, Any] = {}  # By PyTorch, for the constant nodes that have no lowering.

    @contextmanager
    def attempt(self, place: str, subject: str = "") -> Iterator[None]:
        try:
            yield
        except Error as error:
            self._gaps.setdefault(f"{subject}{error}", {})[place] = None
        except _BehindGapError:
            pass

    def weight(self, name: str, value: Any) -> Var | Complex:
        """A constant that shares the tensor's memory."""
        if value.is_complex():
            value = value.resolve_conj()
            parts = self.weight(f"{name}.real", value.real), self.weight(f"{name}.imag", value.imag)
            return Complex(*parts)  # type: ignore[arg-type]
        array = dense_array(to_numpy(value), f"'{name}'")
        with self._graph.scope(name):
            return Var(self._graph, _core.shared_constant(self._graph._here, array))

    def run(
        self, module: Any, values: dict[Any, Any], wanted: list[Any], fixed: Mapping[Any, Any]
    ) -> list[Any]:
        """The values of the wanted nodes of the module, or one report of all gaps.

        `values` holds those of the placeholders that have not failed, and gains those of the other nodes.
        `fixed` holds PyTorch's tensors for the placeholders that never change.
        """
        self._find_unknown_operators(module, wanted, fixed)
        results: list[Any] = []
        with self.attempt("an output"):
            results = self._walk(module, values, wanted)
        if self._gaps:
            lines = (f"  {cause} ({_summary(list(places))})" for cause, places in self._gaps.items())
            raise Error("\n".join(["cannot import the PyTorch program:", *lines]))
        return results

    def _find_unknown_operators(self, module: Any, wanted: list[Any], fixed: Mapping[Any, Any]) -> None:
        constants = Constants(module, fixed)
        for node in _needed_nodes(module, wanted):
            if node.op == "call_function" and _lowering_of(node) is None:
                with self.attempt(f"node '{node_name(node)}'", f"{_spelling(node)}: "):
                    if node not in constants:
                        on_what = " on complex numbers" if name_of(node.target) in LOWERINGS else ""
                        raise Error(f"the operator is not supported{on_what}")
                    self._computed[node] = constants.value(node)
            elif node.op == "get_attr" and isinstance(body := _attribute(module, node), torch.fx.GraphModule):
                self._find_unknown_operators(body, results_of(body), {})

    def _walk(self, module: Any, values: dict[Any, Any], wanted: list[Any]) -> list[Any]:
        def value_of(node: Any) -> Any:
            if node not in values:
                raise _BehindGapError
            return values[node]

        bound: dict[Any, Any] = {}
        for node in _needed_nodes(module, wanted):
            name = node_name(node)
            with self.attempt(f"node '{name}'", f"{_spelling(node)}: "):
                if node.op == "get_attr":
                    values[node] = self._body_or_weight(_attribute(module, node), name)
                elif node in self._computed:
                    values[node] = tree_map_only(
                        torch.Tensor, partial(self.weight, name), self._computed[node]
                    )
                elif node.op == "call_function":
                    with self._graph.scope(name):
                        context = Node(self._graph, node, self._needs_gradients, bound)
                        values[node] = self._lower(context, map_arg(_arguments(node), value_of))
        return list(map_arg(wanted, value_of))

    def _body_or_weight(self, attribute: Any, name: str) -> Any:
        is_body = isinstance(attribute, torch.fx.GraphModule)
        return partial(self._call, attribute) if is_body else self.weight(name, attribute)

    def _call(self, body: Any, *arguments: Any) -> list[Any]:
        return self._walk(body, dict(zip(placeholders_of(body), arguments, strict=True)), results_of(body))

    def _lower(self, node: Node, arguments: Sequence[Any]) -> Any:
        lowering = _lowering_of(node.source)
        if lowering is None:
            raise _BehindGapError
        return self._as_traced(lowering(node, *arguments), node.source.meta.get("val"))

    def _as_traced(self, value: Any, example: Any) -> Any:
        """With the dtype that PyTorch found, and with its extents where those are plainer than ours."""
        if isinstance(value, Complex):
            return Complex(*(self._as_traced(part, example) for part in value))
        if isinstance(value, list | tuple) and isinstance(example, list | tuple):
            return [self._as_traced(*pair) for pair in zip(value, example, strict=False)]
        if not isinstance(value, Var) or not isinstance(example, torch.Tensor):
            return value
        if example.ndim not in (0, value.ndim):
            raise Error(f"its result is {value}, but PyTorch's has rank {example.ndim}")
        shape = map(self._symbols.plainer, value.shape, example.shape)
        return cast(value, dtype_of(example)).reshape(*shape)


def placeholders_of(module: Any) -> list[Any]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def results_of(module: Any) -> list[Any]:
    """Nodes, or Python's own values."""
    results = module.graph.output_node().args[0]
    return list(results) if isinstance(results, list | tuple) else [results]


def _attribute(module: Any, node: Any) -> Any:
    return operator.attrgetter(node.target)(module)


def _needed_nodes(module: Any, wanted: list[Any]) -> list[Any]:
    """Those that a wanted one or an effect depends on."""
    needed = {each for each in wanted if isinstance(each, torch.fx.Node)}
    for node in reversed(module.graph.nodes):
        if name_of(node.target) in EFFECTS or not needed.isdisjoint(node.users):
            needed.add(node)
    return [node for node in module.graph.nodes if node in needed]


def _lowering_of(node: Any) -> Callable[..., Any] | None:
    name = name_of(node.target)
    examples = tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    is_complex = any(isinstance(example, torch.Tensor) and example.is_complex() for example in examples)
    return (COMPLEX_LOWERINGS if is_complex else LOWERINGS).get(name)


def _arguments(node: Any) -> list[Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    return [
        node.args[position] if position < len(node.args) else node.kwargs.get(each.name, each.default_value)
        for position, each in enumerate(node.target._schema.arguments)
        if each.name not in _STORAGE_ARGUMENTS
    ]


def _spelling(node: Any) -> str:
    return str(node.target) if isinstance(node.target, torch._ops.OpOverload | str) else name_of(node.target)


def _summary(places: list[str]) -> str:
    return f"at {places[0]}" if len(places) == 1 else f"{len(places)} times, first at {places[0]}"

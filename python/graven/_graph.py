from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._core import Dim, Error
from ._values import dense_array, numpy_dtype, snake_case

Extent = int | str | Dim
Tensors: TypeAlias = "str | Iterable[str] | Mapping[str, str | Var]"


UNLIMITED = 2**64 - 1


class Graph:
    """A graph that nodes can be added to. Each is checked as it is added, and none ever changes."""

    def __init__(self) -> None:
        self.tensors: dict[str, Var] = {}  # By the names that its source gave them. More may be added.
        self.metadata: dict[str, str] = {}  # It is compiled with the graph.
        self._graph = _core.Graph()
        self._bodies: list[_core.Body] = []  # Those that are being built, from the outermost on.
        self._files_read: list[bytes] = []
        self._parameters: set[str] = set()  # The states that become constants unless they are updated.
        self._prefix = ""
        self._unique_names: tuple[int, list[str]] = (0, [])  # At this size of the graph.

    def _derived(self, graph: _core.Graph, tensors: Mapping[str, _core.Var] | None = None) -> Graph:
        """One that was made from this graph."""
        derived = Graph()
        derived._graph = graph
        derived.tensors = derived._named(tensors or {})
        derived.metadata = dict(self.metadata)
        derived._files_read = list(self._files_read)
        derived._parameters = self._parameters & _core.states_of(graph).keys()
        return derived

    def _named(self, variables: Mapping[str, _core.Var]) -> dict[str, Var]:
        return {name: Var(self, var, bodies=()) for name, var in variables.items()}

    def _own_tensors(self) -> dict[str, _core.Var]:
        return {name: var._own for name, var in self.tensors.items()}

    def _to_compile(self, trained_elsewhere: Iterable[str] = ()) -> _core.Graph:
        candidates = list(self._parameters.difference(trained_elsewhere))
        return _core.freeze_untrained(self._graph, candidates) if candidates else self._graph

    @property
    def _here(self) -> _core.Graph:
        """Where nodes are added now."""
        return self._bodies[-1].graph() if self._bodies else self._graph

    @property
    def _outermost(self) -> _core.Graph:
        if self._bodies:
            raise Error("inputs, outputs and states are made outside of branches and loops")
        return self._graph

    @contextmanager
    def _inside(self, body: _core.Body) -> Iterator[None]:
        self._bodies.append(body)
        try:
            yield
        finally:
            self._bodies.pop()

    def input(self, name: str, shape: Iterable[Extent], dtype: DTypeLike = "float32") -> Var:
        """A string in `shape` names an extent that each run decides."""
        return Var(self, self._outermost.input(name, numpy_dtype(dtype).name, shape))

    def constant(self, value: object, dtype: DTypeLike = "float32") -> Var:
        """A copy of `value`. An array keeps its type; Python's own numbers and lists take `dtype`."""
        return Var(self, self._here.constant(dense_array(value, "a constant", dtype)))

    def state(self, name: str, value: object, dtype: DTypeLike = "float32") -> Var:
        """A tensor that starts as `value` and lasts from run to run. `ops.update(new, state)` changes it."""
        return Var(self, self._outermost.state(name, dense_array(value, f"state '{name}'", dtype)))

    def parameter(self, name: str, value: object, dtype: DTypeLike = "float32") -> Var:
        """A weight. It is a state if an optimizer updates it, and otherwise compiles as a constant."""
        if name in _core.states_of(self._graph):
            raise Error(f"there is a state named '{name}' already")
        var = self.state(name, value, dtype)
        self._parameters.add(name)
        return var

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Nodes added in this block get this name, and those of a called graph get it in front of theirs."""
        outer = self._prefix
        with closing(self._here.scope(outer + name)):
            self._prefix = f"{outer}{name}."
            try:
                yield
            finally:
                self._prefix = outer

    @contextmanager
    def policy(self, *strategy: str, workspace_limit: int | None = None) -> Iterator[None]:
        """Nodes added in this block, and later their gradients, choose algorithms by these flags.

        They are "heuristic" (implied unless "profile" is given), "profile", "reproducible" and "optimized".
        """
        limit = UNLIMITED if workspace_limit is None else workspace_limit
        if not 0 <= limit <= UNLIMITED:
            raise Error(f"the workspace limit is {limit} bytes")
        with closing(self._here.policy([flag.capitalize() for flag in strategy], limit)):
            yield

    def output(self, name: str, var: Var) -> None:
        self._outermost.add_output(name, var._var)

    def add(
        self, operator: str, /, *operands: object, dims: Iterable[Extent] = (), **param: object
    ) -> list[Var]:
        """Adds any operator, with the fields of its param as keywords, and returns its outputs."""
        # The last variable decides the type of numbers, since the first of a Where is its condition.
        typed = [operand.dtype for operand in operands if isinstance(operand, Var)]
        dtype = typed[-1] if typed and (typed[-1].kind != "b" or len(operands) < 3) else "float32"
        inputs = [each if isinstance(each, Var) else self.constant(each, dtype) for each in operands]
        return [Var(self, var) for var in self._here.add(operator, [x._var for x in inputs], dims, param)]

    @property
    def inputs(self) -> dict[str, Var]:
        return self._named(_core.inputs_of(self._graph))

    @property
    def outputs(self) -> dict[str, Var]:
        return self._named(_core.outputs_of(self._graph))

    @property
    def states(self) -> dict[str, Var]:
        return self._named(_core.states_of(self._graph))

    @property
    def parameters(self) -> dict[str, Var]:
        """The weights that can be trained."""
        return {name: var for name, var in self.states.items() if name in self._parameters}

    @property
    def nodes(self) -> list[Node]:
        """In an order in which they can run. Once the graph has outputs, without those that nothing needs."""
        return [Node(self, node) for node in _core.nodes_of(self._graph)]

    def tensor(self, name: str) -> Var:
        """An output, an input or one of `tensors`; or else the first result of the node of this name."""
        return Var(self, _core.tensor(self._graph, self._own_tensors(), name), bodies=())

    def cut(self, outputs: Tensors, inputs: Tensors = ()) -> Graph:
        """The part that computes `outputs`, from `inputs` and those of the old inputs that it needs.

        Each is the name of a tensor, a list of names, or a dict from new names to names or variables.
        """
        ends, starts = (
            {
                name: (self.tensor(each) if isinstance(each, str) else each)._own
                for name, each in _by_name(given)
            }
            for given in (outputs, inputs)
        )
        return self._derived(*_core.cut(self._graph, self._own_tensors(), ends, starts))

    def __call__(self, /, *variables: object, **named: object) -> dict[str, Var]:
        """Copies this graph into that of the variables, which it reads as its inputs. Gives its outputs.

        Its weights are not copied, and calls in the same scope share its states.
        """
        declared = self.inputs
        given = dict(zip(declared, variables, strict=False))
        if len(variables) > len(declared) or given.keys() & named.keys():
            raise Error(f"the graph takes the inputs {list(declared)}, each once")
        given |= named
        target = next((each.graph for each in given.values() if isinstance(each, Var)), None)
        if target is None:
            raise Error("a graph is called on variables; to run it on arrays, compile and load it")
        dtypes = {name: each.dtype for name, each in declared.items()}
        return self._call_in(
            target,
            {
                name: each if isinstance(each, Var) else target.constant(each, dtypes.get(name, "float32"))
                for name, each in given.items()
            },
        )

    def _call_in(self, target: Graph, inputs: Mapping[str, Var]) -> dict[str, Var]:
        operands = {name: each._var for name, each in inputs.items()}
        results = _core.call(self._graph, self._own_tensors(), target._here, operands)
        target._files_read += self._files_read
        target._parameters |= {target._prefix + name for name in self._parameters}
        if not target._bodies:
            for name, var in results.items():
                target.tensors.setdefault(target._prefix + name, Var(target, var))
        return {name: Var(target, results[name]) for name in self.outputs}

    def __repr__(self) -> str:
        return f"Graph({self.inputs} -> {self.outputs}, {len(self.nodes)} nodes)"


def _by_name(tensors: Tensors) -> list[tuple[str, str | Var]]:
    if isinstance(tensors, Mapping):
        return list(tensors.items())
    names: list[Any] = [tensors] if isinstance(tensors, str | Var) else list(tensors)
    if not all(isinstance(name, str) for name in names):
        raise Error("a variable to cut at needs a name; give a dict, as in {'features': variable}")
    return [(name, name) for name in names]


def _binary(operator: str, reflected: bool = False, **param: str) -> Callable[[Var, object], Var]:
    def method(self: Var, other: object) -> Var:
        return self.graph.add(operator, *((other, self) if reflected else (self, other)), **param)[0]

    return method


def _elemwise(mode: str) -> tuple[Callable[[Var, object], Var], Callable[[Var, object], Var]]:
    return _binary("Elemwise", mode=mode), _binary("Elemwise", reflected=True, mode=mode)


def _unary(mode: str) -> Callable[[Var], Var]:
    return lambda self: self.graph.add("Elemwise", self, mode=mode)[0]


def _reduction(mode: str) -> Callable[..., Var]:
    def method(self: Var, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Var:
        axes = range(self.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        return self.graph.add("Reduce", self, mode=mode, axes=sorted(self._axes(axes)), keep_dims=keepdims)[0]

    return method


class Var:
    """A tensor in a Graph. Arithmetic broadcasts as in NumPy."""

    __array_ufunc__ = None  # So that array + var comes here.

    def __init__(self, graph: Graph, var: _core.Var, bodies: Sequence[_core.Body] | None = None) -> None:
        self.graph = graph
        self._own = var
        self._bodies = list(graph._bodies if bodies is None else bodies)  # Those that it lies in.

    @property
    def _var(self) -> _core.Var:
        """As the body that is being built sees it."""
        depth = len(self._bodies)
        if self.graph._bodies[:depth] != self._bodies:
            raise Error("a variable of a branch or a loop is used outside it; make it one of its results")
        var = self._own
        for body in self.graph._bodies[depth:]:
            var = body.capture(var)
        return var

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._own.dtype())

    @property
    def shape(self) -> tuple[int | Dim, ...]:
        return self._own.shape()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def node(self) -> Node:
        """The one that computes it."""
        return Node(self.graph, _core.Node(self._own), self._bodies)

    def __getitem__(self, key: object) -> Var:
        """NumPy's indexing. Bounds may be Dims, and indices and masks may be variables."""
        from ._indexing import index

        return index(self, key)

    def __iter__(self) -> Iterator[Var]:
        if self.ndim == 0 or not isinstance(self.shape[0], int):
            raise Error(f"{self} has no fixed number of rows")
        return (self[row] for row in range(self.shape[0]))

    def __eq__(self, other: object) -> bool:
        """Whether both are the same tensor of the same graph. `ops.equal` compares elements."""
        return isinstance(other, Var) and (self.graph, self._bodies, self._own.id()) == (
            other.graph,
            other._bodies,
            other._own.id(),
        )

    def __hash__(self) -> int:
        return hash((self.graph, self._own.id()))

    def reshape(self, *shape: Extent) -> Var:
        """One extent may be -1, for the rest."""
        return Var(self.graph, self._var.reshape(shape))

    def transpose(self, *axes: int) -> Var:
        return self.graph.add("Transpose", self, permutation=self._axes(axes or range(self.ndim)[::-1]))[0]

    def astype(self, dtype: DTypeLike) -> Var:
        return self.graph.add("Cast", self, dtype=numpy_dtype(dtype).name)[0]

    def _axes(self, axes: Iterable[int]) -> list[int]:
        return [axis + self.ndim if axis < 0 else axis for axis in axes]

    def __repr__(self) -> str:
        return f"Var({self.dtype}{list(self.shape)})"

    def __bool__(self) -> bool:
        raise Error("a variable has no value while its graph is built; ops.where chooses when it runs")

    __add__, __radd__ = _elemwise("Add")
    __sub__, __rsub__ = _elemwise("Subtract")
    __mul__, __rmul__ = _elemwise("Multiply")
    __truediv__, __rtruediv__ = _elemwise("Divide")
    __mod__, __rmod__ = _elemwise("Modulo")
    __pow__, __rpow__ = _elemwise("Power")
    __and__, __rand__ = _elemwise("And")
    __or__, __ror__ = _elemwise("Or")
    __xor__, __rxor__ = _elemwise("Xor")
    __lt__, __gt__ = _elemwise("Less")
    __le__, __ge__ = _elemwise("LessEqual")
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", reflected=True)
    __neg__, __abs__, __invert__ = _unary("Negate"), _unary("Abs"), _unary("Not")
    sum, mean, prod = _reduction("Sum"), _reduction("Mean"), _reduction("Product")
    max, min = _reduction("Max"), _reduction("Min")


class Policy(NamedTuple):
    """As `Graph.policy` takes it."""

    strategy: tuple[str, ...]
    workspace_limit: int | None


class Node:
    """An operator on its inputs. To change one, `graven.rewrite` its graph."""

    def __init__(self, graph: Graph, node: _core.Node, bodies: Sequence[_core.Body] = ()) -> None:
        self.graph = graph
        self._node = node
        self._bodies = bodies  # Those that it lies in.

    @property
    def name(self) -> str:
        """Unique in its graph. Where several nodes have the same source, all but the last end in #ID."""
        if self._bodies:
            return self._node.unique_names()[self._node.id()]
        if self.graph._unique_names[0] != (size := self.graph._graph.size()):
            self.graph._unique_names = size, self._node.unique_names()
        return self.graph._unique_names[1][self._node.id()]

    @property
    def source_names(self) -> list[str]:
        """Of the nodes of the source that it stands for: one, unless passes have fused several."""
        return self._node.names()

    @property
    def operator(self) -> str:
        """As `Graph.add` takes it, such as "Convolution" or "Elemwise"."""
        return self._node.operator()

    @property
    def kind(self) -> str:
        """The function of `graven.ops` that makes it, such as "convolution" or "relu"."""
        return str(self.param["mode"]) if self.operator == "Elemwise" else snake_case(self.operator)

    @property
    def param(self) -> dict[str, Any]:
        """All fields, as `Graph.add` takes them."""
        return self._node.param()

    @property
    def dims(self) -> tuple[int | Dim, ...]:
        return self._node.dims()

    @property
    def policy(self) -> Policy:
        flags, limit = self._node.policy()
        return Policy(tuple(flag.lower() for flag in flags), None if limit == UNLIMITED else limit)

    @property
    def inputs(self) -> list[Var]:
        return [Var(self.graph, var, self._bodies) for var in self._node.inputs()]

    @property
    def outputs(self) -> list[Var]:
        return [Var(self.graph, var, self._bodies) for var in self._node.outputs()]

    @property
    def value(self) -> NDArray[Any] | None:
        """Of a constant, or what a state starts from. It is read-only."""
        value: NDArray[Any] | None = self._node.value()
        if value is not None:
            value.flags.writeable = False
        return value

    @property
    def bodies(self) -> list[Graph]:
        """The branches of an If, or the body of a While."""
        return [self.graph._derived(body) for body in self._node.bodies()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.outputs[0] == other.outputs[0]

    def __hash__(self) -> int:
        return hash(self.outputs[0])

    def __repr__(self) -> str:
        return f"Node({self.name!r}: {self.kind}{tuple(self.inputs)} -> {self.outputs})"


def variables_in(given: Iterable[Var]) -> list[Var]:
    """One variable stands for itself, not for its rows."""
    return [given] if isinstance(given, Var) else list(given)


def grad(loss: Var, wrt: Iterable[Var]) -> list[Var]:
    """The gradients of a loss of one element, as further variables of its graph."""
    return [Var(loss.graph, var) for var in loss._var.grad([each._var for each in variables_in(wrt)])]

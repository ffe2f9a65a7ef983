from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import _core
from ._core import Dim, Error
from ._values import dense_array, numpy_dtype

Extent = int | str | Dim


class Graph:
    """A graph under construction. Each node is checked as it is added."""

    def __init__(self) -> None:
        self._graph = _core.Graph()
        self._bodies: list[_core.Body] = []  # Those that are being built, from the outermost on.
        self._files_read: list[bytes] = []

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

    @contextmanager
    def policy(self, *strategy: str, workspace_limit: int | None = None) -> Iterator[None]:
        """Nodes added in this block, and later their gradients, choose algorithms by these flags.

        They are "heuristic" (implied unless "profile" is given), "profile", "reproducible" and "optimized".
        """
        limit = 2**64 - 1 if workspace_limit is None else workspace_limit
        if not 0 <= limit < 2**64:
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

    def __init__(self, graph: Graph, var: _core.Var) -> None:
        self.graph = graph
        self._own = var
        self._bodies = list(graph._bodies)  # Those that it lies in.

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


def grad(loss: Var, wrt: Iterable[Var]) -> list[Var]:
    """The gradients of a loss of one element, as further variables of its graph."""
    return [Var(loss.graph, var) for var in loss._var.grad([each._var for each in wrt])]

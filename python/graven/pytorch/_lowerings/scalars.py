"""Python's arithmetic on sizes and on the results of `item()`, and assertions about them."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ... import ops
from ..._core import Dim, Error, greatest, least
from ..._graph import Graph, Var
from .._node import COMPLEX_LOWERINGS, LOWERINGS, Node, lowers
from .._steps import Extent, Scalar, cast, count, is_float, is_real, require, tensor
from .elemwise import COMPARISONS, truncated

ASSERTIONS = "_assert_scalar", "_assert_async", "_assert_async.msg"
EFFECTS = *ASSERTIONS, "higher_order.with_effects"  # They are needed though no result depends on them.

Function = Callable[..., Scalar]  # From the graph and the operands.


def _tensors(graph: Graph, *values: Scalar) -> list[Var]:
    dtype = "float64" if any(map(is_real, values)) else "int64"
    return [tensor(graph, value, dtype) for value in values]


def _arithmetic(on_extents: Callable[..., Extent], on_tensors: Callable[..., Var] | None = None) -> Function:
    def apply(graph: Graph, *values: Scalar) -> Scalar:
        if all(isinstance(value, int | Dim) for value in values):
            return on_extents(*values)
        return (on_tensors or on_extents)(*_tensors(graph, *values))

    return apply


def _repeated(function: Function) -> Function:
    return lambda graph, *values: reduce(partial(function, graph), values)


def _on_tensors(function: Callable[..., Var], dtype: str | None = None) -> Function:
    if dtype is None:
        return lambda graph, *values: function(*_tensors(graph, *values))
    return lambda graph, *values: function(*(tensor(graph, value, dtype) for value in values))


def _to_integer(rounding: Callable[[Var], Var]) -> Function:
    return lambda graph, x: cast(rounding(tensor(graph, x, "float64")), "int64") if is_real(x) else x


def _floor_divide(a: Var, b: Var) -> Var:
    return ops.floor(a / b) if is_float(a.dtype) else (a - a % b) / b


def _power(graph: Graph, base: Scalar, exponent: Scalar) -> Scalar:
    if isinstance(base, int | Dim) and isinstance(exponent, int) and exponent >= 0:
        return count([base] * exponent)
    is_negative = isinstance(exponent, int) and exponent < 0
    return ops.power(*_tensors(graph, base, float(exponent) if is_negative else exponent))  # type: ignore[arg-type]


def _choose(graph: Graph, condition: Scalar, a: Scalar, b: Scalar) -> Scalar:
    return ops.where(tensor(graph, condition, "bool"), *_tensors(graph, a, b))


def _bitwise(function: Callable[[Var, Var], Var]) -> Function:
    def apply(graph: Graph, a: Scalar, b: Scalar) -> Scalar:
        is_logical = all(isinstance(x, bool) or (isinstance(x, Var) and x.dtype == "bool") for x in (a, b))
        return _on_tensors(function, "bool" if is_logical else "int64")(graph, a, b)

    return apply


_ADD = _repeated(_arithmetic(operator.add))

# By the names that Python's operator, math and builtins, and torch give them.
FUNCTIONS: dict[str, Function] = {
    "add": _ADD,
    "sym_sum": lambda graph, *terms: _ADD(
        graph, *(terms[0] if isinstance(terms[0], list | tuple) else terms)
    ),
    "sub": _arithmetic(operator.sub),
    "mul": _arithmetic(operator.mul),
    "floordiv": _arithmetic(operator.floordiv, _floor_divide),
    "mod": _arithmetic(lambda a, b: a - a // b * b, operator.mod),
    "neg": _arithmetic(operator.neg),
    "pos": lambda _, a: a,
    "abs": _arithmetic(lambda a: greatest(a, -a), abs),
    **dict.fromkeys(("max", "sym_max"), _repeated(_arithmetic(greatest, ops.max))),
    **dict.fromkeys(("min", "sym_min"), _repeated(_arithmetic(least, ops.min))),
    "truediv": _on_tensors(operator.truediv, "float64"),
    "pow": _power,
    "lshift": _on_tensors(ops.shift_left),
    "rshift": _on_tensors(ops.shift_right),
    **dict.fromkeys(("float", "sym_float"), _on_tensors(lambda x: x, "float64")),
    **dict.fromkeys(("int", "sym_int", "trunc"), _to_integer(truncated)),
    "floor": _to_integer(ops.floor),
    "ceil": _to_integer(ops.ceil),
    "round": _to_integer(ops.round),
    **{
        spelling: _on_tensors(getattr(ops, name), "float64")
        for name in ("sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")
        for spelling in (name, f"sym_{name}", f"_sym_{name}")
    },
    **{name: _on_tensors(comparison) for name, comparison in COMPARISONS.items()},
    **dict.fromkeys(("not_", "sym_not"), _on_tensors(operator.invert, "bool")),
    "and_": _bitwise(operator.and_),
    "or_": _bitwise(operator.or_),
    "sym_ite": _choose,
}


def _call(function: Function, node: Node, *operands: Any) -> Scalar:
    if function is FUNCTIONS["round"] and len(operands) > 1:
        if operands[1] is not None:
            raise Error("rounding a number to some digits is not supported")
        operands = operands[:1]
    return function(node.graph, *operands)


LOWERINGS.update({f"python.{name}": partial(_call, function) for name, function in FUNCTIONS.items()})


@lowers("python.getitem")
@lowers("python.getitem", table=COMPLEX_LOWERINGS)
def one_of_several(node: Node, results: list[Any], position: int) -> Any:
    if position >= len(results) or results[position] is None:
        raise Error(f"result {position} of {node.source.args[0].target} is not supported")
    return results[position]


@lowers("sym_size.int")
def size(node: Node, x: Var, dim: int) -> Extent:
    return x.shape[dim]


@lowers("sym_numel")
def element_count(node: Node, x: Var) -> Extent:
    return count(x.shape)


@lowers("_local_scalar_dense")
def item(node: Node, x: Var) -> Var:
    return cast(x.reshape(), node.dtype)


@lowers(*ASSERTIONS)
def assertion(node: Node, condition: Scalar, message: str = "an assertion of the model failed") -> None:
    require(node.graph, condition, message)

"""What PyTorch took for granted about the sizes of the inputs while it traced. A run checks it."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from .._core import Error, greatest
from .._graph import Graph
from ._lowerings.scalars import FUNCTIONS
from ._node import Complex
from ._steps import require
from ._symbols import Symbols

_OPERATORS: dict[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv"},
    **{ast.Mod: "mod", ast.Pow: "pow", ast.USub: "neg", ast.Not: "sym_not", ast.And: "and_", ast.Or: "or_"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}


class _NotAboutSizesError(Exception):
    """Such as a guard on strides."""


def require_ranges(
    graph: Graph, ranges: Mapping[Any, Any], symbols: Symbols, least_sums: Mapping[Any, int]
) -> None:
    for expression, bounds in ranges.items():
        extent = symbols.extent(expression)
        if extent is None:
            continue
        # Every range starts at 2 or more, only because PyTorch traces as if no size were 0 or 1.
        # That of a sum, such as a mask's `past + length`, starts higher for the same reason.
        if expression.is_Symbol and bounds.lower > max(least_sums.get(expression, 0), 2):
            message = f"the model was exported for {extent} >= {bounds.lower}"
            require(graph, FUNCTIONS["ge"](graph, extent, int(bounds.lower)), message)
        if math.isfinite(float(bounds.upper)):
            message = f"the model was exported for {extent} <= {bounds.upper}"
            require(graph, FUNCTIONS["le"](graph, extent, int(bounds.upper)), message)


def require_code(graph: Graph, code: str, inputs: Mapping[str, Any], message: str) -> None:
    """A condition of Graven's own, spelled as a guard."""
    require(graph, _evaluate(graph, ast.parse(code, mode="eval").body, inputs), message)


def require_guard(graph: Graph, code: str, inputs: Mapping[str, Any]) -> None:
    """The code is such as `L['x'].size()[2] % 4 == 0`, and the inputs go by their sources in it."""
    guard = ast.parse(code, mode="eval").body
    try:
        holds = _evaluate(graph, guard, inputs)
        match guard:
            case ast.Compare(ops=[ast.NotEq()], comparators=[ast.Constant(1)]):
                return  # Broadcasting asks this of every size, and the answer changes no value.
            case ast.Compare(ast.BinOp(_, ast.Mod(), ast.BinOp()), [ast.NotEq()], [ast.Constant(0)]):
                # Nor does it when strides are compared, as in n % (batch * n), which a batch of 1 would fail.
                holds = holds | _evaluate(graph, guard, inputs, least_size=2)
    except _NotAboutSizesError:
        return
    require(graph, holds, f"the model was exported for {ast.unparse(guard)}")


def _evaluate(graph: Graph, term: ast.expr, inputs: Mapping[str, Any], least_size: int = 0) -> Any:
    def apply(function: str | None, *operands: ast.expr) -> Any:
        if function not in FUNCTIONS:
            raise Error(f"the guard {ast.unparse(term)} is not supported")
        return FUNCTIONS[function](
            graph, *(_evaluate(graph, operand, inputs, least_size) for operand in operands)
        )

    if ast.unparse(term) in inputs:
        return inputs[ast.unparse(term)]
    match term:
        case ast.Constant(value):
            return value
        case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(int(axis))):
            if ast.unparse(source) not in inputs:
                raise Error(f"a guard reads the size of {ast.unparse(source)}, which is none of the inputs")
            value = inputs[ast.unparse(source)]
            return greatest((value.real if isinstance(value, Complex) else value).shape[axis], least_size)
        case ast.UnaryOp(operator, operand):
            return apply(_OPERATORS.get(type(operator)), operand)
        case ast.BinOp(left, binary, right):
            return apply(_OPERATORS.get(type(binary)), left, right)
        case ast.Compare(left, [comparison], [right]):
            return apply(_OPERATORS.get(type(comparison)), left, right)
        case ast.BoolOp(junction, [first, *others]):
            rest = others[0] if len(others) == 1 else ast.BoolOp(junction, others)
            return apply(_OPERATORS[type(junction)], first, rest)
        case ast.IfExp(test, body, orelse):
            return apply("sym_ite", test, body, orelse)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name(), name), arguments):
            return apply(name, *arguments)
    raise _NotAboutSizesError

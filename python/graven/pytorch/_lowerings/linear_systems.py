"""Inverses, solutions and Cholesky factors. Each is a loop over the columns, in float64."""

import math
from typing import Any

from ... import ops
from ..._control import Iteration, while_loop
from ..._core import Error
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers, name_of
from .._steps import broadcast_to, cast, iota, onnx, permute, unsqueeze


def _transposed(x: Var) -> Var:
    return permute(x, [*range(x.ndim - 2), -1, -2])


def _pick(x: Var, position: Var, axis: int) -> Var:
    """The axis stays, with one element."""
    return ops.gather(x, position.reshape(1), axis=axis % x.ndim)


def _first_failure(node: Node, fails: Var) -> Var:
    """LAPACK's `info`: the position along the first axis, counted from 1, or else 0."""
    beyond = node.tensor(fails.shape[0] + 1, "int64")
    positions = ops.where(fails, steps.positions_along(node.graph, fails.shape, 0) + 1, beyond)
    return ops.min(positions.min(0), beyond) % beyond


def _eliminate(node: Node, augmented: Var) -> tuple[Var, Var]:
    """Gauss-Jordan with partial pivoting. Also gives the pivots, whose product is the determinant."""
    *batch, size, _ = augmented.shape

    def step(k: Var, matrix: Var) -> Iteration:
        rows = unsqueeze(iota(node.graph, size), 1)
        candidates = ops.where(rows >= k, abs(_pick(matrix, k, -1)), -1)
        _, best = ops.top_k(candidates, dims=[1], axis=len(batch))
        order = ops.where(ops.equal(rows, k), best, ops.where(ops.equal(rows, best), k, rows))
        matrix = ops.gather_elements(matrix, broadcast_to(order, matrix.shape), axis=len(batch))
        row = _pick(matrix, k, -2)
        pivot = _pick(row, k, -1)
        row /= ops.where(ops.equal(pivot, 0), 1, pivot)
        reduced = ops.where(ops.equal(rows, k), row, matrix - _pick(matrix, k, -1) * row)
        return Iteration(reduced, ops.where(ops.equal(best, k), pivot, -pivot).reshape(*batch))

    reduced, pivots = while_loop(step, cast(augmented, "float64"), limit=node.tensor(size, "int64"))
    return reduced, pivots.reshape(size, *batch)


def _solve(node: Node, a: Var, b: Var, left: bool = True) -> tuple[Var, Var]:
    """x in a @ x = b, or else in x @ a = b, and `info`."""
    if not left:
        x, info = _solve(node, _transposed(a), _transposed(b))
        return _transposed(x), info
    a, b = cast(a, "float64"), cast(b, "float64")
    batch = steps.common_shape([each.sum([-2, -1]) for each in (a, b)])
    parts = [broadcast_to(each, [*batch, *each.shape[-2:]]) for each in (a, b)]
    reduced, pivots = _eliminate(node, steps.concat(parts, -1))
    info = _first_failure(node, ops.equal(pivots, 0))
    x = steps.narrow(reduced, -1, a.shape[-1], b.shape[-1])
    return ops.where(info.reshape(*batch, 1, 1) > 0, math.nan, x), info


def _is_diagonal(node: Node, a: Var) -> Var:
    positions = iota(node.graph, a.shape[-1])
    return ops.equal(unsqueeze(positions, 1), positions)


@lowers("linalg_inv_ex")
def inverse(node: Node, a: Var, checks: bool) -> list[Var]:
    x, info = _solve(node, a, _is_diagonal(node, a))
    return [x, _checked(node, info, checks)]


@lowers("_linalg_solve_ex")
def solve(node: Node, a: Var, b: Var, left: bool, checks: bool) -> list[Var | None]:
    is_vector = node.example.ndim < 2 or (b.ndim < a.ndim and node.example.ndim < a.ndim)
    x, info = _solve(node, a, unsqueeze(b, -1) if is_vector else b, left)
    # Where b has the larger batch, each matrix was solved several times.
    extra = info.ndim - (a.ndim - 2)
    for axis, extent in enumerate([*[1] * extra, *a.shape[:-2]]):
        info = info.max(axis, keepdims=True) if extent == 1 else info
    info = _checked(node, info.reshape(*a.shape[:-2]), checks)
    return [x.reshape(*x.shape[:-1]) if is_vector else x, None, None, info]


def _triangle(a: Var, upper: bool) -> Var:
    return onnx("Trilu", a, upper=upper)


@lowers("linalg_solve_triangular")
def solve_triangular(node: Node, a: Var, b: Var, upper: bool, left: bool, has_unit_diagonal: bool) -> Var:
    a = _triangle(a, upper)
    return _solve(node, ops.where(_is_diagonal(node, a), 1, a) if has_unit_diagonal else a, b, left)[0]


@lowers("cholesky_solve")
def solve_by_factor(node: Node, b: Var, factor: Var, upper: bool) -> Var:
    lower = _triangle(_transposed(factor) if upper else factor, False)
    return _solve(node, _transposed(lower), _solve(node, lower, b)[0])[0]


@lowers("_linalg_slogdet")
def sign_and_log_determinant(node: Node, a: Var) -> list[Var]:
    _, pivots = _eliminate(node, a)
    return [
        ops.reduce(ops.sign(pivots), mode="product", axes=[0], keep_dims=False),
        ops.log(abs(pivots)).sum(0),
    ]


@lowers("linalg_cholesky_ex")
def cholesky(node: Node, a: Var, upper: bool, checks: bool) -> list[Var]:
    *batch, size, _ = a.shape

    def step(k: Var, rest: Var) -> Iteration:
        column = _pick(rest, k, -1)
        pivot = _pick(column, k, -2)
        column = ops.where(unsqueeze(iota(node.graph, size), 1) >= k, column / ops.sqrt(pivot), 0)
        return Iteration(rest - column * _transposed(column), [column, pivot])

    start = cast(_transposed(a) if upper else a, "float64")
    _, columns, pivots = while_loop(step, start, limit=node.tensor(size, "int64"))
    lower = permute(columns.reshape(size, *batch, size), [*range(1, a.ndim), 0])
    info = _first_failure(node, ~(pivots.reshape(size, *batch) > 0))
    return [_transposed(lower) if upper else lower, _checked(node, info, checks)]


def _checked(node: Node, info: Var, checks: bool) -> Var:
    if checks:
        check_errors(node, info, "linalg")
    return info


@lowers("_linalg_check_errors")
def check_errors(node: Node, info: Var, function: str, is_matrix: bool = False) -> None:
    message = f"{function}: a matrix is singular, or not positive definite where it must be"
    steps.require(node.graph, ops.equal(cast(info, "int64").sum(), 0), message)


@lowers("higher_order.with_effects")
def with_effects(node: Node, token: Any, operator: Any, *arguments: Any) -> list[Any]:
    """The token only keeps effects in order. That check is the one effect that a model can have."""
    if name_of(operator) != "_linalg_check_errors":
        raise Error(f"the effect of {operator} is not supported")
    check_errors(node, *arguments)
    return [token]

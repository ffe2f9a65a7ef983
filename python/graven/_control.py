"""Branches and loops. The functions that build their bodies may use any variable from around them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import _core
from ._core import Error
from ._graph import Graph, Var

Vars = Var | Sequence[Var]


class Iteration(NamedTuple):
    """What one run of a loop's body gives."""

    carried: Vars = ()
    collected: Vars = ()  # Those of all iterations are stacked along a new first axis.
    condition: Var | None = None  # Whether to go on. None for always.


def _listed(variables: Vars) -> list[Var]:
    listed = list(variables) if isinstance(variables, list | tuple) else [variables]
    for each in listed:
        if not isinstance(each, Var):
            raise Error(f"{each!r} is not a variable; Graph.constant makes one")
    return listed  # type: ignore[return-value]


def _one_or_all(graph: Graph, results: list[_core.Var]) -> Any:
    variables = [Var(graph, each) for each in results]
    return variables[0] if len(variables) == 1 else variables


def if_then_else(condition: Var, if_true: Callable[[], Vars], if_false: Callable[[], Vars]) -> Any:
    """Runs one branch alone. Their results must agree in dtype and rank. Gives a Var, or a list of them."""
    graph = condition.graph

    def builder(branch: Callable[[], Vars]) -> Callable[[_core.Body], list[_core.Var]]:
        def build(body: _core.Body) -> list[_core.Var]:
            with graph._inside(body):
                return [each._var for each in _listed(branch())]

        return build

    return _one_or_all(graph, _core.if_then_else(condition._var, builder(if_true), builder(if_false)))


def while_loop(
    step: Callable[..., Iteration],
    initial: Vars,
    *,
    limit: Var | int | None = None,
    condition: Var | None = None,
) -> Any:
    """Runs `step(iteration, *carried)` while its condition holds, and at most `limit` times.

    `condition` says whether to start. Gives the last carried values, then the collected ones: a Var,
    or a list of them. `step` is called again whenever a carried value turns out to change its shape.
    """
    starts = _listed(initial)
    graph = next((each.graph for each in (*starts, limit, condition) if isinstance(each, Var)), None)
    if graph is None:
        raise Error("a loop needs a variable to start from, or as its limit or condition")
    bound = limit if isinstance(limit, Var) or limit is None else graph.constant(limit, "int64")

    def build(
        body: _core.Body, iteration: _core.Var, carried: list[_core.Var]
    ) -> tuple[list[_core.Var], list[_core.Var], _core.Var | None]:
        with graph._inside(body):
            result = step(*(Var(graph, each) for each in (iteration, *carried)))
            if not isinstance(result, Iteration):
                raise Error("the step of a loop must give a graven.Iteration")
            rows = [each.reshape(1, *each.shape)._var for each in _listed(result.collected)]
            return [each._var for each in _listed(result.carried)], rows, _optional(result.condition)

    firsts = [each._var for each in starts]
    return _one_or_all(
        graph, _core.while_loop(graph._here, _optional(bound), _optional(condition), firsts, build)
    )


def _optional(var: Var | None) -> _core.Var | None:
    return None if var is None else var._var

"""torch.cond and the loops. A body comes as a function from values to a list of them."""

from collections.abc import Callable, Sequence
from typing import Any

from ... import ops
from ..._control import Iteration, if_then_else, while_loop
from ..._graph import Var
from .._node import Node, lowers
from .._steps import Scalar
from .._tensors import dtype_of

Body = Callable[..., list[Any]]


def _tensors(node: Node, values: Sequence[Scalar]) -> list[Var]:
    """The numbers among the node's first results become tensors."""
    examples = node.source.meta["val"]
    return [node.tensor(value, dtype_of(example)) for value, example in zip(values, examples, strict=False)]


def _listed(results: Var | list[Var]) -> list[Var]:
    return [results] if isinstance(results, Var) else results


@lowers("higher_order.cond")
def cond(node: Node, condition: Scalar, if_true: Body, if_false: Body, operands: list[Any]) -> list[Var]:
    branches = (lambda body=body: _tensors(node, body(*operands)) for body in (if_true, if_false))
    return _listed(if_then_else(node.tensor(condition, "bool"), *branches))


@lowers("higher_order.while_loop")
def loop(node: Node, test: Body, body: Body, initial: list[Scalar], others: list[Any]) -> list[Var]:
    def holds(carried: Sequence[Var]) -> Var:
        return node.tensor(test(*carried, *others)[0], "bool")

    def step(_: Var, *carried: Var) -> Iteration:
        following = _tensors(node, body(*carried, *others))
        return Iteration(following, condition=holds(following))

    starts = _tensors(node, initial)
    return _listed(while_loop(step, starts, condition=holds(starts)))


@lowers("higher_order.scan")
def scan(node: Node, body: Body, initial: list[Var], sequences: list[Var], others: list[Any]) -> list[Var]:
    def step(iteration: Var, *carried: Var) -> Iteration:
        results = body(*carried, *(ops.gather(each, iteration) for each in sequences), *others)
        return Iteration(results[: len(initial)], results[len(initial) :])

    return _listed(while_loop(step, list(initial), limit=node.tensor(sequences[0].shape[0], "int64")))


@lowers("higher_order.map_impl")
def map_rows(node: Node, body: Body, sequences: list[Var], others: list[Any]) -> list[Var]:
    return scan(node, body, [], sequences, others)

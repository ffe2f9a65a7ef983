"""nn.LSTM, nn.GRU and nn.RNN, as ONNX's layers."""

from functools import partial
from typing import Any

from ... import ops
from ..._graph import Var
from .. import _steps as steps
from .._node import Node, lowers
from .._steps import concat, narrow
from .random import dropout

# For each of ONNX's gates, its place among PyTorch's.
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN": (0,)}


def _regrouped(weights: list[Var], order: tuple[int, ...]) -> Var:
    """One for each direction, stacked."""
    size = weights[0].shape[0] // len(order)
    directions = [concat([narrow(each, 0, gate * size, size) for gate in order], 0) for each in weights]
    return concat([steps.unsqueeze(each, 0) for each in directions], 0)


def _with_state_as_input(node: Node, x: Var, of_input: Var, state: Var, of_state: Var) -> tuple[Var, Var]:
    """Further features of x, and their weights, bring each direction's initial state in at its first step.

    An LSTM with a projection is a plain one whose state has not been projected yet. The initial state has.
    """
    times = steps.positions_along(node.graph, x.shape, 0)
    features, weights = [x], [of_input]
    for direction, first in enumerate([0, x.shape[0] - 1] if state.shape[0] == 2 else [0]):
        is_first = ops.equal(times, node.tensor(first, "int64"))
        is_own = ops.equal(steps.positions_along(node.graph, of_state.shape, 0), direction)
        features.append(ops.where(is_first, narrow(state, 0, direction, 1), 0))
        weights.append(ops.where(is_own, of_state, 0))
    return concat(features, 2), concat(weights, 2)


def _layers(
    operator: str,
    activation: str | None,
    node: Node,
    x: Var,
    initial: Var | list[Var],
    weights: list[Var],
    has_biases: bool,
    layers: int,
    dropout_ratio: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Var]:
    states = [initial] if isinstance(initial, Var) else initial
    directions, kinds = 2 if bidirectional else 1, 4 if has_biases else 2
    per_direction = len(weights) // (layers * directions)  # One more than the kinds with proj_size.
    attributes: dict[str, Any] = {"direction": "bidirectional" if bidirectional else "forward"}
    if operator == "GRU":
        attributes["linear_before_reset"] = True
    if activation is not None:
        attributes["activations"] = [activation] * directions

    y = x.transpose(1, 0, 2) if batch_first else x
    finals = []
    for layer in range(layers):
        if layer > 0 and train and dropout_ratio > 0:
            y = dropout(node, y, dropout_ratio, True)[0]
        own = weights[layer * directions * per_direction : (layer + 1) * directions * per_direction]
        of_input, of_state, *biases = (
            _regrouped(own[kind::per_direction], _GATE_ORDERS[operator]) for kind in range(kinds)
        )
        starts: list[Any] = [narrow(state, 0, layer * directions, directions) for state in states]
        projection = _regrouped(own[kinds::per_direction], (0,)) if per_direction > kinds else None
        if projection is not None:
            y, of_input = _with_state_as_input(node, y, of_input, starts[0], of_state)
            of_state, starts[0] = of_state @ projection, None
        bias = concat(biases, 1) if biases else None
        y, *last = steps.onnx_outputs(
            1 + len(states), operator, y, of_input, of_state, bias, None, *starts, **attributes
        )
        if projection is not None:
            y, last[0] = (each @ projection.transpose(0, 2, 1) for each in (y, last[0]))
        length, _, batch, size = y.shape
        y = y.transpose(0, 2, 1, 3).reshape(length, batch, directions * size)
        finals.append(last)
    return [
        y.transpose(1, 0, 2) if batch_first else y,
        *(concat(each, 0) for each in zip(*finals, strict=True)),
    ]


lowers("lstm.input")(partial(_layers, "LSTM", None))
lowers("gru.input")(partial(_layers, "GRU", None))
lowers("rnn_tanh.input")(partial(_layers, "RNN", "Tanh"))
lowers("rnn_relu.input")(partial(_layers, "RNN", "Relu"))

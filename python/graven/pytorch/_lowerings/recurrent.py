"""nn.LSTM, nn.GRU and nn.RNN, as ONNX's layers."""

from functools import partial
from typing import Any

from ..._core import Error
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
    if len(weights) != layers * directions * kinds:
        raise Error("proj_size is not supported")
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
        own = weights[layer * directions * kinds : (layer + 1) * directions * kinds]
        of_input, of_state, *biases = (
            _regrouped(own[kind::kinds], _GATE_ORDERS[operator]) for kind in range(kinds)
        )
        starts = (narrow(state, 0, layer * directions, directions) for state in states)
        bias = concat(biases, 1) if biases else None
        y, *last = steps.onnx_outputs(
            1 + len(states), operator, y, of_input, of_state, bias, None, *starts, **attributes
        )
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

"""The parts of a training step. Parameters come from `Graph.state`, or from `add_onnx`."""

from collections.abc import Iterable
from typing import NamedTuple

from . import _core
from ._graph import Graph, Var
from ._model import Model
from ._values import Path, encode_path

__all__ = ["Network", "adam", "add_onnx", "batch_norm", "cross_entropy", "freeze", "sgd"]


class Network(NamedTuple):
    inputs: dict[str, Var]
    outputs: dict[str, Var]
    parameters: dict[str, Var]


def add_onnx(graph: Graph, path: Path) -> Network:
    """Adds an ONNX model with its weights as states. Its outputs are not yet outputs of the graph."""
    inputs, outputs, parameters, files = _core.add_onnx(graph._graph, encode_path(path))
    graph._files_read += files
    parts = inputs, outputs, parameters
    return Network(*({name: Var(graph, var) for name, var in part.items()} for part in parts))


def cross_entropy(logits: Var, labels: Var) -> Var:
    """The mean over the batch. The classes are the last axis of the logits, and the labels are integers."""
    return Var(logits.graph, _core.cross_entropy(logits._var, labels._var))


def batch_norm(
    x: Var, gamma: Var, beta: Var, name: str, *, momentum: float = 0.1, epsilon: float = 1e-5
) -> Var:
    """Normalises along axis 1, and keeps running statistics as the states NAME.mean and NAME.variance."""
    return Var(x.graph, _core.batch_norm(x._var, gamma._var, beta._var, name, momentum, epsilon))


def _operands(
    loss: Var, parameters: Iterable[Var], rate: float | Var
) -> tuple[_core.Var, list[_core.Var], _core.Var]:
    rate = rate if isinstance(rate, Var) else loss.graph.constant(rate, "float64")
    return loss._var, [parameter._var for parameter in parameters], rate._var


def sgd(
    loss: Var, parameters: Iterable[Var], rate: float | Var, *, momentum: float = 0, weight_decay: float = 0
) -> None:
    """Makes each run of the graph take one step of stochastic gradient descent."""
    _core.sgd(*_operands(loss, parameters, rate), momentum, weight_decay)


def adam(
    loss: Var,
    parameters: Iterable[Var],
    rate: float | Var = 1e-3,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
    weight_decay: float = 0,
) -> None:
    """Makes each run of the graph take one step of Adam."""
    _core.adam(*_operands(loss, parameters, rate), *betas, epsilon, weight_decay)


def freeze(model: Model, output: Path, outputs: Iterable[str], *, precision: str = "fp32") -> None:
    """Compiles the named outputs of a training step, with the state that it has reached, for inference."""
    _core.freeze(
        model._model.dump(), model._entry, model._files_read, encode_path(output), list(outputs), precision
    )

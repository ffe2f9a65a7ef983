"""The parts of a training step. Parameters come from `graven.read`, `Graph.parameter` or `Graph.state`."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from . import _core
from ._core import Error
from ._editing import read
from ._graph import Graph, Var, variables_in
from ._lora import LoRA
from ._model import Model
from ._values import Path, encode_path, names_in
from ._weights import load_weights, save_weights, weights

__all__ = [
    "Gradients",
    "LoRA",
    "Network",
    "adam",
    "adamw",
    "add_onnx",
    "batch_norm",
    "binary_cross_entropy",
    "clip_by_norm",
    "cosine_schedule",
    "cross_entropy",
    "dropout",
    "evaluation",
    "freeze",
    "gradients",
    "linear_schedule",
    "load_weights",
    "mean_squared_error",
    "norm",
    "save_weights",
    "select",
    "sgd",
    "step_schedule",
    "steps_taken",
    "weights",
]

T = TypeVar("T")
Parameters = Iterable[Var] | Mapping[str, Var]
Gradients = Mapping[Var, Var]  # By parameter.


class Network(NamedTuple):
    inputs: dict[str, Var]
    outputs: dict[str, Var]
    parameters: dict[str, Var]


def add_onnx(graph: Graph, path: Path) -> Network:
    """Adds an ONNX model with its weights as parameters. Its outputs are not yet outputs of the graph."""
    network = read(path, trainable="*")
    inputs = {name: graph.input(name, each.shape, each.dtype) for name, each in network.inputs.items()}
    outputs = network._call_in(graph, inputs)
    parameters = graph.parameters
    return Network(inputs, outputs, {name: parameters[graph._prefix + name] for name in network.parameters})


def select(
    named: Mapping[str, T], patterns: str | Iterable[str] = "*", *, exclude: str | Iterable[str] = ()
) -> dict[str, T]:
    """Those whose names match a pattern, such as "layer4.*". A pattern that matches nothing is an error."""
    chosen = _core.matching(list(named), names_in(patterns), "parameter")
    excluded = set(_core.matching(list(named), names_in(exclude), "parameter"))
    return {name: named[name] for name in chosen if name not in excluded}


def cross_entropy(
    logits: Var, labels: Var, *, ignored_label: int | None = None, label_smoothing: float = 0
) -> Var:
    """The mean over the batch. The classes are the last axis of the logits, and the labels are integers.

    Rows with the ignored label do not count; if all have it, the loss is 0.
    """
    return Var(logits.graph, _core.cross_entropy(logits._var, labels._var, ignored_label, label_smoothing))


def binary_cross_entropy(logits: Var, targets: Var) -> Var:
    """The mean over all elements, from logits and probabilities of the same shape."""
    return Var(logits.graph, _core.binary_cross_entropy(logits._var, targets._var))


def mean_squared_error(predictions: Var, targets: Var) -> Var:
    """The mean over all elements. Both have the same shape."""
    return Var(predictions.graph, _core.mean_squared_error(predictions._var, targets._var))


def dropout(x: Var, ratio: float) -> Var:
    """Zeroes each element with this probability, and scales the others. Evaluating leaves it out."""
    return Var(x.graph, _core.dropout(x._var, ratio))


def batch_norm(
    x: Var, gamma: Var, beta: Var, name: str, *, momentum: float = 0.1, epsilon: float = 1e-5
) -> Var:
    """Normalises along axis 1, and keeps running statistics as the states NAME.mean and NAME.variance."""
    return Var(x.graph, _core.batch_norm(x._var, gamma._var, beta._var, name, momentum, epsilon))


def _listed(parameters: Parameters) -> list[Var]:
    listed = variables_in(parameters.values() if isinstance(parameters, Mapping) else parameters)
    if not listed:
        raise Error("there are no parameters to train; graven.read makes those that `trainable` names")
    return list(dict.fromkeys(listed))


def gradients(loss: Var, parameters: Parameters) -> Gradients:
    """By parameter. An optimizer takes them in place of the loss, so they can be clipped first."""
    listed = _listed(parameters)
    values = _core.gradients_of(loss._var, [each._var for each in listed])
    return {parameter: Var(loss.graph, value) for parameter, value in zip(listed, values, strict=True)}


def norm(gradients: Gradients) -> Var:
    """The L2 norm of all of them together."""
    graph = _listed(gradients.keys())[0].graph
    return Var(graph, _core.norm_of([each._var for each in gradients.values()]))


def clip_by_norm(gradients: Gradients, max_norm: float) -> Gradients:
    """Scales them all alike, so that their norm is at most `max_norm`."""
    values = _core.clip_by_norm([each._var for each in gradients.values()], max_norm)
    return {
        parameter: Var(parameter.graph, value) for parameter, value in zip(gradients, values, strict=True)
    }


def _operands(
    objective: Var | Gradients, parameters: Parameters, rate: float | Var, max_norm: float | None
) -> tuple[list[_core.Var], list[_core.Var], _core.Var]:
    listed = _listed(parameters)
    known = gradients(objective, listed) if isinstance(objective, Var) else objective
    for parameter in listed:
        if parameter not in known:
            raise Error(f"there is no gradient for '{parameter.node.name}'")
    known = known if max_norm is None else clip_by_norm(known, max_norm)
    rate = rate if isinstance(rate, Var) else listed[0].graph.constant(rate, "float64")
    return [each._var for each in listed], [known[each]._var for each in listed], rate._var


def sgd(
    loss: Var | Gradients,
    parameters: Parameters,
    rate: float | Var,
    *,
    momentum: float = 0,
    weight_decay: float = 0,
    max_norm: float | None = None,
) -> None:
    """Makes each run of the graph take one step of stochastic gradient descent."""
    _core.sgd(*_operands(loss, parameters, rate, max_norm), momentum, weight_decay)


def adam(
    loss: Var | Gradients,
    parameters: Parameters,
    rate: float | Var = 1e-3,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
    weight_decay: float = 0,
    max_norm: float | None = None,
) -> None:
    """Makes each run of the graph take one step of Adam, whose decay is added to the gradients."""
    _core.adam(*_operands(loss, parameters, rate, max_norm), *betas, epsilon, weight_decay)


def adamw(
    loss: Var | Gradients,
    parameters: Parameters,
    rate: float | Var = 1e-3,
    *,
    betas: tuple[float, float] = (0.9, 0.999),
    epsilon: float = 1e-8,
    weight_decay: float = 0.01,
    max_norm: float | None = None,
) -> None:
    """Makes each run of the graph take one step of AdamW, whose decay shrinks the parameters themselves."""
    _core.adamw(*_operands(loss, parameters, rate, max_norm), *betas, epsilon, weight_decay)


def steps_taken(graph: Graph) -> Var:
    """How many runs have come before this one, as a float64 scalar, for a schedule of one's own."""
    return Var(graph, _core.steps_taken(graph._outermost))


def linear_schedule(graph: Graph, peak: float, steps: int, *, warmup: int = 0, last: float = 0) -> Var:
    """A rate that rises from 0 to `peak` in `warmup` steps, and falls in a line to `last` at step `steps`."""
    return Var(graph, _core.linear_schedule(graph._outermost, peak, steps, warmup, last))


def cosine_schedule(graph: Graph, peak: float, steps: int, *, warmup: int = 0, last: float = 0) -> Var:
    """As `linear_schedule`, but it falls along half a cosine."""
    return Var(graph, _core.cosine_schedule(graph._outermost, peak, steps, warmup, last))


def step_schedule(graph: Graph, rate: float, period: int, factor: float = 0.1) -> Var:
    """A rate that is multiplied by `factor` after each `period` steps."""
    return Var(graph, _core.step_schedule(graph._outermost, rate, period, factor))


def evaluation(graph: Graph, outputs: str | Iterable[str] | None = None) -> Graph:
    """Outputs of a training step, without updates or dropout, and with BatchNorm's running statistics.

    Compiled beside the step as another entry point, it reads the states that the step has reached.
    """
    names = list(graph.outputs) if outputs is None else names_in(outputs)
    result = graph._derived(_core.evaluation(graph._graph, names))
    # Those that the step trains stay states, wherever this graph is compiled.
    result._parameters -= _core.states_of(graph._to_compile()).keys()
    return result


def freeze(model: Model, output: Path, outputs: Iterable[str], *, precision: str = "fp32") -> None:
    """Compiles the named outputs of a training step, with the state that it has reached, for inference."""
    _core.freeze(
        model._holder().dump(),
        model._entry,
        model._files_read,
        encode_path(output),
        names_in(outputs),
        precision,
    )

"""From an ExportedProgram to a Graph: the inputs, weights, states and outputs around the nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind

from .. import ops
from .._core import Error
from .._graph import Graph, Var
from ._decompositions import decomposed
from ._dropout import with_dropout_recognized
from ._export import Exported, exported
from ._guards import require_code, require_guard, require_ranges
from ._inputs import add_inputs
from ._interpreter import Interpreter, placeholders_of, results_of
from ._names import dotted, guards_of, input_paths, output_paths, spellings_in_guards, tensor_names
from ._node import Complex
from ._steps import broadcast_to, cast, tensor
from ._symbols import Symbols
from ._tensors import dtype_of
from ._weights import Weights

__all__ = ["exported", "to_graph"]


def to_graph(
    source: Exported,
    cut_at: Sequence[str],
    trainable: Sequence[str],
    shapes: Mapping[str, Sequence[int]],
    frozen: Mapping[str, Any],
) -> Graph:
    program = decomposed(source.program)
    module, signature = program.graph_module, program.graph_signature
    graph, symbols = Graph(), Symbols()
    graph._files_read += source.files
    interpreter = Interpreter(graph, symbols, needs_gradients=bool(trainable))

    specs = dict(zip(placeholders_of(module), signature.input_specs, strict=True))
    from_caller = [node for node, spec in specs.items() if spec.kind == InputKind.USER_INPUT]
    paths = dict(zip(from_caller, input_paths(source.program), strict=True))
    names = {node: dotted(path) for node, path in paths.items()}
    values = add_inputs(graph, interpreter, symbols, names, source.extent_names, shapes, frozen)
    with interpreter.attempt("the inputs"):
        require_ranges(graph, program.range_constraints, symbols, source.least_sums)
        inputs = {
            text: values[node]
            for position, node in enumerate(from_caller)
            if node in values
            for text in spellings_in_guards(paths[node], position)
        }
        for guard in dict.fromkeys([*guards_of(source.program), *guards_of(program)]):
            require_guard(graph, guard, inputs)
        for code, message in source.requirements:
            require_code(graph, code, inputs, message)

    weights = Weights(graph, interpreter, program, trainable)
    computed = [node for node in module.graph.nodes if node not in specs]
    named = tensor_names([node for node in computed if isinstance(node.meta.get("val"), torch.Tensor)])
    for node, spec in specs.items():
        if spec.kind == InputKind.TOKEN:
            values[node] = graph.constant([])
        elif node not in names and (node.users or spec.target in weights.mutated):
            with interpreter.attempt(f"'{spec.target or node.name}'"):
                values[node] = weights.add(spec.target)
                named[spec.target] = node

    outputs, updates = _results(source.program, program, names)
    if updates and source.changed_flags:
        raise Error(
            f"forward changes '{next(iter(updates))}' and sets the attribute '{source.changed_flags[0]}', "
            "so later calls may not do as the traced one; call the module once before compiling it"
        )
    # What follows a cut is left out, unless a name is unknown and the message needs all others.
    if cut_at and set(cut_at) <= (known := named | outputs).keys():
        outputs = {name: known[name] for name in cut_at}
    fixed = {node: value for node, spec in specs.items() if (value := weights.fixed(spec.target)) is not None}
    results = iter(interpreter.run(module, values, [*outputs.values(), *updates.values()], fixed))
    for name in outputs:
        _add_output(graph, name, next(results))
    for state in map(weights.state, updates):
        ops.update(broadcast_to(cast(next(results), state.dtype), state.shape), state)
    graph.tensors = {name: values[node] for name, node in named.items() if isinstance(values.get(node), Var)}
    return with_dropout_recognized(graph.cut(cut_at) if cut_at else graph)


def _results(
    original: Any, program: Any, input_names: Mapping[Any, str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The outputs by their names, and the new values of weights by theirs. Each is a node or a number."""
    names = map(dotted, output_paths(original))
    inputs = {node.name: name for node, name in input_names.items()}
    outputs, changed_inputs, updates = {}, {}, {}
    for spec, result in zip(
        program.graph_signature.output_specs, results_of(program.graph_module), strict=True
    ):
        if spec.kind == OutputKind.USER_OUTPUT:
            outputs[next(names)] = result
        elif spec.kind == OutputKind.USER_INPUT_MUTATION:
            changed_inputs[f"{inputs[spec.target]}.updated"] = result
        elif spec.kind != OutputKind.TOKEN:
            updates[spec.target] = result
    return outputs | changed_inputs, updates


def _add_output(graph: Graph, name: str, result: Any) -> None:
    if isinstance(result, Complex):
        graph.output(f"{name}.real", result.real)
        graph.output(f"{name}.imag", result.imaginary)
    elif isinstance(result, Var):
        graph.output(name, result)
    elif result is not None and not isinstance(result, str):
        graph.output(
            name, tensor(graph, result, dtype_of(result) if isinstance(result, int | float) else "int64")
        )

"""PyTorch spells out the operators that have no lowering, and leaves the others whole."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch._decomp import get_decompositions
from torch.export._patches import _register_rnn_while_loop_decomposition

from . import _fast_paths
from ._names import guards_of
from ._node import COMPLEX_LOWERINGS, LOWERINGS, name_of
from ._variable_sizes import results_of_any_size

aten = torch.ops.aten

# PyTorch counts these as core ATen, or decomposes them only on request.
_FURTHER = (
    "dist",
    "ldexp",
    "native_batch_norm",
)


def _instance_norm(*arguments: Any) -> Any:
    """PyTorch's own way folds the batch into the channels, which keeps them from being last in memory."""
    x, weight, bias, mean, _, uses_input, _, epsilon, _ = arguments
    if uses_input and mean is None:
        return torch.group_norm(x, x.shape[1], weight, bias, epsilon)
    return aten.instance_norm.default._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)


def _recurrent_shapes(x: Any, initial: Any, *rest: Any) -> tuple[Any, ...]:
    states = initial if isinstance(initial, list | tuple) else [initial]
    *_, bidirectional, _batch_first = rest
    y = x.new_empty(*x.shape[:2], states[0].shape[-1] * (2 if bidirectional else 1))
    return y, *(state.new_empty(state.shape) for state in states)


@contextmanager
def recurrent_layers_of_any_length() -> Iterator[None]:
    """PyTorch unrolls a layer just to find the shapes of its results, and that would fix the length."""
    with ExitStack() as patches:
        for layer in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu):
            patches.enter_context(_register_rnn_while_loop_decomposition(layer.input, _recurrent_shapes))
            patches.callback(layer.input._dispatch_cache.clear)
            layer.input._dispatch_cache.clear()
        yield


@contextmanager
def _gradients_stopped(program: Any) -> Iterator[None]:
    """Decomposing forgets `with torch.no_grad()`, so what leaves such a block is detached meanwhile."""
    added = []
    for module in program.graph_module.modules():
        for block in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            if name_of(block.target) == "higher_order.wrap_with_set_grad_enabled" and not block.args[0]:
                added += _detach_results(getattr(module, block.args[1].target))
    try:
        yield
    finally:
        for node in added:
            node.replace_all_uses_with(node.args[0])
            node.graph.erase_node(node)
            node.graph.owning_module.recompile()


def _detach_results(body: Any) -> list[Any]:
    output, added = body.graph.output_node(), []
    for result in output.all_input_nodes:
        if isinstance(result.meta.get("val"), torch.Tensor):
            with body.graph.inserting_before(output):
                added.append(body.graph.call_function(aten.detach.default, (result,)))
            added[-1].meta.update(result.meta)
            output.replace_input_with(result, added[-1])
    body.recompile()
    return added


def without_lowered(table: Any) -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(aten, name) for name in _FURTHER])
    lowered = LOWERINGS.keys() | COMPLEX_LOWERINGS.keys()
    return {
        key: value
        for key, value in {**further, **table, **_fast_paths.DECOMPOSITIONS}.items()
        if name_of(key) not in lowered
    }


def decomposed(program: Any) -> Any:
    """The program without mutations, and in operators that have lowerings where PyTorch knows how."""
    table = without_lowered(torch.export.default_decompositions().materialize())
    # PyTorch cannot evaluate its own guard on an item of **kwargs.
    guards = guards_of(program)
    with (
        recurrent_layers_of_any_length(),
        results_of_any_size(),
        _gradients_stopped(program),
        mock.patch.object(program, "_guards_code", guards),
    ):
        return program.run_decompositions({**table, aten.instance_norm.default: _instance_norm})

"""The backend of torch.compile, for inference."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from .._core import Error
from ._compiled_graph import CompiledGraph, Settings
from ._decompositions import without_lowered
from ._interpreter import results_of


def backend(module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None) -> Any:
    """`options` are the fields of Settings."""
    if unknown := (options or {}).keys() - Settings._fields:
        raise Error(f"there is no option '{min(unknown)}'; there are {', '.join(Settings._fields)}")
    results = results_of(module)
    wanted = [
        getattr(getattr(each, "meta", {}).get("example_value"), "requires_grad", False) for each in results
    ]
    compiler = aot_autograd(
        fw_compiler=partial(_compile, Settings(**(options or {}))),
        decompositions=without_lowered(core_aten_decompositions()),
    )
    run = compiler(module, [_without_gradient(example) for example in example_inputs])
    return partial(_refusing_backward, run, wanted) if any(wanted) else run


def _without_gradient(example: Any) -> Any:
    """So that AOTAutograd traces the forward pass alone."""
    if not isinstance(example, torch.Tensor) or not example.requires_grad:
        return example
    detached, variable_sizes = example.detach(), TracingContext.get().tensor_to_context
    if example in variable_sizes:
        variable_sizes[detached] = variable_sizes[example]
    return detached


def _compile(settings: Settings, module: Any, example_inputs: Sequence[Any]) -> CompiledGraph:
    traced = TracingContext.get().fw_metadata
    weights = set(traced.static_input_indices) - set(traced.mutated_inp_runtime_indices)
    return CompiledGraph(module, sorted(weights), settings)


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Without it, a backward pass would skip the compiled part and give wrong gradients."""

    @staticmethod
    def forward(context: Any, anchor: Any, hidden: list[Any]) -> Any:
        return hidden[0].detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> None:
        raise Error('the backend "graven" of torch.compile is for inference, and computes no gradients')


def _refusing_backward(run: Callable[..., Any], wanted: list[bool], *arguments: Any) -> list[Any]:
    results, anchor = run(*arguments), torch.empty(0, requires_grad=True)
    pairs = zip(results, wanted, strict=True)
    with torch.enable_grad():
        return [_NoBackward.apply(anchor, [result]) if is_wanted else result for result, is_wanted in pairs]

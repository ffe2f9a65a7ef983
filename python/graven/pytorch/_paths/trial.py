"""Whether a module and its trace give the same results at some sizes."""

import faulthandler
import io
import os
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _pytree as pytree

from .._lowerings.movement import squeezed_axes
from .._node import name_of
from .._tracing import attributes_restored
from .example import Example, Sizes
from .variants import LAST_RESORT, Variant, disturbed_weights


class Verdict(IntEnum):
    SAME = 0
    DIFFERENT = 1
    UNKNOWN = 2  # There were no results to compare.


class _Effects(NamedTuple):
    results: list[Any]
    writable: list[Any]  # The inputs and the buffers afterwards.


class Trials:
    def __init__(self, module: Any, program: Any, example: Example) -> None:
        self._module, self._traced, self._example = module, _as_imported(program), example
        self._disturbed_weights = disturbed_weights(module)
        values = pytree.tree_leaves((example.inputs, [vars(part) for part in module.modules()]))
        self.gpus = list({x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda})

    def verdict(self, small: Sizes, variants: Sequence[Variant], only_squeezes: bool = False) -> Verdict:
        judge = partial(self._judge, small, variants, only_squeezes)
        # Some of PyTorch's CPU kernels crash on empty tensors. A child process could not use the GPU.
        return _in_child_process(judge) if 0 in small.values() and not self.gpus else judge()

    def _judge(self, small: Sizes, variants: Sequence[Variant], only_squeezes: bool) -> Verdict:
        verdict = Verdict.UNKNOWN
        for variant in (*variants, LAST_RESORT):
            if variant is LAST_RESORT and verdict == Verdict.SAME:
                break
            found = self._compare(small, variant, only_squeezes)
            # A difference that is there at the usual sizes too says nothing about the small ones.
            if found == Verdict.DIFFERENT and self._compare({}, variant, only_squeezes) != Verdict.DIFFERENT:
                return found
            if found == Verdict.SAME:
                verdict = found
        return verdict

    def _compare(self, small: Sizes, variant: Variant, only_squeezes: bool) -> Verdict:
        example = self._example
        larger = {variable: size + example.steps[variable] for variable, size in example.usual.items()}
        inputs, weights = example.resized({**larger, **small} if variant.is_larger else small), {}
        if variant.change:
            inputs, weights = (
                pytree.tree_map_only(torch.Tensor, variant.change, inputs),
                self._disturbed_weights,
            )
        try:
            expected = self._effects(self._module, inputs, weights)
        except Exception:
            return Verdict.UNKNOWN
        # Tracing may have left a tensor without values in a cache outside the module.
        if any(map(is_fake, [*expected.results, *expected.writable])):
            return Verdict.UNKNOWN
        try:
            with redirect_stderr(io.StringIO()):  # A GraphModule prints its failures.
                traced = self._effects(self._traced, inputs, weights)
        except Exception:  # PyTorch refuses such as the maximum of nothing, to which Graven gives a value.
            if 0 not in small.values():
                return Verdict.UNKNOWN
            return Verdict.DIFFERENT if any(x.numel() for x in expected.results) else Verdict.SAME
        if only_squeezes:  # The rank of a result is fixed, so it may keep an axis that PyTorch drops.
            for each in (expected, traced):
                each.results[:] = [x.squeeze() for x in each.results]
        ours, theirs = ([*each.results, *each.writable] for each in (expected, traced))
        is_same = len(ours) == len(theirs) and all(map(_is_close, ours, theirs))
        return Verdict.SAME if is_same else Verdict.DIFFERENT

    def _effects(self, module: Any, inputs: list[Any], weights: dict[str, Any]) -> _Effects:
        """Leaves the module, the inputs and the random numbers as they were."""
        buffers, inputs = pytree.tree_map_only(
            torch.Tensor, torch.clone, (dict(self._module.named_buffers()), inputs)
        )
        known = dict(module.named_buffers(remove_duplicate=False)) | dict(
            module.named_parameters(remove_duplicate=False)
        )
        state = {name: value for name, value in (weights | buffers).items() if name in known}
        with attributes_restored(module), torch.no_grad(), torch.random.fork_rng(self.gpus):
            results = torch.func.functional_call(module, state, *self._example.as_arguments(inputs))
        return _Effects(
            _tensors_in(results), _tensors_in([inputs, [state.get(*each) for each in buffers.items()]])
        )


def _tensors_in(values: Any) -> list[Any]:
    return [
        torch.as_tensor(x) for x in pytree.tree_leaves(values) if isinstance(x, torch.Tensor | int | float)
    ]


def _as_imported(program: Any) -> Any:
    """The program as a module that squeezes only the axes which it did in the trace."""
    module = program.module(check_guards=False)
    for part in module.modules():  # Branches and loops have graphs of their own.
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if name_of(node.target).partition(".")[0] in ("squeeze", "squeeze_"):
                    x, *dims = node.args
                    axes = squeezed_axes(x.meta["val"].shape, *dims)
                    node.target, node.args = torch.ops.aten.squeeze.dims, (x, axes)
            part.recompile()
    return module


def _in_child_process(judge: Callable[[], Verdict]) -> Verdict:
    """A crash leaves the verdict unknown."""
    child = os.fork()
    if child == 0:
        verdict = Verdict.UNKNOWN
        try:
            faulthandler.disable()
            torch.set_num_threads(1)  # The parent's threads are not here.
            verdict = judge()
        finally:
            os._exit(verdict)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return Verdict(code) if code in list(Verdict) else Verdict.UNKNOWN


def _is_close(expected: Any, traced: Any) -> bool:
    if expected.shape != traced.shape or not (expected.is_floating_point() or expected.is_complex()):
        return bool(torch.equal(expected, traced))
    # Another path may round differently.
    scale = float(expected.abs().nan_to_num(0, 0).max()) if expected.numel() else 0
    tolerance = scale * torch.finfo(expected.dtype).eps ** 0.5
    return bool(torch.allclose(expected, traced.to(expected.dtype), 0, tolerance, equal_nan=True))

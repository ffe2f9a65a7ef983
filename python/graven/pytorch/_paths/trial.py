"""Whether a module and its trace give the same results at some sizes."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cache, partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._lowerings.movement import squeezed_axes
from .._node import name_of
from .example import Example, Sizes
from .isolation import Effects, effects_of, gpus_of
from .variants import LAST_RESORT, Variant, disturbed_weights


class Verdict(Enum):
    SAME = auto()
    DIFFERENT = auto()
    UNKNOWN = auto()  # There were no results to compare.


class Trials:
    def __init__(self, module: Any, program: Any, example: Example) -> None:
        self.gpus = gpus_of(module, example.inputs)
        self._module, self._traced, self._example = module, _as_imported(program), example
        self._disturbed_weights = disturbed_weights(module)
        self._at_usual_sizes = cache(partial(self._compare, {}))

    def verdict(self, small: Sizes, variants: Sequence[Variant], only_squeezes: bool = False) -> Verdict:
        verdict = Verdict.UNKNOWN
        for variant in variants:
            found = self._compare(small, variant, only_squeezes)
            # A difference that is there at the usual sizes too says nothing about the small ones.
            if (
                found == Verdict.DIFFERENT
                and self._at_usual_sizes(variant, only_squeezes) != Verdict.DIFFERENT
            ):
                return found
            if found == Verdict.SAME:
                verdict = found
        if verdict == Verdict.UNKNOWN and LAST_RESORT not in variants:
            return self.verdict(small, [LAST_RESORT], only_squeezes)
        return verdict

    def _compare(self, small: Sizes, variant: Variant, only_squeezes: bool) -> Verdict:
        inputs, weights = self._example.resized(self._example.sizes_at(small, variant.is_larger)), {}
        if variant.change:
            inputs = pytree.tree_map_only(torch.Tensor, variant.change, inputs)
            weights = self._disturbed_weights
        arguments = self._example.as_arguments(inputs)
        eager = effects_of(self._module, arguments, weights, self.gpus)
        if eager is None:
            return Verdict.UNKNOWN
        traced = effects_of(self._traced, arguments, weights, self.gpus)
        if traced is not None:
            return Verdict.SAME if _are_alike(eager, traced, only_squeezes) else Verdict.DIFFERENT
        if 0 not in small.values():
            return Verdict.UNKNOWN
        # PyTorch refuses such as the maximum of nothing, to which Graven gives a value.
        return Verdict.DIFFERENT if any(x.numel() for x in eager.results) else Verdict.SAME


def _are_alike(eager: Effects, traced: Effects, only_squeezes: bool) -> bool:
    def tensors_of(effects: Effects) -> list[Any]:
        # The rank of a result is fixed, so it may keep an axis that PyTorch drops.
        results = [x.squeeze() if only_squeezes else x for x in effects.results]
        return results + effects.inputs + [effects.buffers[name] for name in common]

    common = eager.buffers.keys() & traced.buffers.keys()
    expected, actual = tensors_of(eager), tensors_of(traced)
    return len(expected) == len(actual) and all(map(_is_close, expected, actual))


def _is_close(expected: Any, traced: Any) -> bool:
    if expected.shape != traced.shape or not (expected.is_floating_point() or expected.is_complex()):
        return bool(torch.equal(expected, traced))
    # Another path may round differently.
    scale = float(expected.abs().nan_to_num(0, 0).max()) if expected.numel() else 0
    tolerance = scale * torch.finfo(expected.dtype).eps ** 0.5
    return bool(torch.allclose(expected, traced.to(expected.dtype), 0, tolerance, equal_nan=True))


def _as_imported(program: Any) -> Any:
    """The program as a module that squeezes only the axes which it did in the trace."""
    module = program.module(check_guards=False)
    module.validate_inputs = False  # A run checks the ranges itself.
    for part in module.modules():  # Branches and loops have graphs of their own.
        if isinstance(part, torch.fx.GraphModule):
            for node in part.graph.nodes:
                if name_of(node.target).partition(".")[0] in ("squeeze", "squeeze_"):
                    x, *dims = node.args
                    axes = squeezed_axes(x.meta["val"].shape, *dims)
                    node.target, node.args = torch.ops.aten.squeeze.dims, (x, axes)
            part.recompile()
    return module

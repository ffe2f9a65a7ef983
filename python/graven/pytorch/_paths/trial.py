"""Whether a module and its trace give the same results for an example."""

import faulthandler
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from .._lowerings.movement import squeezed_axes
from .._node import name_of


def as_imported(program: Any) -> Any:
    """As a module that squeezes only the axes which it did in the trace."""
    module = program.module(check_guards=False)
    for node in module.graph.nodes:
        if name_of(node.target).partition(".")[0] in ("squeeze", "squeeze_"):
            x, *dims = node.args
            axes = squeezed_axes(x.meta["val"].shape, *dims)
            node.target, node.args = torch.ops.aten.squeeze.dims, (x, axes)
    module.recompile()
    return module


class Trial(NamedTuple):
    module: Any
    imported: Any
    is_empty: bool
    only_squeezes: bool

    def disagrees(self, example: Any) -> bool:
        examples = list(_variants_of(example))

        def test() -> bool:
            return any(map(self._differs, examples))

        # Some of PyTorch's CPU kernels crash on empty tensors. A child process could not use the GPU.
        return _holds_in_child(test) if self.is_empty and not _gpus_of(self.module, examples) else test()

    def _differs(self, example: Any) -> bool:
        try:
            expected = _results(self.module, example)
        except Exception:  # There is no result to be wrong about.
            return False
        try:
            traced = _results(self.imported, example)
        except Exception:  # PyTorch refuses such as the maximum of nothing, to which Graven gives a value.
            return self.is_empty and any(x.numel() > 0 for x in expected)
        if self.only_squeezes:  # The rank of a result is fixed, so it may keep an axis that PyTorch drops.
            expected, traced = ([x.squeeze() for x in results] for results in (expected, traced))
        return len(expected) != len(traced) or not all(map(_is_close, expected, traced))


def _gpus_of(module: Any, example: Any) -> list[Any]:
    values = pytree.tree_leaves((example, [vars(part) for part in module.modules()]))
    return list({x.device for x in values if isinstance(x, torch.Tensor) and x.is_cuda})


def _holds_in_child(test: Callable[[], bool]) -> bool:
    """False if it crashes."""
    child = os.fork()
    if child == 0:
        holds = False
        try:
            faulthandler.disable()
            torch.set_num_threads(1)  # The parent's threads are not here.
            holds = test()
        finally:
            os._exit(0 if holds else 1)
    return os.waitpid(child, 0)[1] == 0


@contextmanager
def attributes_restored(module: Any) -> Iterator[None]:
    attributes = [(vars(part), dict(vars(part))) for part in module.modules()]
    try:
        yield
    finally:
        for current, before in attributes:
            current.clear()
            current.update(before)


def _results(module: Any, example: Any) -> list[Any]:
    """Leaves the module, the example and the random numbers as they were."""
    buffers, (args, kwargs) = pytree.tree_map_only(
        torch.Tensor, torch.clone, (dict(module.named_buffers()), example)
    )
    with attributes_restored(module), torch.no_grad(), torch.random.fork_rng(_gpus_of(module, example)):
        results = torch.func.functional_call(module, buffers, args, kwargs)
    return [
        torch.as_tensor(x) for x in pytree.tree_leaves(results) if isinstance(x, torch.Tensor | int | float)
    ]


def _is_close(expected: Any, traced: Any) -> bool:
    if expected.shape != traced.shape or not (expected.is_floating_point() or expected.is_complex()):
        return bool(torch.equal(expected, traced))
    # Another path may round differently.
    scale = float(expected.abs().nan_to_num(0, 0).max()) if expected.numel() else 0
    tolerance = scale * torch.finfo(expected.dtype).eps ** 0.5
    return bool(torch.allclose(expected, traced.to(expected.dtype), 0, tolerance, equal_nan=True))


def _variants_of(example: Any) -> Iterator[Any]:
    """Itself, and with other values, since zeros would hide most differences."""
    yield example
    leaves, structure = pytree.tree_flatten(example)
    disturbed = [_disturbed(x) for x in leaves]
    if any(new is not old for new, old in zip(disturbed, leaves, strict=True)):
        yield pytree.tree_unflatten(disturbed, structure)


def _disturbed(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return x
    if x.is_floating_point():
        return x + torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x)
    return x if x.any() else torch.ones_like(x)  # Other values might be no valid indices.

"""PyTorch spells out the operators that have no lowering, and leaves the others whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

from . import _fast_paths
from ._node import COMPLEX_LOWERINGS, LOWERINGS, name_of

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
    return program.run_decompositions({**table, aten.instance_norm.default: _instance_norm})

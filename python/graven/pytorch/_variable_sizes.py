"""Lets sizes vary where PyTorch's own code would fix them at the example's, or bound them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch._library.fake_impl import FakeImplCtx
from torch.nn import functional
from torch.utils import _pytree as pytree


def _varies(*values: Any) -> bool:
    return any(isinstance(each, torch.SymInt | torch.SymFloat) for each in pytree.tree_leaves(values))


def _as_tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    return torch._refs.tensor(data, dtype=dtype, device=device) if _varies(data) else NotImplemented


def _linspace(start: Any, end: Any, steps: Any, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
    if not _varies(start, end, steps) or any(rest.values()):
        return NotImplemented
    dtype = dtype or torch.get_default_dtype()
    exact = dtype if dtype == torch.float32 else torch.float64
    positions = torch.arange(steps, dtype=exact, device=device)
    first, last = (torch.zeros((), dtype=exact, device=device) + bound for bound in (start, end))
    if not dtype.is_floating_point:
        first, last = first.trunc(), last.trunc()
    gaps = torch.sym_max(steps - 1, 1)
    step = (last - first) / gaps
    # Each half counts from its own end, so that both ends are exact.
    is_early = positions < torch.sym_max(steps // 2, 1)
    return torch.where(is_early, first + step * positions, last - step * (gaps - positions)).to(dtype)


def _affine_grid(theta: Any, size: Any, align_corners: bool | None = None) -> Any:
    if not _varies(*size[2:]):
        return NotImplemented

    def centers(extent: Any) -> Any:
        doubled = 2 * torch.arange(extent, dtype=theta.dtype, device=theta.device) - (extent - 1)
        return doubled / (torch.sym_max(extent - 1, 1) if align_corners else extent)

    coordinates = torch.meshgrid(*map(centers, size[2:]), indexing="ij")
    points = torch.stack([*reversed(coordinates), torch.ones_like(coordinates[0])], -1)
    return (points.flatten(0, -2) @ theta.mT).unflatten(1, size[2:])


def _one_hot(tensor: Any, num_classes: Any = -1) -> Any:
    if not _varies(num_classes):
        return NotImplemented
    return (tensor[..., None] == torch.arange(num_classes, device=tensor.device)).long()


def _take_along_dim(input: Any, indices: Any, dim: int | None = None) -> Any:
    if dim is None or not _varies(*input.shape, *indices.shape):
        return NotImplemented
    shapes = [list(each.shape) for each in (input, indices)]
    for shape in shapes:
        shape[dim] = 1
    common = list(torch.broadcast_shapes(*shapes))
    common[dim] = -1
    return input.expand(common).gather(dim, indices.expand(common))


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch.as_tensor: _as_tensor,
    torch.linspace: _linspace,
    functional.affine_grid: _affine_grid,
    torch.affine_grid_generator: _affine_grid,
    functional.one_hot: _one_hot,
    torch.take_along_dim: _take_along_dim,
    torch.Tensor.take_along_dim: _take_along_dim,
}


class VariableSizes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _REPLACEMENTS and "out" not in kwargs:
            result = _REPLACEMENTS[function](*args, **kwargs)
            if result is not NotImplemented:
                return result
        return function(*args, **kwargs)


def results_of_any_size() -> AbstractContextManager[Any]:
    """The older call, which torchvision's nms makes, has a program assert two elements or more."""
    return mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size)

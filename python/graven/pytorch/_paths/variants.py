"""Other values for an example, since its zeros or its mask of ones would hide most differences."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch


def _with_noise(x: Any) -> Any:
    return x + torch.rand(x.shape, generator=torch.Generator().manual_seed(0)).to(x)


def _disturbed(x: Any) -> Any:
    """Integers stay valid as indices, lengths and masks."""
    if x.is_floating_point() or x.is_complex():
        return _with_noise(x)
    if not x.any():
        return torch.ones_like(x)
    if x.dtype != torch.bool and x.max() > 1:
        return x - x // 2
    padded = x.clone()
    if x.ndim > 0:
        padded[..., (x.shape[-1] + 1) // 2 :] = 0
    return padded


def _with_first_indices(x: Any) -> Any:
    if x.is_floating_point() or x.is_complex():
        return _with_noise(x)
    return x if x.dtype == torch.bool else torch.zeros_like(x)


def disturbed_weights(module: Any) -> dict[str, Any]:
    """New values for the parameters that are all zeros, as gates often start."""
    return {
        name: _with_noise(x.detach()) / 8
        for name, x in module.named_parameters()
        if x.is_floating_point() and not x.is_meta and not x.any()
    }


class Variant(NamedTuple):
    change: Callable[[Any], Any] | None = None  # Of each input tensor.
    is_larger: bool = False  # By one step of each variable that is not small.


AS_GIVEN, DISTURBED, LARGER = Variant(), Variant(_disturbed), Variant(_disturbed, is_larger=True)
# Where all others fail, since an index may point past the end of what was cut.
LAST_RESORT = Variant(_with_first_indices)

"""Spells out the kernels that nn.MultiheadAttention and nn.TransformerEncoderLayer call in inference."""

from typing import Any

import torch
from torch.nn import functional

_KEY_PADDING = 1  # The type of a mask of (batch, keys).


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    output_weight: Any,
    output_bias: Any,
    mask: Any = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    projections = map(functional.linear, (query, key, value), weight.chunk(3), bias.chunk(3))
    q, k, v = (each.unflatten(-1, (heads, width // heads)).transpose(1, 2) for each in projections)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        is_hidden = mask[:, None, None] if mask_type == _KEY_PADDING and mask.ndim == 2 else mask
        scores = scores.masked_fill(is_hidden.bool(), -torch.inf)
    weights = scores.softmax(-1)
    y = functional.linear((weights @ v).transpose(1, 2).flatten(2), output_weight, output_bias)
    return y, y.new_empty(0) if not needs_weights else weights.mean(1) if averages_weights else weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    projections, (uses_gelu, normalizes_first, epsilon), norms, dense = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:15],
    )
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Any) -> Any:
        operands: tuple[Any, ...] = (y, y, y, width, heads, *projections, mask, False, False, mask_type)
        return _attention(*operands)[0]

    def feed_forward(y: Any) -> Any:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *dense[:2])), *dense[2:])

    for block, affine in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if normalizes_first:
            x = x + block(functional.layer_norm(x, (width,), *affine, epsilon))
        else:
            x = functional.layer_norm(x + block(x), (width,), *affine, epsilon)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}

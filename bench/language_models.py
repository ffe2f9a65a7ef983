"""Exports transformers from PyTorch, with their variable lengths."""

from pathlib import Path

import torch
import transformers
from torch import Tensor, nn


def additive_mask(attended: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.where(attended, 0.0, torch.finfo(dtype).min).to(dtype)


class DecoderStep(nn.Module):  # type: ignore[misc]
    """Takes the keys and values of each layer as inputs, and gives the longer ones as outputs."""

    def __init__(self, network: nn.Module, is_greedy: bool) -> None:
        """If it `is_greedy`, it gives the likeliest next token in place of the logits."""
        super().__init__()
        self.network, self.is_greedy = network, is_greedy

    def forward(self, ids: Tensor, attention_mask: Tensor, positions: Tensor, *past: Tensor) -> list[Tensor]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        is_earlier = torch.arange(attention_mask.shape[1], device=ids.device) <= positions[:, None, :, None]
        mask = additive_mask(is_earlier & attention_mask[:, None, None, :].bool(), self.network.dtype)
        inputs = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
        logits = self.network(ids, **inputs, logits_to_keep=1 if self.is_greedy else 0).logits
        result = logits.argmax(-1) if self.is_greedy else logits
        return [result, *(each for layer in cache.layers for each in (layer.keys, layer.values))]


def export_decoder(name: str, path: Path) -> None:
    export_step(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), path)


def export_step(network: nn.Module, path: Path, is_greedy: bool = False) -> None:
    step, config = DecoderStep(network, is_greedy), network.config
    names = [f"{layer}.{kind}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    axes = {
        "input_ids": {0: "batch", 1: "tokens"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "tokens"},
        **{f"past_key_values.{each}": {0: "batch", 2: "past"} for each in names},
    }
    with network.device:
        ids = torch.ones(2, 3, dtype=torch.long)
        shape = (2, config.num_key_value_heads, 4, config.head_dim)
        past = [torch.zeros(shape, dtype=network.dtype) for _ in names]
        example = (ids, torch.ones(2, 7, dtype=torch.long), ids.clone(), *past)
    outputs = ["next_token" if is_greedy else "logits", *(f"present.{each}" for each in names)]
    torch.onnx.export(
        step,
        example,
        str(path),
        input_names=list(axes),
        output_names=outputs,
        dynamic_axes=axes,
        dynamo=False,
    )


class Encoder(nn.Module):  # type: ignore[misc]
    """BERT-base, with seeded weights."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.network = transformers.BertModel(transformers.BertConfig()).eval()

    def forward(self, ids: Tensor, attention_mask: Tensor) -> Tensor:
        mask = additive_mask(attention_mask[:, None, None, :].bool())
        hidden: Tensor = self.network(ids, attention_mask=mask).last_hidden_state
        return hidden


def export_encoder(encoder: Encoder, path: Path) -> None:
    axes = {name: {0: "batch", 1: "tokens"} for name in ("input_ids", "attention_mask")}
    example = tuple(torch.ones(2, 9, dtype=torch.long) for _ in axes)
    torch.onnx.export(
        encoder, example, path, input_names=list(axes), output_names=["y"], dynamic_axes=axes, dynamo=False
    )

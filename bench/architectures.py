"""Networks of many kinds with seeded weights. Each takes one tensor, and gives one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn
from torch.nn import functional

IMAGE = (3, 224, 224)
TOKENS = 128


@dataclass
class Architecture:
    build: Callable[[], nn.Module]
    sample: tuple[int, ...] = IMAGE  # The input's shape, less its batch.
    large_batch: int = 64
    takes_tokens: bool = False

    def input(self, batch: int) -> Tensor:
        shape = (batch, *self.sample)
        return torch.randint(10, 1000, shape) if self.takes_tokens else torch.randn(shape)

    def seeded(self, device: str) -> nn.Module:
        """As in models.seeded_network, no weight is zero and BatchNorm has seen a batch."""
        torch.manual_seed(0)
        network = self.build().to(device).eval()
        for parameter in network.parameters():
            if parameter.ndim > 1 and not parameter.any():
                nn.init.normal_(parameter, std=0.02)
        for module in network.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
                module.train().momentum = 1.0
        with torch.no_grad():
            network(self.input(min(self.large_batch, 16)).to(device))
        return network.eval()


class Adapted(nn.Module):  # type: ignore[misc]
    def __init__(self, network: nn.Module, call: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, x: Tensor) -> Tensor:
        return self.call(self.network, x)


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU(), nn.Conv2d(channels, outputs, 3, padding=1))
            for channels in (inputs, outputs)
        )
        self.time = nn.Linear(UNet.TIME, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        return self.second(self.first(x) + self.time(time)[:, :, None, None]) + self.skip(x)


class UNet(nn.Module):  # type: ignore[misc]
    """In the manner of diffusion models. The mean of the input stands for the time step."""

    TIME, WIDTHS, HEADS = 128, (128, 256, 320), 4

    def __init__(self) -> None:
        super().__init__()
        widths, back = self.WIDTHS, self.WIDTHS[::-1]
        self.time = nn.Sequential(nn.Linear(4, self.TIME), nn.SiLU())
        self.enter = nn.Conv2d(4, widths[0], 3, padding=1)
        self.down = nn.ModuleList(map(Residual, (widths[0], *widths), widths))
        self.shrink = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in widths)
        self.attention = nn.MultiheadAttention(back[0], self.HEADS, batch_first=True)
        self.up = nn.ModuleList(Residual(a + b, b) for a, b in zip((back[0], *back), back, strict=False))
        self.leave = nn.Sequential(
            nn.GroupNorm(32, widths[0]), nn.SiLU(), nn.Conv2d(widths[0], 4, 3, padding=1)
        )

    def forward(self, x: Tensor) -> Tensor:
        time, x, skips = self.time(x.mean((2, 3))), self.enter(x), []
        for block, shrink in zip(self.down, self.shrink, strict=True):
            skips.append(block(x, time))
            x = shrink(skips[-1])
        pixels = x.flatten(2).transpose(1, 2)
        x = x + self.attention(pixels, pixels, pixels, need_weights=False)[0].transpose(1, 2).reshape(x.shape)
        for block in self.up:
            x = block(torch.cat([functional.interpolate(x, scale_factor=2.0), skips.pop()], 1), time)
        return self.leave(x)


def segmenter(name: str) -> nn.Module:
    return Adapted(torchvision.models.get_model(name, weights_backbone=None), lambda net, x: net(x)["out"])


def detector(name: str) -> nn.Module:
    """Up to the boxes of all anchors."""

    def scores_and_boxes(network: Any, x: Tensor) -> Tensor:  # noqa: ANN401
        return torch.cat(list(network.head(list(network.backbone(x).values())).values()), 2)

    return Adapted(torchvision.models.get_model(name, weights_backbone=None), scores_and_boxes)


def transformer(kind: str, **settings: object) -> Any:  # noqa: ANN401
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **settings))


def encoder(kind: str, **settings: object) -> nn.Module:
    network = transformer(kind, **settings)
    return Adapted(network.encoder if kind == "whisper" else network, lambda net, x: net(x)[0])


def decoder(kind: str, **settings: object) -> nn.Module:
    """Reads a prompt."""

    def hidden_states(network: Any, ids: Tensor) -> Tensor:  # noqa: ANN401
        mask = torch.full((1, 1, TOKENS, TOKENS), -torch.inf, dtype=network.dtype, device=ids.device).triu(1)
        return network(ids, attention_mask=mask, use_cache=False)[0]

    return Adapted(transformer(kind, **settings), hidden_states)


def text(build: Callable[..., nn.Module], kind: str, **settings: object) -> Architecture:
    return Architecture(partial(build, kind, **settings), (TOKENS,), 32, takes_tokens=True)


TORCHVISION = [
    "resnet50",
    "mobilenet_v2",
    "mobilenet_v3_large",
    "efficientnet_b0",
    "efficientnet_v2_s",
    "densenet121",
    "regnet_y_800mf",
    "shufflenet_v2_x1_0",
    "convnext_tiny",
    "swin_t",
    "vit_b_16",
    "squeezenet1_1",
]
TIMM = [
    "mobilevit_s",
    "levit_192",
    "mixer_s16_224",
    "poolformer_s12",
    "ghostnet_100",
    "repvgg_a2",
    "pvt_v2_b1",
    "resnetv2_50d_gn",
    "res2net50_26w_4s",
]
SMALL_WHISPER = {"d_model": 768, "encoder_layers": 12, "encoder_attention_heads": 12, "encoder_ffn_dim": 3072}

ARCHITECTURES = {
    **{name: Architecture(partial(torchvision.models.get_model, name)) for name in TORCHVISION},
    **{name: Architecture(partial(timm.create_model, name)) for name in TIMM},
    **{
        name: Architecture(partial(segmenter, name), (3, 512, 512), 8)
        for name in ("fcn_resnet50", "deeplabv3_mobilenet_v3_large")
    },
    **{
        name: Architecture(partial(detector, name), (3, 320, 320), 16)
        for name in ("retinanet_resnet50_fpn_v2", "ssdlite320_mobilenet_v3_large")
    },
    **{
        name: Architecture(partial(torchvision.models.get_model, name), (3, 16, 112, 112), 8)
        for name in ("r3d_18", "r2plus1d_18")
    },
    "whisper_small_encoder": Architecture(
        partial(encoder, "whisper", decoder_layers=0, **SMALL_WHISPER), (80, 3000), 4
    ),
    "wav2vec2_base": Architecture(partial(encoder, "wav2vec2"), (80000,), 8),
    "bert_base": text(encoder, "bert"),
    "tiny_bert": text(encoder, "bert", hidden_size=312, num_hidden_layers=4, intermediate_size=1200),
    "gpt2": text(decoder, "gpt2"),
    "llama": text(
        decoder,
        "llama",
        hidden_size=1024,
        intermediate_size=2816,
        num_hidden_layers=6,
        num_attention_heads=16,
    ),
    "unet": Architecture(UNet, (4, 64, 64), 16),
}

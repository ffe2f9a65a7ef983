"""Exports the networks that models.py does not. Usage: networks.py NAME FILE.onnx"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import detectors
import torch
import torchvision
from torch import Tensor, nn

Axes = dict[str, dict[int, str]]


class Function(nn.Module):  # type: ignore[misc]
    """A function as a module that owns its layers."""

    def __init__(self, forward: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.function = forward

    def forward(self, x: Tensor) -> object:
        return self.function(x)


def block(channels: int, width: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(channels, width, 3, stride, 1)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.SiLU())


def unet() -> tuple[nn.Module, Tensor, Axes]:
    """Goes up once by a transposed convolution and once by interpolation, and takes odd sizes."""
    down = [block(3, 16), block(16, 32), block(32, 64)]
    up = [block(64, 32), block(48, 16)]
    transposed, head = nn.ConvTranspose2d(64, 32, 2, 2), nn.Conv2d(16, 2, 1)

    def forward(x: Tensor) -> Tensor:
        full = down[0](x)
        half = down[1](nn.functional.max_pool2d(full, 2))
        y = transposed(down[2](nn.functional.max_pool2d(half, 2)))
        y = nn.functional.pad(y, [0, half.shape[3] - y.shape[3], 0, half.shape[2] - y.shape[2]])
        y = nn.functional.interpolate(up[0](torch.cat([half, y], 1)), size=full.shape[2:], mode="bilinear")
        return head(up[1](torch.cat([full, y], 1)))

    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    return Function(forward, *down, *up, transposed, head), torch.randn(2, 3, 32, 32), axes


def lstm() -> tuple[nn.Module, Tensor, Axes]:
    network = nn.LSTM(40, 64, num_layers=2, bidirectional=True, batch_first=True)
    return network, torch.randn(1, 9, 40), {"x": {0: "batch", 1: "length"}}


def detector() -> tuple[nn.Module, Tensor, Axes]:
    """Predicts a box and three class scores per cell, then filters them by score and by overlap."""
    body = nn.Sequential(block(3, 16, 2), block(16, 32, 2), block(32, 64, 2), nn.Conv2d(64, 7, 1))

    def forward(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cells = body(x)[0].permute(1, 2, 0)
        grid = torch.meshgrid(torch.arange(cells.shape[0]), torch.arange(cells.shape[1]), indexing="ij")
        centres = (torch.stack(grid, -1) + cells[..., :2].sigmoid()).reshape(-1, 2) * 8
        sizes = cells[..., 2:4].exp().reshape(-1, 2) * 12
        scores, labels = cells[..., 4:].sigmoid().reshape(-1, 3).max(1)
        likely = scores > 0.55
        boxes = torch.cat([centres - sizes, centres + sizes], 1)[likely]
        kept = torchvision.ops.nms(boxes, scores[likely], 0.4)[:100]
        return boxes[kept], scores[likely][kept], labels[likely][kept]

    return Function(forward, body), torch.randn(1, 3, 64, 64), {"x": {2: "height", 3: "width"}}


def pretrained_vit() -> tuple[nn.Module, Tensor, Axes]:
    from transformers import AutoModelForImageClassification

    network = AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Function(lambda x: network(x).logits, network), torch.randn(2, 3, 224, 224), {"x": {0: "batch"}}


def whisper_encoder() -> tuple[nn.Module, Tensor, Axes]:
    from transformers import AutoModel

    network = AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return Function(lambda x: network(x)[0], network), torch.randn(1, 80, 3000), {"x": {0: "batch"}}


def pretrained_resnet18() -> tuple[nn.Module, Tensor, Axes]:
    import timm

    network = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return network, torch.randn(1, 3, 224, 224), {"x": {0: "batch"}}


def dinov2() -> tuple[nn.Module, Tensor, Axes]:
    from transformers import AutoModel

    network = AutoModel.from_pretrained("facebook/dinov2-small")
    return Function(lambda x: network(x)[0], network), torch.randn(1, 3, 224, 224), {"x": {0: "batch"}}


def detr() -> tuple[nn.Module, Tensor, Axes]:
    from transformers import AutoModelForObjectDetection

    network = AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Function(lambda x: network(x)[:2], network), torch.randn(1, 3, 320, 480), {}


def distilbert() -> tuple[nn.Module, Tensor, Axes]:
    from transformers import AutoModel

    network = AutoModel.from_pretrained("distilbert/distilbert-base-uncased")
    axes = {"x": {0: "batch", 1: "tokens"}}
    return Function(lambda x: network(x)[0], network), torch.ones(2, 9, dtype=torch.long), axes


def wav2vec2() -> tuple[nn.Module, Tensor, Axes]:
    from transformers import AutoModelForCTC

    network = AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Function(lambda x: network(x).logits, network), torch.randn(1, 8000), {"x": {1: "samples"}}


def yolo11n() -> tuple[nn.Module, Tensor, Axes]:
    """Seeded, with the statistics of one batch, so that its activations do not fade."""
    from ultralytics import settings
    from ultralytics.nn.tasks import DetectionModel

    settings.update({"sync": False})
    network = DetectionModel("yolo11n.yaml", verbose=False).train()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.constant_(module.weight, 0.5)
    with torch.no_grad():
        network(nn.functional.interpolate(torch.rand(4, 3, 40, 40), 320, mode="bilinear"))
    network.model[-1].export, network.model[-1].format = True, "onnx"
    return network.eval().fuse(verbose=False), torch.rand(1, 3, 640, 640), {}


def torchvision_detector(name: str) -> tuple[nn.Module, Tensor, Axes]:
    return detectors.Detector(name), torch.rand(3, 240, 300), {"x": {1: "height", 2: "width"}}


NETWORKS = {each.__name__: each for each in (unet, lstm, detector, pretrained_vit, whisper_encoder)}
NETWORKS |= {
    each.__name__: each for each in (pretrained_resnet18, dinov2, detr, distilbert, wav2vec2, yolo11n)
}
NETWORKS |= {name: partial(torchvision_detector, name) for name in detectors.OPTIONS}

if __name__ == "__main__":
    torch.manual_seed(0)
    module, example, dynamic_axes = NETWORKS[sys.argv[1]]()
    torch.onnx.export(
        module.eval(), (example,), sys.argv[2], input_names=["x"], dynamic_axes=dynamic_axes, dynamo=False
    )

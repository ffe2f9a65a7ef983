"""torchvision's detectors, whole: from an image of any size to its boxes. Their weights are seeded."""

from typing import Any

import torch
import torchvision
from torch import Tensor, nn

SMALL = {"min_size": 224, "max_size": 320}
FEW_REGIONS = {"rpn_post_nms_top_n_test": 40, "box_detections_per_img": 10, "num_classes": 5, **SMALL}
OPTIONS: dict[str, dict[str, Any]] = {
    "fasterrcnn_resnet50_fpn": FEW_REGIONS,
    "maskrcnn_resnet50_fpn": FEW_REGIONS,
    "keypointrcnn_resnet50_fpn": FEW_REGIONS | {"box_detections_per_img": 3},
    "retinanet_resnet50_fpn": {"num_classes": 5, "score_thresh": 0.0, "detections_per_img": 10, **SMALL},
    "fcos_resnet50_fpn": {"num_classes": 5, "score_thresh": 0.0, "detections_per_img": 10, **SMALL},
    "ssdlite320_mobilenet_v3_large": {"num_classes": 5, "detections_per_img": 10},
}


class Detector(nn.Module):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self.network = torchvision.models.get_model(name, weights_backbone=None, **OPTIONS[name]).eval()
        self.take_statistics()

    def take_statistics(self) -> None:
        """With ordinary activations and weak residual branches, rounding reorders no scores."""
        for name, module in self.named_modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train().momentum = 1.0
                nn.init.constant_(module.weight, 0.05 if name.endswith("bn3") else 0.5)
            if isinstance(module, nn.Conv2d) and module.weight.std() < 0.011 and module.in_channels <= 256:
                nn.init.normal_(module.weight, std=0.02)
        with torch.no_grad():
            self.network(list(torch.rand(4, 3, 224, 224)))
        self.eval()

    def forward(self, x: Tensor) -> list[Tensor]:
        return list(self.network([x])[0].values())

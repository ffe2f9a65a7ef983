"""Turns a pretrained ResNet into a feature extractor for raw pixels. It needs torch and timm."""

import numpy as np
import timm
import torch

import graven
from graven import ops

MEAN = np.array([123.675, 116.28, 103.53], np.float32)
DEVIATION = np.array([58.395, 57.12, 57.375], np.float32)


def relu_to_relu6(
    rewriter: graven.Rewriter, node: graven.Node, inputs: list[graven.Var]
) -> graven.Var | None:
    return ops.clip(inputs[0], 0, 6) if node.kind == "relu" else None


module = timm.create_model("resnet18.a1_in1k", pretrained=True)
network = graven.read(module, example_inputs=torch.zeros(2, 3, 224, 224), dynamic_shapes={"x": {0: "batch"}})
backbone = graven.rewrite(network.cut("layer3"), relu_to_relu6)

graph = graven.Graph()
pixels = graph.input("pixels", ["batch", 224, 224, 3], "uint8")
x = ((pixels.astype("float32") - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
graph.output("features", backbone(x)["layer3"])
graven.compile(graph, "features.gvn")  # This file needs nothing but libgraven_lite.

images = np.random.default_rng(0).integers(256, size=(3, 224, 224, 3), dtype=np.uint8)
features = graven.load("features.gvn").run({"pixels": images})["features"]

peer = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True, act_layer="relu6").eval()
expected = peer(torch.from_numpy((images - MEAN) / DEVIATION).permute(0, 3, 1, 2))[3].detach().numpy()
print(f"features {features.shape}, at most {abs(features - expected).max():.1e} from PyTorch's")

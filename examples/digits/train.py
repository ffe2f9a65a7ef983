"""Makes digits.onnx and samples.txt. Needs torch and scikit-learn.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak
(UCI Machine Learning Repository, CC BY 4.0): 1,797 images of 8x8 cells, each from 0 to 16.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 360
SAMPLES = 10


def block(inputs: int, outputs: int, size: int = 3, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def make_network() -> nn.Module:
    features = [block(1, 16), block(16, 32), nn.MaxPool2d(2), block(32, 32, groups=32), block(32, 64, size=1)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(64 * 4 * 4, 10))


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    order = torch.randperm(len(digits.target))
    images = torch.tensor(digits.images, dtype=torch.float32)[order, None]
    labels = torch.tensor(digits.target)[order]

    network = make_network()
    optimizer = torch.optim.Adam(network.parameters())
    for _ in range(12):
        for batch in (torch.randperm(len(labels) - HELD_OUT) + HELD_OUT).split(32):
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(network(images[batch]), labels[batch]))
            optimizer.step()

    model = nn.Sequential(network, nn.Softmax(1)).eval()
    correct = model(images[:HELD_OUT]).argmax(1) == labels[:HELD_OUT]
    print(f"{int(correct.sum())} of {HELD_OUT} held-out images are right")
    torch.onnx.export(
        model,
        (images[:2],),
        HERE / "digits.onnx",
        input_names=["images"],
        output_names=["probabilities"],
        dynamic_axes={"images": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,
    )
    rows = np.column_stack([labels[:SAMPLES], images[:SAMPLES].flatten(1)])
    np.savetxt(HERE / "samples.txt", rows, fmt="%d")


if __name__ == "__main__":
    main()

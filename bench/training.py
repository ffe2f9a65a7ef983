"""Times a ResNet-18 training step, SGD with momentum in float32, beside eager PyTorch."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from tables import print_head, print_row
from timing import interleaved_ms

import graven
from graven import ops, train

RATE, MOMENTUM = 0.01, 0.9


class Translator:
    """Builds a torchvision ResNet of basic blocks as a Graven graph, with the same weights."""

    def __init__(self, network: Any) -> None:  # noqa: ANN401
        self.graph = graven.Graph()
        self.states = {
            id(value): self.graph.state(name, value.detach()) for name, value in network.named_parameters()
        }
        x = ops.relu(self.layer(self.graph.input("x", ["batch", 3, 224, 224]), network.conv1, network.bn1))
        x = ops.pooling(x, window=[3, 3], strides=[2, 2], pads_begin=[1, 1], pads_end=[1, 1])
        for block in [*network.layer1, *network.layer2, *network.layer3, *network.layer4]:
            y = self.layer(ops.relu(self.layer(x, block.conv1, block.bn1)), block.conv2, block.bn2)
            x = ops.relu(y + (self.layer(x, *block.downsample) if block.downsample else x))
        weight, bias = self.states[id(network.fc.weight)], self.states[id(network.fc.bias)]
        logits = ops.matmul(x.mean((2, 3)), weight, transpose_b=True) + bias
        loss = train.cross_entropy(logits, self.graph.input("labels", ["batch"], "int64"))
        train.sgd(loss, self.states.values(), RATE, momentum=MOMENTUM)
        self.graph.output("loss", loss)

    def layer(self, x: graven.Var, convolution: Any, norm: Any) -> graven.Var:  # noqa: ANN401
        pads = convolution.padding
        filters, gamma, beta = (
            self.states[id(value)] for value in (convolution.weight, norm.weight, norm.bias)
        )
        y = ops.convolution(x, filters, strides=convolution.stride, pads_begin=pads, pads_end=pads)
        return train.batch_norm(y, gamma, beta, f"norm {id(norm)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    x, labels = torch.randn(options.batch, 3, 224, 224), torch.randint(1000, (options.batch,))

    def eager_step(layout: Any) -> Callable[[], float]:  # noqa: ANN401
        torch.manual_seed(0)
        network = torchvision.models.resnet18().to(options.device, memory_format=layout)
        optimizer = torch.optim.SGD(network.parameters(), RATE, MOMENTUM)

        def step() -> float:
            optimizer.zero_grad()
            logits = network(x.to(options.device, memory_format=layout))
            loss = torch.nn.functional.cross_entropy(logits, labels.to(options.device))
            torch.autograd.backward(loss)
            optimizer.step()
            return float(loss.detach())

        return step

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        graven.compile(Translator(torchvision.models.resnet18()).graph, Path(folder) / "step.gvn")
        model = graven.load(Path(folder) / "step.gvn", device=options.device, threads=options.threads)
    steps: list[Callable[[], float]] = [lambda: float(model.run({"x": x, "labels": labels})["loss"])]
    steps += [eager_step(torch.contiguous_format), eager_step(torch.channels_last)]
    losses = np.array([[step() for _ in range(2)] for step in steps])
    if not np.allclose(losses, losses[1], rtol=1e-3):
        raise SystemExit(f"the losses of the first steps differ: {losses.tolist()}")

    times = interleaved_ms(steps, options.seconds)
    title = f"Batch {options.batch} on {options.device}, median ms, PyTorch {torch.__version__}."
    print_head(title, "Graven", "PyTorch", "PyTorch, channels last", "Speed-up")
    print_row(*(f"{value:.1f}" for value in times), f"{min(times[1:]) / times[0]:.2f}")


if __name__ == "__main__":
    main()

"""Times Graven's int8 beside its float16 on an NVIDIA GPU."""

import argparse
from pathlib import Path

import gpu_engines
import numpy as np
import torch
from gpu_engines import command
from models import FOLDER, seeded_network
from tables import print_head, print_row

FILES = FOLDER / "gpu_int8"
SECONDS = 2


def measure(name: str, batches: list[int]) -> None:
    network = seeded_network(name, "cuda")
    stem = FILES / name
    samples = FILES / "samples"
    samples.mkdir(parents=True, exist_ok=True)
    np.save(samples / "0.npy", torch.randn(8, 3, 224, 224).numpy())
    gpu_engines.export(network, torch.randn(2, 3, 224, 224).cuda(), Path(f"{stem}.onnx"))
    command("compile", f"{stem}.onnx", "-o", f"{stem}.fp16.gvn", "--precision=fp16")
    command("compile", f"{stem}.onnx", "-o", f"{stem}.int8.gvn", "--precision=int8", "--calibrate", samples)
    for batch in batches:
        x = torch.randn(batch, 3, 224, 224).cuda()
        with torch.no_grad():
            like = network(x)
        runs: dict[str, gpu_engines.Run] = {}
        for precision in ("int8", "fp16"):
            plain, tuned = Path(f"{stem}.{precision}.gvn"), Path(f"{stem}.{precision}-{batch}.gvn")
            command("tune", plain, "-o", tuned, "--device=cuda", f"--shape=x={batch}x3x224x224")
            runs |= {
                precision: gpu_engines.graven(tuned, x, like),
                f"untuned {precision}": gpu_engines.graven(plain, x, like),
            }
        ms = gpu_engines.synchronized_ms(runs, SECONDS)
        print_row(name, batch, *(f"{value:.3f}" for value in ms.values()), f"{ms['fp16'] / ms['int8']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet50", "mobilenet_v2"], help="torchvision names")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    options = parser.parse_args()
    title = f"{torch.cuda.get_device_name()}, median ms."
    print_head(title, "Model", "Batch", "int8, tuned", "Untuned", "float16, tuned", "Untuned", "Speed-up")
    for name in options.models:
        measure(name, options.batches)


if __name__ == "__main__":
    main()

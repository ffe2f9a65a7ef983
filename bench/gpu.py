"""Times Graven beside PyTorch on an NVIDIA GPU in float16, and prints Markdown tables."""

import argparse
import copy
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from threading import Barrier, Lock
from typing import Any

import gpu_engines
import torch
from chart import speedup_chart
from models import FOLDER, seeded_network
from tables import print_head, print_row

MODELS = ["resnet50", "mobilenet_v2", "efficientnet_b0", "vit_b_16"]
FILES = FOLDER / "gpu"
SECONDS = 2


@dataclass
class Result:
    ms: dict[str, float]
    errors: dict[str, float]
    tune_seconds: float
    start_seconds: float

    @property
    def peer_ms(self) -> float:
        return min(self.ms["eager"], self.ms.get("compiled", self.ms["eager"]))


def seconds_of_command(*words: object) -> float:
    start = time.perf_counter()
    gpu_engines.command(*words)
    return time.perf_counter() - start


def compile_files(network: Any, x: Any, stem: Path) -> None:  # noqa: ANN401
    gpu_engines.export(network, x[:2], Path(f"{stem}.onnx"))
    for precision in ("fp32", "fp16"):
        seconds_of_command(
            "compile", f"{stem}.onnx", "-o", f"{stem}.{precision}.gvn", f"--precision={precision}"
        )


def prepare_and_time(name: str, batch: int, peers: list[str], ready: Barrier, turn: Lock) -> Result:
    """The cases prepare side by side, which is slow, and then take turns on an otherwise idle GPU."""
    torch.backends.cudnn.allow_tf32 = False
    network = seeded_network(name, "cuda")
    x = torch.randn(batch, 3, 224, 224).cuda()
    with torch.no_grad():
        expected = copy.deepcopy(network).double()(x.double()).float()
    stem = FILES / f"{name}-{batch}"
    compile_files(network, x, stem)
    runs = {peer: gpu_engines.pytorch(copy.deepcopy(network), x, peer == "compiled") for peer in peers}
    runs |= {key: gpu_engines.graven(Path(f"{stem}.{key}.gvn"), x, expected) for key in ("fp32", "fp16")}
    errors = {key: float((run().float() - expected).norm() / expected.norm()) for key, run in runs.items()}
    ready.wait()
    with turn:
        flags = ["--device=cuda", f"--shape=x={batch}x3x224x224"]
        tune_seconds = seconds_of_command("tune", f"{stem}.fp16.gvn", "-o", f"{stem}.tuned.gvn", *flags)
        start_seconds = seconds_of_command("bench", f"{stem}.tuned.gvn", "--seconds=0", *flags)
        runs["tuned"] = gpu_engines.graven(Path(f"{stem}.tuned.gvn"), x, expected)
        errors["tuned"] = float((runs["tuned"]() - expected).norm() / expected.norm())
        del runs["fp32"]
        result = Result(gpu_engines.synchronized_ms(runs, SECONDS), errors, tune_seconds, start_seconds)
    ready.wait()  # A process that ends would disturb the others.
    return result


def measure(name: str, batch: int, peers: list[str], ready: Barrier, turn: Lock) -> Result:
    try:
        return prepare_and_time(name, batch, peers, ready, turn)
    except BaseException:
        ready.abort()
        raise


def report(results: dict[tuple[str, int], Result]) -> dict[str, list[float]]:
    title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, float16, median ms."
    print_head(title, "Model", "Batch", "Graven, tuned", "Untuned", "Eager", "`torch.compile`", "Speed-up")
    speedups = {}
    for (name, batch), result in results.items():
        speedup = result.peer_ms / result.ms["tuned"]
        speedups[f"{name}, {batch}"] = [speedup]
        times = (
            f"{result.ms[key]:.3f}" if key in result.ms else ""
            for key in ("tuned", "fp16", "eager", "compiled")
        )
        print_row(name, batch, *times, f"{speedup:.2f}")
    mean = geometric_mean(ratio for (ratio,) in speedups.values())
    print_row("**Geometric mean**", *[""] * 5, f"**{mean:.2f}**")

    title = "Relative L2 error against float64, and the seconds that whole processes take."
    print_head(
        title,
        "Model",
        "Batch",
        "float32",
        "float16",
        "PyTorch's float16",
        "`graven tune`",
        "Start and first runs",
    )
    for (name, batch), result in results.items():
        errors = (
            result.errors["fp32"],
            max(result.errors["fp16"], result.errors["tuned"]),
            result.errors["eager"],
        )
        print_row(
            name,
            batch,
            *(f"{error:.1e}" for error in errors),
            f"{result.tune_seconds:.1f}",
            f"{result.start_seconds:.1f}",
        )
    return {**speedups, "geometric mean": [mean]}


def is_accurate(errors: dict[str, float]) -> bool:
    return errors["fp32"] < 1e-4 and all(
        errors[key] < max(1e-2, 2 * errors["eager"]) for key in ("fp16", "tuned")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="torchvision names")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--eager-only", action="store_true", help="leave torch.compile out")
    parser.add_argument("--chart", type=Path, help="draw the speed-ups as SVG")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU")
    FILES.mkdir(parents=True, exist_ok=True)
    cases = [(name, batch) for name in options.models for batch in options.batches]
    peers = ["eager"] if options.eager_only else ["eager", "compiled"]
    spawn = multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(len(cases), spawn) as pool:
        shared = peers, manager.Barrier(len(cases)), manager.Lock()
        futures = {(name, batch): pool.submit(measure, name, batch, *shared) for name, batch in cases}
        if failures := {repr(error) for future in futures.values() if (error := future.exception())}:
            sys.exit("\n".join(failures))
        results = {case: future.result() for case, future in futures.items()}
    speedups = report(results)
    if options.chart:
        title = f"Graven's speed-up, float16, {torch.cuda.get_device_name()}"
        options.chart.write_text(
            speedup_chart(title, ["over PyTorch's faster mode, in a CUDA graph"], speedups)
        )
    if wrong := [case for case, result in results.items() if not is_accurate(result.errors)]:
        sys.exit(f"beyond the tolerance: {wrong}")


if __name__ == "__main__":
    main()

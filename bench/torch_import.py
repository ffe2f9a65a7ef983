"""Imports many architectures from torch.export with a dynamic batch.

Each must match eager PyTorch at two batch sizes, and run about as fast as the same model through ONNX.
"""

import argparse
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import timm
import torch
import torchvision
from architectures import ARCHITECTURES, Architecture, decoder, encoder, text
from tables import print_head, print_row
from timing import interleaved_ms

import graven

LARGEST_ERROR = 1e-4
LARGEST_SLOWDOWN = 1.05
BATCHES = (1, 3)  # It is traced with 2.
SMALL = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 4}

CASES = {
    **ARCHITECTURES,
    **{
        name: Architecture(partial(torchvision.models.get_model, name))
        for name in ("alexnet", "mnasnet1_0", "resnext50_32x4d")
    },
    **{
        name: Architecture(partial(timm.create_model, name))
        for name in ("deit_tiny_patch16_224", "edgenext_xx_small", "resnest14d", "tf_efficientnet_lite0")
    },
    **{kind: Architecture(partial(encoder, kind, **SMALL)) for kind in ("dinov2", "clip_vision_model")},
    **{kind: text(encoder, kind, **SMALL) for kind in ("roberta", "albert", "mpnet", "deberta-v2")},
    "distilbert": text(encoder, "distilbert", dim=256, hidden_dim=1024, n_layers=4, n_heads=4),
    "qwen3": text(decoder, "qwen3", **SMALL, num_key_value_heads=2, vocab_size=32000),
    "gpt_neox": text(decoder, "gpt_neox", **SMALL),
}


def loaded(source: object, folder: Path, threads: int) -> graven.Model:
    graven.compile(source, folder / "model.gvn")
    return graven.load(folder / "model.gvn", threads=threads)


def run(model: graven.Model, x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(next(iter(model.run({model.inputs[0].name: x}).values())))


def export_onnx(network: Any, program: Any, path: Path, exporter: str) -> Path:  # noqa: ANN401
    if exporter == "dynamo":
        torch.onnx.export(program, (), path, dynamo=True, verbose=False)
    else:
        inputs, axes = program.example_inputs[0], {"x": {0: "batch"}}
        with torch.enable_grad():  # Otherwise attention takes a path that it cannot export.
            torch.onnx.export(network, inputs, path, dynamo=False, input_names=["x"], dynamic_axes=axes)
    return path


def measure(name: str, folder: Path, flags: argparse.Namespace) -> tuple[float, float | None]:
    """The relative L2 error, and the time of a run over that through ONNX."""
    case = replace(CASES[name], large_batch=4)
    network = case.seeded("cpu")
    start = time.perf_counter()
    program = torch.export.export(network, (case.input(2),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    direct = loaded(program, folder, flags.threads)
    seconds = f"{time.perf_counter() - start:.0f}"
    errors = []
    for x in map(case.input, BATCHES):
        expected = network(x)
        errors.append(float((run(direct, x) - expected).norm() / expected.norm()))
    error = float(torch.tensor(errors).max())  # NaN passes.
    if flags.exporter == "none":
        print_row(name, seconds, f"{error:.1e}", "", "", "")
        return error, None
    through_onnx = loaded(
        export_onnx(network, program, folder / "model.onnx", flags.exporter), folder, flags.threads
    )
    runs = [partial(run, model, case.input(1)) for model in (direct, through_onnx)]
    ours, theirs = interleaved_ms(runs, flags.seconds, summary=min)
    print_row(name, seconds, f"{error:.1e}", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}")
    return error, ours / theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument(
        "--exporter", choices=["dynamo", "torchscript", "none"], default="dynamo", help="of ONNX"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="to time each model for")
    flags = parser.parse_args()

    columns = "Model", "Export and compile (s)", "Error", "Direct (ms)", "Through ONNX (ms)", "Ratio"
    print_head("From torch.export, timed at batch 1", *columns)
    misses, ratios = [], []
    for name in flags.models:
        try:
            with tempfile.TemporaryDirectory() as folder, torch.no_grad():
                error, ratio = measure(name, Path(folder), flags)
        except (graven.Error, RuntimeError) as failure:
            misses.append(f"{name}: {failure}")
            continue
        ratios += [] if ratio is None else [ratio]
        if not error <= LARGEST_ERROR or (ratio or 1) > LARGEST_SLOWDOWN:
            misses.append(f"{name} is inexact or slow")
    if ratios:
        print(
            f"\nThe ratio's geometric mean is {geometric_mean(ratios):.3f}, and its worst {max(ratios):.2f}."
        )
    print(*misses, sep="\n", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())

"""Compares Graven's int8 with ONNX Runtime's on the CPU, in speed and in accuracy."""

import argparse
import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from engines import open_graven, open_onnxruntime, version
from models import FOLDER, TRAINED, Feeds, onnx_file, sample_feeds
from numpy.typing import NDArray
from onnxruntime import quantization
from photos import photo_sets
from tables import print_head, print_row
from timing import interleaved_ms

import graven


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: Iterable[Feeds]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Feeds | None:
        return next(self.samples, None)


def quantized_by_peer(
    source: Path, name: str, samples: list[Feeds], signed: bool = True, **options: object
) -> Path:
    """QDQ, with weights per channel."""
    path = FOLDER / f"{source.stem}.{name}.onnx"
    if not path.exists():
        activations = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
            # Without this step ONNX Runtime leaves many convolutions in floats.
            prepared = Path(folder, "prepared.onnx")
            quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
            quantization.quantize_static(
                prepared, path, Reader(samples), per_channel=True, activation_type=activations, **options
            )
    return path


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def speed_table(names: list[str], threads: int, seconds: float, folder: Path) -> None:
    print_head(
        f"Batch 1, {threads} thread(s), median ms. The errors are those of the three int8 runs from float32.",
        *("Model", "Graven int8", "Graven float32", "ORT signed", "ORT unsigned"),
        *("vs float32", "vs signed", "vs unsigned", "Errors"),
    )
    for name in names:
        feeds = sample_feeds(name, 1)
        source = onnx_file(name)
        files = [
            quantized_by_peer(source, "signed", [feeds]),
            quantized_by_peer(source, "unsigned", [feeds], False),
        ]
        runs = []
        for model in (files[0], source):
            ours = folder / f"{model.stem}.gvn"
            graven.compile(model, ours, shapes={key: value.shape for key, value in feeds.items()})
            runs.append(open_graven(ours, feeds, threads))
        runs += [open_onnxruntime(file, feeds, threads) for file in files]
        times = interleaved_ms(runs, seconds)
        ratios = [other / times[0] for other in times[1:]]
        errors = " / ".join(f"{relative_error(runs[index](), runs[1]()):.2f}" for index in (0, 2, 3))
        print_row(name, *(f"{value:.2f}" for value in times + ratios), errors)


def accuracy_table(folder: Path) -> None:
    source = onnx_file(TRAINED)
    calibration, others = ([{"x": view[None]} for view in views] for views in photo_sets())
    batch = {"x": np.concatenate([sample["x"] for sample in others])}
    graven.compile(source, folder / "float.gvn")
    expected = open_graven(folder / "float.gvn", batch, 0)()
    title = f"{source.stem}, calibrated on {len(calibration)} views, against float32 on {len(others)}."
    print_head(title, "Quantised by", "Smaller by", "Relative L2 of the logits", "Same top-1")

    def report(name: str, file: Path, float_file: Path, logits: NDArray[Any]) -> None:
        smaller = float_file.stat().st_size / file.stat().st_size
        agreement = np.mean(logits.argmax(1) == expected.argmax(1))
        print_row(name, f"{smaller:.2f}x", f"{relative_error(logits, expected):.3f}", f"{agreement:.1%}")

    methods = quantization.CalibrationMethod
    for name, percentile, method in [
        ("min-max", 100, methods.MinMax),
        ("percentile", 99.999, methods.Percentile),
    ]:
        ours = folder / f"{name}.gvn"
        graven.compile(source, ours, precision="int8", calibrate=calibration, percentile=percentile)
        report(f"Graven, {name}", ours, folder / "float.gvn", open_graven(ours, batch, 0)())
        theirs = quantized_by_peer(source, name, calibration, calibrate_method=method)
        report(f"ONNX Runtime, {name}", theirs, source, open_onnxruntime(theirs, batch, 0)())
        # Without VNNI, ONNX Runtime's sums saturate. This shows its quantisation apart from that.
        graven.compile(theirs, ours)
        report(f"ONNX Runtime, {name}, run by Graven", ours, source, open_graven(ours, batch, 0)())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["resnet50", "mobilenet_v2"], help="torchvision names")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=10, help="per model and thread count")
    parser.add_argument("--only", choices=["speed", "accuracy"])
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)  # Errors alone.
    print(f"onnxruntime {version('onnxruntime')}")
    with tempfile.TemporaryDirectory() as folder:
        for threads in options.threads if options.only != "accuracy" else []:
            speed_table(options.models, threads, options.seconds, Path(folder))
        if options.only != "speed":
            accuracy_table(Path(folder))


if __name__ == "__main__":
    main()

"""Builds the runtime for one model, and compares it with the full one: size, results, speed and refusals."""

import argparse
import ctypes
import subprocess
import sys
import tempfile
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from models import ROOT, onnx_file, sample_feeds
from numpy.typing import NDArray
from tables import print_head, print_row
from timing import interleaved_ms

import graven

LARGEST_BYTES = 800_000
LARGEST_SLOWDOWN = 1.03
LARGEST_ERROR = 1e-5
BATCHES = (1, 3)


class Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("device", c_char_p), ("threads", c_int64))


class Tensor(ctypes.Structure):
    _fields_ = (("dtype", c_int), ("rank", c_size_t), ("shape", POINTER(c_int64)), ("data", POINTER(c_float)))


class Lite:
    """A model with the input x and one output, both float32, through the C API of a library."""

    def __init__(self, library: Path, path: Path, threads: int) -> None:
        self.api = ctypes.CDLL(str(library))
        self.api.graven_last_error.restype = c_char_p
        self.output_name = graven.load(path).outputs[0].name.encode()
        model, self.context = c_void_p(), c_void_p()
        self.call(
            "model_load", bytes(path), byref(Options(ctypes.sizeof(Options), None, threads)), byref(model)
        )
        self.call("context_create", model, byref(self.context))

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.api, f"graven_{function}")(*arguments) != 0:
            raise graven.Error(self.api.graven_last_error().decode())

    def run(self, x: NDArray[Any]) -> NDArray[Any]:
        given = Tensor(0, x.ndim, (c_int64 * x.ndim)(*x.shape), x.ctypes.data_as(POINTER(c_float)))
        self.call("context_set_input", self.context, b"x", byref(given))
        self.call("context_run", self.context)
        self.call("context_get_output", self.context, self.output_name, byref(y := Tensor()))
        return np.ctypeslib.as_array(y.data, tuple(y.shape[: y.rank])).copy()


def compiled(source: Path, folder: Path) -> Path:
    graven.compile(source, path := folder / f"{source.stem}.gvn")
    return path


def compare(small: Path, path: Path, flags: argparse.Namespace) -> list[str]:
    """What falls short."""
    misses = []
    engines = [
        Lite(library, path, flags.threads) for library in (small, ROOT / "build/lib/libgraven_lite.so")
    ]
    print_head(f"{small.stat().st_size} bytes", "Batch", "Error", "For the model (ms)", "Full (ms)", "Ratio")
    for batch in BATCHES:
        x = sample_feeds(flags.model, batch)["x"]
        actual, expected = (engine.run(x) for engine in engines)
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        ours, full = interleaved_ms(
            [partial(engine.run, x) for engine in engines], flags.seconds, summary=min
        )
        print_row(str(batch), f"{error:.1e}", f"{ours:.2f}", f"{full:.2f}", f"{ours / full:.2f}")
        if not error <= LARGEST_ERROR or ours / full > LARGEST_SLOWDOWN:
            misses.append(f"it is inexact or slow at batch {batch}")
    return misses


def check_refusals(small: Path, others: list[Path]) -> list[str]:
    misses = []
    for path in others:
        try:
            Lite(small, path, 1)
            misses.append(f"it takes {path.name}")
        except graven.Error as error:
            print(f"\n{path.name}: {error}")
    return misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="resnet50", help="a torchvision classifier")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=5, help="to time each batch for")
    flags = parser.parse_args()
    small = ROOT / "build-runtime/libgraven_lite.so.0"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = compiled(onnx_file(flags.model), folder)
        subprocess.run([ROOT / "scripts/build-runtime", "--instruction-sets", "avx2", path], check=True)
        others = onnx_file("resnet18"), ROOT / "examples/digits/digits.onnx"
        misses = compare(small, path, flags)
        misses += check_refusals(
            small, [compiled(each, folder) for each in others if each.stem != flags.model]
        )
    if flags.model == "resnet50" and small.stat().st_size >= LARGEST_BYTES:
        misses.append(f"it is not under {LARGEST_BYTES} bytes")
    print(*misses, sep="\n", file=sys.stderr)
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())

"""Compiles and runs a model with 2.4 GB of weights, most in one tensor. It needs 5 GB of disk."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx.parser

import graven

WIDTH = 24_576
SHAPES = {"first": (WIDTH, WIDTH), "second": (WIDTH, 16)}
MODEL = f"""<ir_version: 9, opset_import: ["": 20]>
g (float[n, {WIDTH}] x) => (float[n, 16] y) {{ h = MatMul(x, first) y = MatMul(h, second) }}"""


def main(folder: Path) -> int:
    random = np.random.default_rng(0)
    x = random.standard_normal((2, WIDTH), np.float32)
    model, expected, offset = onnx.parser.parse_model(MODEL), x, 0
    with (folder / "weights.bin").open("wb") as data:
        for name, shape in SHAPES.items():
            weight = random.random(shape, np.float32)
            weight -= 0.5
            weight.tofile(data)
            expected = expected @ weight
            tensor = model.graph.initializer.add(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "weights.bin", "offset": offset, "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            offset += weight.nbytes
    onnx.save(model, folder / "m.onnx")

    start = time.perf_counter()
    graven.compile(folder / "m.onnx", folder / "m.gvn")
    compiled = time.perf_counter()
    y = graven.load(folder / "m.gvn").run({"x": x})["y"]
    error = np.linalg.norm(y - expected) / np.linalg.norm(expected)
    print(f"{(folder / 'm.gvn').stat().st_size:,} bytes, compiled in {compiled - start:.1f} s")
    print(f"loaded and run in {time.perf_counter() - compiled:.1f} s, {error:.1e} from NumPy in relative L2")
    return 0 if error < 1e-5 else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(main(Path(name)))

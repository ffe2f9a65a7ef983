"""Writes the files that a fuzz target starts from. Usage: seeds.py gvn|npy|onnx FOLDER"""

import io
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from layers import layers
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from programs import programs

ROOT = Path(__file__).resolve().parent.parent
LARGEST = 32768


def gvn_seeds() -> Iterator[bytes]:
    return (path.read_bytes() for path in sorted(ROOT.glob("test/golden/*/*.gvn")))


def npy_seeds() -> Iterator[bytes]:
    for dtype in ("<f4", ">f8", "<f2", "i1", "u1", ">i4", "<i8", "?"):
        for shape, version in (((), (1, 0)), ((2, 3), (2, 0)), ((2, 0, 4), (3, 0))):
            for value in (np.ones(shape, dtype), np.ones(shape, dtype).T):
                file = io.BytesIO()
                np.lib.format.write_array(file, value, version)
                yield file.getvalue()


def node_tests() -> Iterator[bytes]:
    """ONNX's node tests. Their small operands become weights, since many must be known at compile time."""
    for case in collect_testcases():
        if "expanded" in case.name or case.model is None or not case.data_sets:
            continue
        model = case.model
        operands = case.data_sets[0][0]
        for index, declared in list(enumerate(model.graph.input))[:0:-1]:
            value = operands[index]
            if isinstance(value, np.ndarray | np.generic) and value.ndim <= 1:
                model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
                del model.graph.input[index]
        for output in model.graph.output:
            output.ClearField("type")
        yield model.SerializeToString()


def onnx_seeds() -> Iterator[bytes]:
    yield from node_tests()
    yield (ROOT / "examples/digits/digits.onnx").read_bytes()
    yield from (model.SerializeToString() for model in (*layers(), *programs()))


if __name__ == "__main__":
    seeds = {"gvn": gvn_seeds, "npy": npy_seeds, "onnx": onnx_seeds}[sys.argv[1]]()
    for number, seed in enumerate(seeds):
        if len(seed) <= LARGEST:
            Path(sys.argv[2], f"seed-{number}").write_bytes(seed)

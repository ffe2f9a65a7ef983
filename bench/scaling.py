"""Checks that ten times the nodes cost at most 13 times the time and memory, from compiling to running."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import onnx.parser
from tables import print_head, print_row

GRAVEN = Path(__file__).resolve().parent.parent / "build/bin/graven"
SIZES = (9_000, 90_000)
LARGEST_RATIO = 13
LEAST_SECONDS = 3
TURNS = 3

# Each gives about `nodes` nodes from v0 to y, in ONNX's text syntax.
Family = Callable[[int], str]


def repeated(block: str) -> Family:
    """The block leads from v{i} to v{j}."""

    def build(nodes: int) -> str:
        count = nodes // block.count(" = ")
        return " ".join(block.format(i=i, j=i + 1) for i in range(count)) + f" y = Identity(v{count})"

    return build


def wide(nodes: int) -> str:
    """One value with many readers, whose results all live until one node joins them."""
    branches = " ".join(f"b{i} = LeakyRelu<alpha={i}.5>(v0)" for i in range(nodes))
    return f"{branches} y = Concat<axis=1>({', '.join(f'b{i}' for i in range(nodes))})"


FAMILIES = {
    "Elementwise chain": repeated("t{i} = Tanh(v{i}) v{j} = Mul(t{i}, v{i})"),
    "Residual convolutions": repeated(
        "c{i} = Conv<pads=[1,1,1,1]>(v{i}, w) n{i} = BatchNormalization(c{i}, s, s, s, s) "
        "a{i} = Add(n{i}, v{i}) v{j} = Tanh(a{i})"
    ),
    "Shape arithmetic": repeated(
        "s{i} = Shape(v{i}) t{i} = Transpose<perm=[0,2,3,1]>(v{i}) v{j} = Reshape(t{i}, s{i})"
    ),
    "Wide": wide,
}


def cost_of(*arguments: object) -> tuple[float, float]:
    """The processor seconds and the peak megabytes of a command."""
    # Through a small parent, since a child's peak starts from the memory of the process that forked it.
    command = ["/usr/bin/time", "-f", "%U %S %M", str(GRAVEN), *map(str, arguments)]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    user, system, kibibytes = map(float, report.split()[-3:])
    return user + system, kibibytes * 1024 / 1e6


def measure(family: Family, nodes: int) -> tuple[float, float]:
    header = '<ir_version: 9, opset_import: ["": 20]> g (float[n, 4, 3, 3] v0) => (float[n, c, 3, 3] y)'
    model = onnx.parser.parse_model(f"{header} {{ {family(nodes)} }}")
    for name, shape in {"w": (4, 4, 3, 3), "s": (4,)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(shape, 0.1, np.float32), name))
    onnx.save(model, "m.onnx")
    np.save("x.npy", np.ones((2, 4, 3, 3), np.float32))

    seconds: list[float] = []
    while sum(seconds) < LEAST_SECONDS:
        compiling = cost_of("compile", "m.onnx", "-o", "m.gvn")
        running = cost_of("run", "m.gvn", "--input", "v0=x.npy", "-o", ".", "--threads", 1)
        seconds.append(compiling[0] + running[0])
    return median(seconds), max(compiling[1], running[1])


def main() -> int:
    print_head(f"{SIZES[0]:,} and {SIZES[1]:,} nodes", "Graph", "Seconds", "Ratio", "Peak MB", "Ratio")
    ratios = []
    for name, family in FAMILIES.items():
        cells = []
        turns = [[measure(family, nodes) for nodes in SIZES] for _ in range(TURNS)]
        for small, large in np.median(turns, axis=0).T:
            ratios.append(large / small)
            cells += [f"{small:.3g}, {large:.3g}", f"{ratios[-1]:.1f}"]
        print_row(name, *cells)
    return int(max(ratios) > LARGEST_RATIO)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        sys.exit(main())

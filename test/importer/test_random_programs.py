"""Random nests of branches, loops and sizes from data give what ONNX Runtime gives.

GRAVEN_RANDOM_GRAPHS sets how many are tried.
"""

import itertools
import os
import random

import numpy as np
from beside_onnx_runtime import check
from one_node import on_every_device

from harness import onnx_model

COUNT = int(os.environ.get("GRAVEN_RANDOM_GRAPHS", 150))
WEIGHTS = {
    "w": np.float32([[0, 1, 0], [0.5, 0, -1], [1, 0, 0.25]]),
    "axis": np.int64([0]),
    "zero": np.int64(0),
    "two": np.int64(2),
    "three": np.int64(3),
    "far": np.int64([99]),
    "any_rows": np.int64([-1, 3]),
    "half": np.float32(0.5),
}


class Program:
    """Each value is a float matrix of 3 columns and at least one row. Integers alone decide what runs."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), (f"v{number}" for number in itertools.count())
        self.lines = []
        body, results = self.block(["x"], ["k"], depth=3, outputs=2)
        self.text = f"g (float[n, 3] x, int64 k) => ({', '.join(results)}) {{ {body} }}"

    def node(self, call, outputs=1):
        names = [next(self.names) for _ in range(outputs)]
        self.lines.append(f"{', '.join(names)} = {call}")
        return names[0] if outputs == 1 else names

    def block(self, values, integers, depth, outputs):
        around, self.lines, values = self.lines, [], list(values)
        for _ in range(self.random.randint(1, 4)):
            steps = [self.layer, self.join, self.cut, self.pad, self.fold] + [self.branch, self.loop] * min(
                depth, 2
            )
            values.append(self.random.choice(steps)(values, integers, depth - 1))
        results = [
            self.node(f"Identity({name})")
            for name in [values[-1], *self.random.choices(values, k=outputs - 1)]
        ]
        body, self.lines = "\n".join(self.lines), around
        return body, results

    def small_integer(self, values, integers):
        """0, 1 or 2."""
        rows = self.node(f"Squeeze({self.node(f'Shape<end = 1>({self.random.choice(values)})')})")
        total = self.node(
            f"Add({self.random.choice([rows, *integers])}, {self.random.choice([rows, *integers])})"
        )
        return self.node(f"Mod({total}, three)")

    def as_list(self, integer):
        return self.node(f"Unsqueeze({integer}, axis)")

    def layer(self, values, *_):
        mean = self.node(f"ReduceMean({self.random.choice(values)}, axis)")
        product = self.node(f"MatMul({values[-1]}, w)")
        return self.node(f"Tanh({self.node(f'Add({product}, {mean})')})")

    def join(self, values, *_):
        joined = self.node(f"Concat<axis = 0>({values[-1]}, {self.random.choice(values)})")
        return self.node(f"Slice({joined}, axis, far)")

    def cut(self, values, integers, _):
        count = self.node(f"Add({self.small_integer(values, integers)}, two)")
        if self.random.random() < 0.5:
            return self.node(f"Slice({values[-1]}, axis, {self.as_list(count)})")
        return self.node(f"Slice({values[-1]}, {self.as_list(self.node(f'Neg({count})'))}, far)")

    def pad(self, values, integers, _):
        pads = self.node(f"Concat<axis = 0>({self.as_list(self.small_integer(values, integers))}, axis)")
        return self.node(f"Pad({values[-1]}, {pads}, half, axis)")

    def fold(self, values, *_):
        return self.node(f"Reshape({self.node(f'Transpose({values[-1]})')}, any_rows)")

    def branch(self, values, integers, depth):
        condition = self.node(f"Equal({self.small_integer(values, integers)}, zero)")
        sides = []
        for side in ("then", "else"):
            body, (result,) = self.block(values, integers, depth, 1)
            sides.append(f"{side}_branch = b () => (float[?, 3] {result}) {{ {body} }}")
        return self.node(f"If({condition}) <{', '.join(sides)}>")

    def loop(self, values, integers, depth):
        count = self.small_integer(values, integers)
        number, go, first, second = itertools.islice(self.names, 4)
        body, results = self.block([*values, first, second], [*integers, number], depth, 2)
        carried = self.node(
            f"""Loop({count}, "", {self.random.choice(values)}, {values[-1]})
                <body = b (int64 {number}, bool {go}, float[?, 3] {first}, float[?, 3] {second})
                => (bool {go}, {", ".join(results)}) {{ {body} }}>""",
            outputs=2,
        )
        return self.random.choice(carried)


@on_every_device
def test_random_programs(device):
    numbers = np.random.default_rng(0)
    for seed in range(COUNT if device == "cpu" else COUNT // 5):
        print(f"seed {seed}")
        feeds = [
            {"x": numbers.standard_normal((n, 3), np.float32), "k": k} for n, k in ((2, 0), (1, 1), (5, 2))
        ]
        check(onnx_model(Program(seed).text, **WEIGHTS), *feeds, device=device)

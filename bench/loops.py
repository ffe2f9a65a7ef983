"""Times a Loop of many small iterations beside ONNX Runtime's."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from tables import print_head, print_row
from timing import interleaved_ms

import graven

STEPS = {
    "Carries a state": ("", ""),
    "Also collects it": (", all", ", seen"),
}


def recurrence(loop_output: str, body_output: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 20]>
        g (float[n, 16] x, float[1, 16] start, float[16, 16] w, int64 count) => (last{loop_output}) {{
            last{loop_output} = Loop(count, "", start) <body = b (int64 i, bool go, float[1, 16] h)
                    => (bool go, next{body_output}) {{
                row = Gather(x, i)  mixed = MatMul(h, w)  sum = Add(mixed, row)  next = Tanh(sum)
                seen = Identity(next)
            }}>
        }}""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    shapes = {"x": (options.iterations, 16), "start": (1, 16), "w": (16, 16)}
    feeds = {name: random.standard_normal(shape, np.float32) / 8 for name, shape in shapes.items()}
    feeds["count"] = np.array(options.iterations)
    title = f"{options.iterations} iterations of a recurrence of width 16, one thread, median ms."
    print_head(title, "Loop", "Graven", "ONNX Runtime", "Speed-up")
    for name, outputs in STEPS.items():
        with tempfile.TemporaryDirectory() as folder:
            source, compiled = Path(folder, "loop.onnx"), Path(folder, "loop.gvn")
            onnx.save(recurrence(*outputs), source)
            graven.compile(source, compiled)
            one_thread = onnxruntime.SessionOptions()
            one_thread.intra_op_num_threads = 1
            model, session = (
                graven.load(compiled, threads=1),
                onnxruntime.InferenceSession(source, one_thread),
            )
        for actual, expected in zip(model.run(feeds).values(), session.run(None, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
        ours, theirs = interleaved_ms(
            [partial(model.run, feeds), partial(session.run, None, feeds)], options.seconds
        )
        print_row(name, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}")


if __name__ == "__main__":
    main()

"""Times STFT beside ONNX Runtime, on the frames that speech and music models use."""

import argparse
from functools import partial

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from tables import print_head, print_row
from timing import interleaved_ms

from graven import backend

# Samples, frame length and step.
SIGNALS = [(480400, 400, 160), (120000, 20, 5), (220500, 1024, 256), (441000, 2048, 512), (220500, 1102, 275)]


def stft(length: int, step: int) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["" : 17]>
        g (float[1, n, 1] x) => (float[1, frames, bins, 2] y)
        <int64 length = {{{length}}}, int64 step = {{{step}}}> {{
            window = HannWindow(length)
            y = STFT(x, step, window, length)
        }}""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="For each signal")
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    print_head("Milliseconds", "Samples", "Frame", "Step", "Graven", "ONNX Runtime")
    for samples, length, step in SIGNALS:
        model = stft(length, step)
        feeds = {"x": np.random.default_rng(0).standard_normal((1, samples, 1), np.float32)}
        ours = backend.prepare(model, threads=arguments.threads)
        theirs = onnxruntime.InferenceSession(model.SerializeToString(), options)
        times = interleaved_ms(
            [partial(ours.run, feeds), partial(theirs.run, None, feeds)], arguments.seconds
        )
        print_row(samples, length, step, *(f"{time:.1f}" for time in times))


if __name__ == "__main__":
    main()

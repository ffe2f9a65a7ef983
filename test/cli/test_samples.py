import json

import numpy as np
import onnx

from harness import graven, onnx_model, random, refusal


def test_open_extents_grow_until_a_window_fits(tmp_path):
    model = onnx_model("g (float[N, 1, T] x) => (float[N, 2, ?] y) { y = Conv(x, w) }", w=random(2, 1, 100))
    onnx.save(model, tmp_path / "m.onnx")
    path = tmp_path / "m.gvn"
    graven("compile", tmp_path / "m.onnx", "-o", path)
    for command in (
        ["bench", path, "--seconds", 0.01],
        ["tune", path, "-o", path],
        ["verify", tmp_path / "m.onnx"],
    ):
        warnings = graven(*command).stderr
        assert "taking 'N' as 1" in warnings and "taking 'T' as 256" in warnings
        assert "window" in refusal(*command, "--shape", "T=50")

    np.save(tmp_path / "x.npy", random(3, 1, 120))
    timed = graven(
        "bench", path, "--input", f"x={tmp_path / 'x.npy'}", "--seconds", 0.01, "--profile", "--json"
    )
    assert timed.stderr == "" and "120" in json.loads(timed.stdout)["nodes"][0]["shapes"]

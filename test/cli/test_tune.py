import numpy as np
import onnx

from harness import graven, onnx_model, random, refusal


def test_a_tuned_file_runs_on_its_packed_weights(tmp_path):
    weights = random(300, 200)
    onnx.save(
        onnx_model("g (float[4, 300] x) => (float[4, 200] y) { y = MatMul(x, w) }", w=weights),
        tmp_path / "m.onnx",
    )
    np.save(tmp_path / "x.npy", random(4, 300))
    plain, tuned = tmp_path / "plain.gvn", tmp_path / "tuned.gvn"
    graven("compile", tmp_path / "m.onnx", "-o", plain)
    graven("tune", plain, "-o", tuned, "--disable-algorithm", "unpacked")
    data = tuned.read_bytes()

    def run(damaged_at):
        tuned.write_bytes(data[:damaged_at] + bytes([data[damaged_at] ^ 1]) + data[damaged_at + 1 :])
        return "run", tuned, "--input", f"x={tmp_path}/x.npy", "-o", tmp_path

    # The CPU never reads the canonical weights of this file, and checks the packed ones.
    canonical = data.index(weights.tobytes())
    graven(*run(canonical))
    np.testing.assert_allclose(np.load(tmp_path / "output_0.npy"), random(4, 300) @ weights, atol=1e-4)
    assert "fails its checksum" in refusal(*run(canonical), "--device", "reference")
    assert "fails its checksum" in refusal(*run(canonical + weights.nbytes + 1000))

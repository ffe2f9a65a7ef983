import resource
import signal
import subprocess

import onnx
import pytest

from harness import BUILD, onnx_model, random


def compile_within(limit, size, folder, **options):
    command = [BUILD / "bin/graven", "compile", folder / "m.onnx", "-o", folder / "m.gvn"]

    def set_limits():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(limit, (size, size))

    return subprocess.run(command, preexec_fn=set_limits, capture_output=True, text=True, **options)


# At the limit of a file's size the kernel kills the writer or, if that ignores the signal as Python does,
# fails the write as a full disk would.
@pytest.mark.parametrize(("is_killed", "status"), [(True, -signal.SIGXFSZ), (False, 1)])
@pytest.mark.parametrize("room", [0, 100, 30_000])
def test_a_kill_or_a_full_disk_leaves_the_old_file_whole(tmp_path, is_killed, status, room):
    text = "g (float[4, 100] x) => (float[4, 100] y) { y = MatMul(x, w) }"
    onnx.save(onnx_model(text, w=random(100, 100)), tmp_path / "m.onnx")
    (tmp_path / "m.gvn").write_text("the old file")
    result = compile_within(resource.RLIMIT_FSIZE, room, tmp_path, restore_signals=is_killed)
    assert result.returncode == status
    assert (tmp_path / "m.gvn").read_text() == "the old file"
    if not is_killed:
        assert f"cannot write '{tmp_path}/m.gvn'" in result.stderr
        assert sorted(path.name for path in tmp_path.iterdir()) == ["m.gvn", "m.onnx"]


def test_a_deep_graph_needs_no_deep_stack(tmp_path):
    chain = " ".join(f"t{i} = Tanh(v{i}) v{i + 1} = Add(t{i}, v{i})" for i in range(2500))
    onnx.save(onnx_model(f"g (float[n] v0) => (float[n] v2500) {{ {chain} }}"), tmp_path / "m.onnx")
    assert compile_within(resource.RLIMIT_STACK, 128 << 10, tmp_path).returncode == 0

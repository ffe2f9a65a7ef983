import subprocess

from harness import BUILD, ROOT, graven, refusal


def example(name, *arguments):
    return subprocess.run(
        [BUILD / "bin" / name, *arguments], capture_output=True, text=True, check=True
    ).stdout


def test_the_c_example_reads_the_digits(tmp_path):
    graven("compile", ROOT / "examples/digits/digits.onnx", "-o", tmp_path / "digits.gvn")
    assert "10 of 10 right" in example(
        "digits", tmp_path / "digits.gvn", ROOT / "examples/digits/samples.txt"
    )


def test_the_cpp_example_computes_exclusive_or(tmp_path):
    assert [line[-1] for line in example("build_and_run", tmp_path / "xor.gvn").splitlines()] == list("0110")


def test_a_custom_operator_runs_only_where_it_is_known(tmp_path):
    assert example("custom_operator", tmp_path / "m.gvn") == "drawdown: 0, 0, 1, 4, 0\n"
    assert "unknown operator 'example.RunningMax'" in refusal("bench", tmp_path / "m.gvn")


def test_a_custom_pass_drops_the_softmax_and_keeps_the_answers(tmp_path):
    example("custom_pass", ROOT / "examples/digits/digits.onnx", tmp_path / "m.gvn")
    assert "Softmax" not in graven("inspect", tmp_path / "m.gvn").stdout
    assert "10 of 10 right" in example("digits", tmp_path / "m.gvn", ROOT / "examples/digits/samples.txt")


def test_the_graph_api_example_edits_what_it_has_saved(tmp_path):
    lines = example("edit_graph", tmp_path / "m.gvn").splitlines()
    assert "MatMul layer#2: float32[batch, 2], reproducible" in lines
    assert lines[-1] == "features: 7, 6"

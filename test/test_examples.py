import subprocess

from harness import BUILD, ROOT, graven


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

"""What the Python tests share: making ONNX files and calling the program."""

import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"


def graven(*arguments, status=0):
    result = subprocess.run(
        [BUILD / "bin/graven", *map(str, arguments)], capture_output=True, errors="replace"
    )
    assert result.returncode == status, result.stderr
    return result


def refusal(*arguments):
    """The one message of a command that must exit with status 1."""
    result = graven(*arguments, status=1)
    assert result.stdout == ""
    assert result.stderr.count("graven: error:") == 1
    return result.stderr


def onnx_model(text, opset=20, **weights):
    """From a graph in ONNX's text syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)

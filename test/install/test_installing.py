"""Graven as another project meets it. These take minutes, so pytest runs them only when given this folder."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness import BUILD, ROOT

DIGITS = ROOT / "examples/digits"
USE_THE_WHEEL = f"""
import onnx, numpy as np, graven, graven.backend
graven.compile("{DIGITS}/digits.onnx", "digits.gvn")
samples = np.loadtxt("{DIGITS}/samples.txt", np.float32)
(scores,) = graven.load("digits.gvn").run({{"images": samples[:, 1:].reshape(-1, 1, 8, 8)}}).values()
assert (scores.argmax(1) == samples[:, 0]).all()
print(open("/proc/self/maps").read())
"""


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that was moved afterwards, with the digit classifier in it."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    prefix = (folder / "first").rename(folder / "moved")
    run(prefix / "bin/graven", "compile", DIGITS / "digits.onnx", "-o", prefix / "digits.gvn")
    return prefix


def test_the_examples_build_on_the_cmake_package(prefix, tmp_path):
    run("cmake", "-S", ROOT / "examples", "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert "10 of 10 right" in run(tmp_path / "digits", prefix / "digits.gvn", DIGITS / "samples.txt")
    assert "0, 0, 1, 4, 0" in run(tmp_path / "custom_operator", tmp_path / "m.gvn")
    assert "dropping Softmax" in run(tmp_path / "custom_pass", DIGITS / "digits.onnx", tmp_path / "m.gvn")


def test_lite_needs_no_other_package(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        project(user C)
        find_package(graven REQUIRED)
        add_executable(digits {DIGITS}/digits.c)
        target_link_libraries(digits graven::lite)
        add_executable(alone {DIGITS}/digits.c)
        target_link_libraries(alone graven::lite_static -static)""")
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    assert "[libgraven_lite.so.0]" in run("readelf", "--dynamic", tmp_path / "build/digits")
    needed = re.findall(r"NEEDED.*\[(.*?)\.so", run("readelf", "--dynamic", prefix / "lib/libgraven_lite.so"))
    assert {"libc", "libstdc++"} <= set(needed)
    assert all(name.startswith("ld-") for name in set(needed) - {"libc", "libm", "libgcc_s", "libstdc++"})
    assert "NEEDED" not in run("readelf", "--dynamic", tmp_path / "build/alone")
    assert "10 of 10 right" in run(tmp_path / "build/alone", prefix / "digits.gvn", DIGITS / "samples.txt")


def test_programs_build_with_pkg_config(prefix, tmp_path):
    environment = {
        **os.environ,
        "PKG_CONFIG_PATH": prefix / "lib/pkgconfig",
        "LD_LIBRARY_PATH": prefix / "lib",
    }

    def output_of(package, build, *arguments):
        flags = run("pkg-config", "--cflags", "--libs", package, env=environment).split()
        run(*build, "-o", tmp_path / "program", *flags)
        return run(tmp_path / "program", *arguments, env=environment)

    digits = ["cc", DIGITS / "digits.c"]
    assert "10 of 10 right" in output_of("graven-lite", digits, prefix / "digits.gvn", DIGITS / "samples.txt")
    operator = ["c++", "-std=c++20", ROOT / "examples/custom_operator.cpp"]
    assert "0, 0, 1, 4, 0" in output_of("graven", operator, tmp_path / "m.gvn")


def test_missing_packages_are_named_with_the_command_that_installs_them(tmp_path):
    without = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "CLI11")]
    result = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *without], capture_output=True, text=True)
    assert result.returncode == 1
    assert "without fmt, CLI11." in result.stderr
    assert re.search(r"^ +sudo apt-get install g\+\+ .*libfmt-dev .*protobuf-compiler$", result.stderr, re.M)


@pytest.fixture(scope="module")
def wheel():
    run(ROOT / "scripts/wheel")
    (built,) = ROOT.glob("dist/graven-*.whl")
    return built


def test_the_wheel_carries_the_notices_of_what_it_contains(wheel):
    with zipfile.ZipFile(wheel) as archive:
        paths = [path for path in archive.namelist() if not path.endswith("/")]
        notices = {Path(path).stem: archive.read(path) for path in paths if ".dist-info/licenses/" in path}
    bundled = {re.match(r"lib([a-z]+)", Path(path).name)[1] for path in paths if ".libs/" in path}
    assert {"fmt", "protobuf"} <= bundled
    for name in bundled | {
        "cli11",
        "flatbuffers",
        "hwy",
        "nanobind",
        "nlohmann-json",
        "onnx",
        "robin-map",
        "xxhash",
    }:
        assert re.search(
            b"Redistribution and use|Permission is hereby granted|TERMS AND CONDITIONS", notices[name]
        )
    assert b"END OF TERMS AND CONDITIONS" in notices["flatbuffers"]


def test_the_wheel_works_in_a_clean_environment_on_its_own_libraries(wheel, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", wheel, "onnx")
    mapped = run(tmp_path / "bin/python", "-I", "-c", USE_THE_WHEEL, cwd=tmp_path).split()
    for library in ("libfmt", "libprotobuf-lite"):
        (path,) = {word for word in mapped if f"/{library}" in word}
        assert path.startswith(str(tmp_path))
    assert "ConvBias" in run(tmp_path / "bin/graven", "inspect", tmp_path / "digits.gvn")

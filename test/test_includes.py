"""A folder includes only folders that come before it."""

import re

import pytest

from harness import ROOT

TOP = re.findall(r"add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text())
# "" is the folder's own files.
ORDERS = {
    "": TOP,
    "dnn/": ["math", "", "portable", "loops", "reference", "cpu", "cuda"],
    "dnn/cpu/": ["", "simd", "loops", "gemm", "conv", "quantized", "narrow", "attention", "ops", "fused"],
    "dnn/cuda/": [
        "",
        "common",
        "libraries",
        "loops",
        "gemm",
        "conv",
        "quantized",
        "narrow",
        "attention",
        "ops",
        "grouped",
        "fused",
    ],
}
# These put the folders beside them together.
TABLES = {"dnn/": "device.cpp", "dnn/cpu/": "table.cpp", "dnn/cuda/": "table.cpp"}


def folder_of(path):
    return path.split("/")[0] if "/" in path else ""


@pytest.mark.parametrize("root", ORDERS)
def test_no_include_runs_up(root):
    order, upward = ORDERS[root], []
    files = (ROOT / root).rglob("*") if root else (path for top in TOP for path in (ROOT / top).rglob("*"))
    for path in files:
        name = str(path.relative_to(ROOT / root))
        if path.suffix not in (".h", ".cpp", ".cu", ".cuh") or name == TABLES.get(root):
            continue
        for included in re.findall(rf'#include "{root}([^"]+)"', path.read_text()):
            is_ordered = root or folder_of(included) in order
            if is_ordered and order.index(folder_of(included)) > order.index(folder_of(name)):
                upward.append(f"{root}{name} includes {included}")
    assert upward == []


@pytest.mark.parametrize("root", ["dnn/cpu", "dnn/cuda"])
def test_no_family_includes_the_table(root):
    sources = (ROOT / root).glob("*/**/*.*")
    assert [path.name for path in sources if f"{root}/table.h" in path.read_text()] == []

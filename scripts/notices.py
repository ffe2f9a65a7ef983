"""Copies the licence notices of what a wheel contains. Usage: notices.py python|python-cuda FOLDER [NVCC]

One that is not installed gives a warning, or an error if GRAVEN_REQUIRE_NOTICES is set.
"""

import os
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

APACHE = "/usr/share/common-licenses/Apache-2.0"


def of_debian(package: str) -> str:
    text = Path("/usr/share/doc", package, "copyright").read_text("utf-8")
    # Debian only refers to this licence, whose terms ask for a copy.
    return text + "\n" + Path(APACHE).read_text("utf-8") if APACHE in text else text


def of_python(package: str) -> str:
    files = metadata.files(package) or []
    return next(file for file in files if file.name.startswith("LICENSE")).read_text("utf-8")


def of_header(path: str) -> str:
    """The comment that opens a header in a Python package."""
    header = Path(str(metadata.distribution(path.partition("/")[0]).locate_file(path)))
    return "".join(header.read_text("utf-8").partition("*/")[:2]) + "\n"


def of_cuda(nvcc: str) -> str:
    toolkit = Path(nvcc).resolve().parent.parent
    # As NVIDIA's installer, its wheels and its Debian packages lay it out.
    candidates = [
        *toolkit.glob("EULA.txt"),
        *toolkit.glob("**/nvidia_cuda_runtime-*.dist-info/**/License.txt"),
        *Path("/usr/share/doc").glob("cuda-cudart-dev-*/copyright"),
    ]
    return next(iter(candidates)).read_text("utf-8", "replace")


def sources(component: str, nvcc: str = "") -> dict[str, tuple[Callable[[str], str], str]]:
    shared = {name: (of_debian, f"lib{name}-dev") for name in ("flatbuffers", "fmt", "hwy", "xxhash")}
    if component == "python-cuda":
        return {**shared, "cudart": (of_cuda, nvcc)}
    return {
        **shared,
        "cli11": (of_debian, "libcli11-dev"),
        "nanobind": (of_python, "nanobind"),
        "nlohmann-json": (of_debian, "nlohmann-json3-dev"),
        "onnx": (of_python, "onnx"),
        "protobuf": (of_debian, "libprotobuf-dev"),
        "robin-map": (of_header, "nanobind/ext/robin_map/include/tsl/robin_map.h"),
    }


def main(component: str, folder: str, nvcc: str = "") -> int:
    Path(folder).mkdir(parents=True, exist_ok=True)
    missing = []
    for name, (read, source) in sources(component, nvcc).items():
        try:
            Path(folder, f"{name}.txt").write_text(read(source), "utf-8")
        except (FileNotFoundError, StopIteration, metadata.PackageNotFoundError):
            missing.append(name)
    if missing:
        print(f"No licence notice is installed for {', '.join(missing)}", file=sys.stderr)
    return int(bool(missing) and "GRAVEN_REQUIRE_NOTICES" in os.environ)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

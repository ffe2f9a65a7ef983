"""Runs clang-tidy on the project's sources, skipping those that passed and have not changed since."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "graven-tidy"
TIDY = shutil.which("clang-tidy-22") or "clang-tidy-19"
INCLUDE = re.compile(r'^#include ["<]([^">]+)[">]', re.MULTILINE)
# GCC's precompiled headers and warnings mean nothing to clang.
GCC_ONLY = re.compile(r" (-include \S+cmake_pch\S+|-W\S+|-o \S+|-c \S+)")


@cache
def direct_includes(path: Path) -> list[Path]:
    folders = [ROOT, path.parent, ROOT / "lite/include", ROOT / "build/generated"]
    candidates = (folder / name for name in INCLUDE.findall(path.read_text()) for folder in folders)
    return [candidate for candidate in candidates if candidate.is_file()]


def fingerprint(source: Path) -> str:
    files = [source]
    for path in files:
        files += [included for included in dict.fromkeys(direct_includes(path)) if included not in files]
    contents = b"".join(path.read_bytes() for path in [ROOT / ".clang-tidy", *files])
    return hashlib.sha256(TIDY.encode() + contents).hexdigest()


def passes(entry: dict[str, str]) -> bool:
    source = Path(entry["file"])
    stamp = PASSED / fingerprint(source)
    if stamp.exists():
        return True
    flags = shlex.split(GCC_ONLY.sub("", entry["command"]))[1:]
    # The kernels are the same text for every SIMD target.
    flags.append("-DHWY_COMPILE_ONLY_STATIC")
    header_filter = f"--header-filter=^{re.escape(str(ROOT))}/"
    command = [TIDY, "--quiet", header_filter, str(source), "--", *flags]
    result = subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def is_wanted(source: Path, prefixes: list[str]) -> bool:
    if source.suffix not in (".c", ".cpp") or not source.is_relative_to(ROOT):
        return False
    relative = str(source.relative_to(ROOT))
    return not relative.startswith(("build/", ".venv/")) and relative.startswith(tuple(prefixes or [""]))


def main(prefixes: list[str]) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    commands = json.loads((ROOT / "build/compile_commands.json").read_text())
    entries = [entry for entry in commands if is_wanted(Path(entry["file"]), prefixes)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, entries)).count(False)
    print(f"clang-tidy: {failures} of {len(entries)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

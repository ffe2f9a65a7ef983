import re
import subprocess

from harness import BUILD

LIBRARY = BUILD / "lib/libgraven_lite.so"


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_lite_is_under_4_mb(tmp_path):
    output_of("strip", "-o", tmp_path / "stripped.so", LIBRARY)
    assert (tmp_path / "stripped.so").stat().st_size < 4_000_000


def test_lite_holds_no_compiler():
    symbols = output_of("nm", "--demangle", LIBRARY) + output_of("readelf", "--dynamic", LIBRARY)
    assert not re.search("graven::passes::(?!load_time)", symbols)
    for part in ("graven::importer", "protobuf", "libcudart", "libcudnn"):
        assert part not in symbols


def test_lite_exports_only_its_api():
    exported = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", LIBRARY).split()
    assert "graven_context_run" in exported
    assert all(name.startswith("graven_") for name in exported)

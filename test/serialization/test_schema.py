import re
import subprocess

import pytest

from harness import ROOT

VERSION = re.search(r"kFormatVersion = (\d+)", (ROOT / "serialization/container.h").read_text())[1]
RELEASED = sorted(ROOT.glob("test/golden/*/*.fbs"))


def definitions(paths):
    """The members of each table, struct and enum."""
    text = re.sub("//.*", "", "\n".join(path.read_text() for path in paths))
    found = re.findall(r"(?:table|struct|enum) (\w+)[^{]*\{([^}]*)\}", text)
    return {name: re.findall("[^,;]+", "".join(body.split())) for name, body in found}


@pytest.mark.parametrize("old", RELEASED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_schema_only_grows(old):
    new = ROOT / "schema" / old.name
    subprocess.run(["flatc", "--conform", old, new], check=True)
    # flatc misses a removed last member, and a removed table.
    for name, members in definitions([old]).items():
        assert definitions([new])[name][: len(members)] == members


def test_the_golden_folder_has_the_current_schemas():
    golden = definitions(ROOT.glob(f"test/golden/{VERSION}/*.fbs"))
    assert definitions(ROOT.glob("schema/*.fbs")) == golden, "run scripts/generate"

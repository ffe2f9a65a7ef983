"""Writes docs/operators.md from the operator table, the operators' headers and the importer."""

import re
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/operators.md"
DECLARATION = re.compile(r"((?:^//.*\n)*)^struct (\w+)(?: : \w+)? \{$", re.MULTILINE)

TEMPLATE = """\
# Operators

`scripts/operator_docs.py` generates this page.

## ONNX

Graven imports these {count} operators of the standard domain and its preview, in opsets {oldest} to {newest}:

{imported}

And these of ONNX Runtime's domain, `com.microsoft`:

{of_vendor}

And these of `ai.onnx.ml`, for [classical models](importing.md#classical-models):

{classical}

Functions that a model defines are inlined. [Control flow](control-flow.md) covers branches, loops,
sequences and sizes from data. The element types are bool, signed and
unsigned integers of 8 to 64 bits, bfloat16, float16, float32 and float64.
[Importing](importing.md) says what happens to other models.

These are not imported:

{missing}

## Graven's own

The importer lowers to these, and they are what a `.gvn` file holds. "Dims" are a node's symbolic arguments.
`schema/` defines the params, and `graven ops` lists the devices that run each operator.

| Operator | Inputs | Fields of its param | Notes |
|---|---|---|---|
{rows}

The modes of Elemwise and FusedElemwise:

{modes}
"""


def paragraph(names: list[str]) -> str:
    return textwrap.fill(", ".join(names) + ".", 110)


def table_cell(comment: str) -> str:
    """An indented line of the comment stays a line."""
    text = re.sub(r"^//  (.*)", r"<br>\1<br>", comment, flags=re.MULTILINE).replace("//", "")
    return " ".join(text.split()).replace("<br> <br>", "<br>").replace("*", r"\*").replace("|", r"\|")


def page() -> str:
    import onnx.defs

    from graven import _core

    notes = {
        name: table_cell(comment)
        for header in ROOT.glob("opr/*.h")
        for comment, name in DECLARATION.findall(header.read_text())
    }
    domains = ("com.microsoft.", "ai.onnx.ml.")
    imported = sorted(name for name in _core.onnx_operators if not name.startswith(domains))
    of_vendor, classical = (
        [name.removeprefix(domain) for name in _core.onnx_operators if name.startswith(domain)]
        for domain in domains
    )
    standard = {schema.name for schema in onnx.defs.get_all_schemas() if schema.domain == ""}
    return TEMPLATE.format(
        count=len(imported),
        oldest=_core.onnx_opsets[0],
        newest=_core.onnx_opsets[1],
        imported=paragraph(imported),
        of_vendor=paragraph(of_vendor),
        classical=paragraph(classical),
        missing=paragraph(sorted(standard.difference(imported))),
        rows="\n".join(
            f"| {name} | {counts} | {', '.join(fields)} | {notes.get(name, '')} |"
            for name, (counts, fields) in sorted(_core.operators.items())
        ),
        modes=paragraph(_core.elemwise_modes),
    )


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "build/python"))
    PAGE.write_text(page())

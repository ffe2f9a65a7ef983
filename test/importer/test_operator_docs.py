import runpy

from harness import ROOT


def test_the_page_of_operators_is_current():
    script = runpy.run_path(str(ROOT / "scripts/operator_docs.py"))
    assert script["PAGE"].read_text() == script["page"](), "run scripts/generate"

import json
import re
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import onnx
import pytest

from harness import graven, onnx_model, random, refusal

NETWORK = """
net (float[batch, 3, side, side] x) => (float[batch, 5] y) {
    c = Conv(x, w)
    g = GlobalAveragePool(c)
    f = Flatten(g)
    y = MatMul(f, dense)
}"""
HOSTILE = ['</script><img src=x onerror="alert(1)">', '"]; evil [label="\\N &lt;\\', "\x1b[2J\n\x9b\u202e"]


def compiled(model, folder):
    onnx.save(model, folder / "m.onnx")
    graven("compile", folder / "m.onnx", "-o", folder / "m.gvn")
    return folder / "m.gvn"


def summary(*arguments):
    return json.loads(graven("inspect", *arguments, "--json").stdout)


@pytest.fixture
def model(tmp_path):
    return compiled(onnx_model(NETWORK, w=random(8, 3, 3, 3), dense=random(8, 5)), tmp_path)


@pytest.fixture(params=HOSTILE)
def hostile(request, tmp_path):
    model = onnx_model("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    node, (source,), (result,) = model.graph.node[0], model.graph.input, model.graph.output
    node.name = node.input[0] = source.name = source.type.tensor_type.shape.dim[0].dim_param = request.param
    node.output[0] = result.name = request.param + "!"
    return compiled(model, tmp_path), request.param


def test_sizes_follow_the_shape(model):
    shape = ["--shape", "x=2x3x12x12"]
    report = summary(model, *shape)
    assert report["extents"] == {"batch": 2, "side": 12}
    assert report["flops"] == 2 * 2 * (10 * 10 * 8 * 27 + 8 * 5)
    assert report["weight_bytes"] == 4 * (8 * 27 + 8 * 5)
    timed = json.loads(graven("bench", model, *shape, "--seconds", 0, "--json").stdout)
    assert report["arena_bytes"] == timed["arena_bytes"]
    assert re.search(r"FLOPs +86560 +batch=2, side=12", graven("inspect", model, *shape).stdout)


def test_a_model_that_extents_of_one_do_not_suit_is_still_described(model):
    result = graven("inspect", model)
    assert "float32[batch, 3, side, side]" in result.stdout
    assert "leaving out the FLOPs" in result.stderr
    assert "the model takes" in refusal("inspect", model, "--shape", "x=1x4x12x12")
    graven("inspect", model, "--dot", "--html", status=2)


def test_sizes_from_data_are_marked(tmp_path):
    model = compiled(onnx_model("g (float[9] x) => (int64[1, n] y) { y = NonZero(x) }"), tmp_path)
    assert "up to the first size or branch that depends on data" in graven("inspect", model).stdout


def test_tuning_records_are_listed(model):
    assert summary(model)["tuning"] == {}
    graven("tune", model, "-o", model, "--shape", "x=1x3x12x12")
    ((device, records),) = summary(model)["tuning"].items()
    assert any(problem.startswith("Conv") for problem in records)
    assert summary(model)["packed_weight_bytes"] > 0
    assert re.search(f"{len(records)} records +{re.escape(device)}", graven("inspect", model).stdout)


def test_names_stay_text_in_the_terminal_and_in_json(hostile):
    model, name = hostile
    for flags in ([], ["--json"], ["--dot"], ["--html"]):
        result = graven("inspect", model, *flags)
        assert all(line.isprintable() for line in (result.stdout + result.stderr).split("\n"))
    assert summary(model)["inputs"][0]["name"] == name


def test_names_stay_text_for_graphviz(hostile):
    model, name = hostile
    source = graven("inspect", model, "--dot").stdout
    svg = subprocess.run(["dot", "-Tsvg"], input=source, capture_output=True, text=True, check=True).stdout
    picture = ElementTree.fromstring(svg)
    assert len(picture.findall(".//*[@class='node']")) == 3
    assert name in picture.itertext() or not name.isprintable()


def test_names_add_no_markup_to_the_page(hostile):
    model, name = hostile
    page, tags = graven("inspect", model, "--html").stdout, []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(page)
    assert tags[tags.index("aside") :] == ["aside", "script", "script"]
    data = json.loads(re.search('type="application/json">([^<]*)</script>', page)[1])
    assert data["inputs"][0]["name"] == name or not name.isprintable()


def test_an_onnx_file_is_described_before_any_pass(tmp_path):
    source = onnx_model(NETWORK, w=random(8, 3, 3, 3), dense=random(8, 5))
    source.producer_name, source.producer_version, source.doc_string = "pytorch", "2.9", "Finds cats."
    model = compiled(source, tmp_path)
    report = summary(tmp_path / "m.onnx", "--shape", "x=2x3x12x12")
    assert [node["name"] for node in report["nodes"] if node["inputs"]] == ["c", "g", "f", "y"]
    assert report["flops"] == 2 * 2 * (10 * 10 * 8 * 27 + 8 * 5)
    expected = {"producer": "pytorch 2.9", "description": "Finds cats."}
    assert report["metadata"] == summary(model)["metadata"] == expected


def test_a_profile_gives_each_step_to_one_node(model, tmp_path):
    profile, shape = tmp_path / "profile.json", ["--shape", "x=1x3x12x12"]
    profile.write_text(graven("bench", model, *shape, "--seconds", 0, "--profile", "--json").stdout)
    total = sum(step["ms"] for step in json.loads(profile.read_text())["nodes"])
    for file in (model, tmp_path / "m.onnx"):
        nodes = summary(file, *shape, "--profile", profile)["nodes"]
        assert sum(node.get("ms", 0) for node in nodes) == pytest.approx(total)
        assert next(node for node in nodes if node["op"] == "MatMul")["ms"] > 0
    other = compiled(onnx_model("g (float[2] x) => (float[2] z) { z = Relu(x) }"), tmp_path)
    assert "the profile of another model" in refusal("inspect", other, "--profile", profile)
    profile.write_text("[1]")
    assert "is not what 'graven bench" in refusal("inspect", other, "--profile", profile)

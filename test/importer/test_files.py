"""Files as people have them give the same result as a clean one, or an error that says what they are."""

import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graven
from harness import graven as command
from harness import onnx_model, random, refusal, relative_error

X, W, B = random(2, 4), random(4, 3), random(3)
EXPECTED = np.maximum(X @ W + B, 0)


def clean():
    text = "g (float[n, 4] x) => (float[n, 3] y) { p = MatMul(x, w) s = Add(p, b) y = Relu(s) }"
    return onnx_model(text, w=W, b=B)


@pytest.fixture
def compiled(tmp_path):
    def compile_model(model, **options):
        onnx.save(model, tmp_path / "m.onnx")
        graven.compile(tmp_path / "m.onnx", tmp_path / "m.gvn", **options)
        return graven.load(tmp_path / "m.gvn")

    return compile_model


def typed_fields(model):
    for tensor in model.graph.initializer:
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(helper.make_tensor(tensor.name, TensorProto.FLOAT, values.shape, values.ravel()))


def weights_as_inputs(model):
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )


def unsorted_nodes(model):
    model.graph.node.reverse()


def newer_ir(model):
    model.ir_version = 99


def spelled_domain(model):
    for item in (*model.opset_import, *model.graph.node):
        item.domain = "ai.onnx"


def unused_domain_and_node(model):
    model.opset_import.append(helper.make_opsetid("com.example", 1))
    model.graph.node.append(helper.make_node("Print", ["s"], ["unused"], domain="com.example"))


def odd_names(model):
    for node in model.graph.node:
        node.name = "{} %s \x1b[2J"
    model.graph.node[0].output[0] = model.graph.node[1].input[0] = "/层 0/a=b:0\n"


def external_data(model):
    onnx.external_data_helper.convert_model_to_external_data(model, location="w 1.bin", size_threshold=0)


def external_file_each(model):
    onnx.external_data_helper.convert_model_to_external_data(model, False, size_threshold=0)


@pytest.mark.parametrize(
    "change",
    [
        typed_fields,
        weights_as_inputs,
        unsorted_nodes,
        newer_ir,
        spelled_domain,
        unused_domain_and_node,
        odd_names,
        external_data,
        external_file_each,
    ],
)
def test_variants_of_a_model(compiled, change):
    model = clean()
    change(model)
    assert relative_error(compiled(model).run({"x": X})["y"], EXPECTED) < 1e-6


@pytest.mark.parametrize(
    "spelling", [{}, {"dim_value": -1}, *({"dim_param": p} for p in ["", "?", "-1", "None"])]
)
def test_unknown_extents_are_independent(compiled, spelling):
    model = clean()
    for dim in model.graph.input[0].type.tensor_type.shape.dim:
        dim.CopyFrom(onnx.TensorShapeProto.Dimension(**spelling))
    assert relative_error(compiled(model).run({"x": X})["y"], EXPECTED) < 1e-6


def test_external_data_beyond_four_gigabytes(compiled, tmp_path):
    offset = 2**32 + 2
    with open(tmp_path / "sparse.bin", "wb") as file:
        file.seek(offset)
        file.write(W.tobytes())
    model = clean()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "sparse.bin", offset, W.nbytes)
    model.graph.initializer[0].ClearField("raw_data")
    assert relative_error(compiled(model).run({"x": X})["y"], EXPECTED) < 1e-6


@pytest.mark.parametrize(
    ("array", "version"),
    [
        (np.asfortranarray(X), None),
        (X.astype(">f4"), None),
        (X, (2, 0)),
        (X, (3, 0)),
        (X.astype(">f8"), None),
    ],
)
def test_variants_of_an_array_on_odd_paths(tmp_path, array, version):
    folder = tmp_path / "a=b ü {}\udcff"
    folder.mkdir()
    (folder / "m.onnx").write_bytes(clean().SerializeToString())
    graven.compile(folder / "m.onnx", folder / "m.gvn")
    with open(folder / "x=1.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    result = command("run", folder / "m.gvn", "--input", f"x={folder}/x=1.npy", "-o", tmp_path)
    assert ("converting input 'x' from float64 to float32" in result.stderr) == (array.itemsize == 8)
    assert relative_error(np.load(tmp_path / "output_0.npy"), EXPECTED) < 1e-6


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"


def checkpoint():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", b"")
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (checkpoint(), "PyTorch checkpoint"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "PyTorch checkpoint"),
        ((2).to_bytes(8, "little") + b"{}", "safetensors"),
        (b"<!DOCTYPE html><html>", "web page"),
        (clean().SerializeToString()[:100], "cut short"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named(tmp_path, content, kind):
    (tmp_path / "m.onnx").write_bytes(content)
    assert kind in refusal("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn")


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "is missing"), (LFS_POINTER, "Git LFS"), (b"1", "cut short")]
)
def test_faults_of_external_data_are_named(tmp_path, content, cause):
    external_data(model := clean())
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "w 1.bin").unlink()
    if content:
        (tmp_path / "w 1.bin").write_bytes(content)
    message = refusal("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn")
    assert cause in message
    assert "w 1.bin" in message


def test_one_report_has_every_gap(tmp_path):
    text = """g (float[2] x, string[1] s) => (float[2] a, float[2] b, float[2] c, string[1] d) {
        first = Frobnicate(x)  a = Frobnicate(first)  b = Relu<beta = 1>(x)
        c = com.example.Fast(x)  d = Identity(s)
    }"""
    onnx.save(onnx_model(text, opset=19), tmp_path / "m.onnx")
    message = refusal("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.gvn")
    assert "(opset 19)" in message
    assert [line.strip() for line in message.splitlines()[1:]] == [
        "the type STRING is not supported (at input 's')",
        "Frobnicate: unknown operator (2 times, first at node 'first')",
        "Relu: attribute 'beta' is not supported (at node 'b')",
        "com.example.Fast: unknown operator (at node 'c')",
    ]
    assert not (tmp_path / "m.gvn").exists()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Relu(y) y = Add(a, x)", "depends on itself"),
        ("y = Relu(x) y = Relu(x)", "'y' is defined twice"),
        ("y = Relu(z)", "nothing defines the value 'z'"),
        ("z = Relu(x)", "nothing defines the value 'y'"),
        ('y = my.F(x) } <domain: "my"> F (a) => (b) { c = my.F(a) b = my.F(c)', "calls itself"),
    ],
)
def test_malformed_graphs_are_refused(compiled, body, cause):
    with pytest.raises(graven.Error, match=cause):
        compiled(onnx_model(f"g (float[2] x) => (float[2] y) {{ {body} }}"))


def test_functions_are_inlined_with_their_attributes_and_absent_inputs(compiled):
    text = """g (float[2, 4] x) => (float[2, 4] y) {
        top = Constant<value = float {0.5}>()  a = my.Outer<slope = 0.7>(x)  y = my.Outer(a, top)
    }
    <domain: "my", opset_import: ["" : 20, "my" : 1]>
    Outer<slope: float = 3.0> (x, top) => (y) { a = my.Inner<alpha: float = @slope>(x)  y = Clip(a, , top) }
    <domain: "my", opset_import: ["" : 20]>
    Inner<alpha> (x) => (y) { a = HardSigmoid<alpha: float = @alpha>(x)  y = Sub(x, a) }"""
    first = X - np.clip(0.7 * X + 0.5, 0, 1)
    expected = np.minimum(first - np.clip(3 * first + 0.5, 0, 1), 0.5)
    assert relative_error(compiled(onnx_model(text)).run({"x": X})["y"], expected) < 1e-6


def test_a_known_condition_picks_a_branch(compiled):
    model = onnx_model("""g (float[2, 4] x, bool c) => (float[2, 4] y) {
        y = If(c) <then_branch = a () => (float[2, 4] t) { t = Add(later, x) },
                   else_branch = b () => (float[2, 4] t) { t = Frobnicate(x) }>
        later = Relu(x)
    }""")
    assert np.array_equal(compiled(model, freeze={"c": True}).run({"x": X})["y"], np.maximum(X, 0) + X)
    with pytest.raises(graven.Error, match="Frobnicate"):
        compiled(model, freeze={"c": False})


def test_shapes_and_frozen_values_fix_symbols_everywhere(compiled):
    model = onnx_model("g (float[n, 4] x, float[n, m] z) => (float[n, 4] y) { y = Add(x, z) }")

    def shapes(**options):
        return [str(port.shape) for port in compiled(model, **options).inputs]

    assert shapes(shapes={"x": (2, 4)}) == ["(2, 4)", "(2, m)"]
    assert shapes(shapes={"m": (1,)}) == ["(n, 4)", "(n, 1)"]
    assert shapes(shapes={"z": (-1, 4)}) == ["(n, 4)", "(z[0], 4)"]
    with pytest.raises(graven.Error, match="but the model takes"):
        shapes(shapes={"x": (2, -1)})
    assert shapes(freeze={"x": X.astype(np.float64)}) == ["(2, m)"]
    with pytest.raises(graven.Error, match=r"given the shape \[3, 1\], but the model takes \[2, "):
        shapes(shapes={"x": (2, 4), "z": (3, 1)})


def with_external_weight(location):
    model = clean()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], str(location))
    model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "{}/w.bin", "link.bin", "linked/w.bin"])
def test_external_data_cannot_leave_the_folder(tmp_path, location):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to("../w.bin")
    (folder / "linked").symlink_to("..")
    (folder / "m.onnx").write_bytes(with_external_weight(location.format(tmp_path)))
    assert "the model's folder" in refusal("compile", folder / "m.onnx", "-o", folder / "m.gvn")


def test_a_download_cache_may_link_the_model_and_its_data(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    for name, content in {"m.onnx": with_external_weight("w.bin"), "w.bin": W.tobytes()}.items():
        (tmp_path / f"blobs/{name}.blob").write_bytes(content)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}.blob")
    graven.compile(tmp_path / "snapshot/m.onnx", tmp_path / "m.gvn")
    assert relative_error(graven.load(tmp_path / "m.gvn").run({"x": X})["y"], EXPECTED) < 1e-6


def cached_file(cache, name, content, shard):
    """As Hugging Face's client stores it: with a shard, in the store that repositories share."""
    link, blob = cache / f"models--a--b/snapshots/main/onnx/{name}", cache / f"models--a--b/blobs/{name}.etag"
    stored = cache / f"blobs/{shard}/{name}.hash" if shard else blob
    for path in (link, blob, stored):
        path.parent.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(content)
    link.symlink_to(f"../../../blobs/{blob.name}")
    if shard:
        blob.symlink_to(f"../../blobs/{shard}/{stored.name}")
    return link


@pytest.mark.parametrize(("model_shard", "data_shard"), [("0a", "f3"), (None, "f3"), ("0a", None)])
def test_a_download_cache_may_keep_the_model_and_its_data_apart(tmp_path, model_shard, data_shard):
    model = cached_file(tmp_path, "m.onnx", with_external_weight("w.bin"), model_shard)
    cached_file(tmp_path, "w.bin", W.tobytes(), data_shard)
    graven.compile(model, tmp_path / "m.gvn")
    assert relative_error(graven.load(tmp_path / "m.gvn").run({"x": X})["y"], EXPECTED) < 1e-6


@pytest.mark.parametrize("shard", ["0a", None])
@pytest.mark.parametrize(
    "target", ["token", "hub/token", "hub/models--c--d/blobs/w", "other/blobs/f3/w", "hub/blobs/private/w"]
)
def test_a_link_in_a_download_cache_reaches_no_other_file(tmp_path, shard, target):
    model = cached_file(tmp_path / "hub", "m.onnx", with_external_weight("w.bin"), shard)
    stored = cached_file(tmp_path / "hub", "w.bin", b"", shard).resolve()
    (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / target).write_bytes(W.tobytes())
    stored.unlink()
    stored.symlink_to(tmp_path / target)
    assert "leaves the model's folder" in refusal("compile", model, "-o", tmp_path / "m.gvn")


def test_a_model_outside_a_download_cache_cannot_link_into_it(tmp_path):
    data = cached_file(tmp_path, "w.bin", W.tobytes(), "f3")
    (folder := tmp_path / "model").mkdir()
    (folder / "m.onnx").write_bytes(with_external_weight("w.bin"))
    (folder / "w.bin").symlink_to(data)
    assert "leaves the model's folder" in refusal("compile", folder / "m.onnx", "-o", tmp_path / "m.gvn")


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
def test_a_domain_imported_twice_binds_to_its_highest_version(compiled, versions):
    model = onnx_model("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Softmax(x) }", opset=versions[0])
    model.opset_import.append(helper.make_opsetid("ai.onnx", versions[1]))
    x = random(2, 3, 4)
    assert (
        relative_error(compiled(model).run({"x": x})["y"], np.exp(x) / np.exp(x).sum(-1, keepdims=True))
        < 1e-6
    )


def test_every_opset_of_the_pinned_onnx_is_accepted_and_no_later_one(compiled):
    text = "g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }"
    newest = onnx.defs.onnx_opset_version()
    np.testing.assert_array_equal(compiled(onnx_model(text, newest)).run({"x": X})["y"], np.maximum(X, 0))
    with pytest.raises(graven.Error, match=f"opset {newest + 1} is outside"):
        compiled(onnx_model(text, newest + 1))


@pytest.mark.parametrize(
    ("depth", "body", "cause"),
    [
        (60, "c = my.F{0}(a) b = my.F{0}(c)", "limit of 2000000 nodes"),
        (5000, "b = my.F{0}(a)", "nested more than 64 deep"),
    ],
)
def test_functions_cannot_unfold_without_end(compiled, depth, body, cause):
    functions = "".join(f'<domain: "my"> F{i} (a) => (b) {{ {body.format(i + 1)} }}' for i in range(depth))
    with pytest.raises(graven.Error, match=cause):
        compiled(onnx_model("g (float[2] x) => (float[2] y) { y = my.F0(x) }" + functions))


def test_folding_does_not_double_a_constant_without_end(compiled):
    chain = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(36))
    text = f"g (float[1] x) => (float[n] y) {{ {chain} y = Add(x, c36) }}"
    model = compiled(onnx_model(text, c0=random(1)))
    with pytest.raises(graven.Error, match="beyond this machine's memory"):
        model.run({"x": random(1)})

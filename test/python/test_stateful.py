import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import decoders
import numpy as np
import onnx
import pytest
from decoders import WORDS, ByHand

import graven
from harness import graven as command
from harness import onnx_model, random, refusal

FORMS = [decoders.spelled_out, decoders.group_query]


def compiled(model, folder, **options):
    onnx.save(model, folder / "model.onnx")
    graven.compile(folder / "model.onnx", folder / "model.gvn", **options)
    return folder / "model.gvn"


def step(past, tokens=1, batch=1):
    ids = np.random.default_rng([past, tokens]).integers(0, WORDS, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones((batch, past + tokens), np.int64)}


def logits(context, feeds):
    return context.run(feeds)["logits"]


def assert_close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture(params=FORMS)
def decoder(request, tmp_path):
    return graven.load(compiled(request.param(), tmp_path, stateful=True), threads=2)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("passes", [True, False])
def test_a_cache_gives_what_passing_it_by_hand_gives(form, device, passes, tmp_path):
    model = graven.load(compiled(form(), tmp_path, stateful=True, passes=passes), device=device, threads=2)
    assert [port.name for port in model.inputs] == ["input_ids", "attention_mask"]
    assert [port.name for port in model.outputs] == ["logits"]
    context, peer = model.context(), ByHand(form())
    for tokens in [30, *[1] * 60, 20, 1]:
        feeds = step(context.length, tokens)
        assert_close(logits(context, feeds), peer.run(feeds))
    assert context.length == 111
    assert context.state().keys() == peer.cache.keys()
    for name, cache in context.state().items():
        assert_close(cache, peer.cache[name])


@pytest.mark.parametrize("form, padding", [(FORMS[0], np.s_[:3]), (FORMS[1], np.s_[4:])])
def test_a_padded_batch_keeps_each_sample_apart(form, padding, tmp_path):
    context, peer = graven.load(compiled(form(), tmp_path, stateful=True)).context(), ByHand(form())
    for tokens in [7, *[1] * 80]:
        feeds = step(context.length, tokens, batch=3)
        feeds["attention_mask"][1, :7][padding] = 0
        is_token = feeds["attention_mask"][:, -tokens:] == 1
        assert_close(logits(context, feeds)[is_token], peer.run(feeds)[is_token])


@pytest.mark.parametrize("form", [*FORMS, decoders.merged])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_no_step_copies_the_cache(form, precision, tmp_path):
    summary = json.loads(
        command("inspect", "--json", compiled(form(), tmp_path, stateful=True, precision=precision)).stdout
    )

    def readers_of_cache(graph):
        for node in graph["nodes"]:
            for body in node.get("bodies", []):
                yield from readers_of_cache(body)
            if any(len(port["shape"]) == 4 and "past" in str(port["shape"][0]) for port in node["inputs"]):
                yield node["op"]

    assert (
        {"CacheAppend", "Attention"}
        <= set(readers_of_cache(summary))
        <= {"CacheAppend", "Attention", "Carry", "If"}
    )


@pytest.mark.parametrize("form", FORMS)
def test_float16_keeps_its_cache_in_float16(form, tmp_path):
    path = compiled(form(), tmp_path, stateful=True, precision="fp16")
    context, peer = graven.load(path, device="reference").context(), ByHand(form())
    for tokens in (5, 1, 1):
        feeds = step(context.length, tokens)
        assert_close(logits(context, feeds), peer.run(feeds), 3e-2)
    assert {cache.dtype for cache in context.state().values()} == {np.dtype(np.float16)}


def test_a_decoder_is_arranged_for_kernels_that_run_several_nodes(tmp_path):
    path = compiled(decoders.spelled_out(), tmp_path, stateful=True, precision="fp16")
    nodes = json.loads(command("inspect", "--json", path).stdout)["nodes"]
    order = " ".join(node["op"] for node in nodes if node["op"] != "Constant")
    assert "MatMul MatMul MatMul" in order and "CacheAppend CacheAppend Attention" in order
    assert "Cast Cast" not in order
    assert all("transpose_b: true" in node["param"] for node in nodes if node["op"] == "MatMul")


def test_reset_cut_and_clone(decoder):
    context = decoder.context()
    prompt = logits(context, step(0, 9))
    clone, shallow = context.clone(), copy.copy(context)
    tenth = logits(context, step(9))
    logits(context, step(10, 40))
    assert (context.length, clone.length, decoder.length) == (50, 9, 0)
    context.cut(9)
    for each in (context, clone, shallow):
        assert (logits(each, step(9)) == tenth).all()
    context.reset()
    assert context.length == 0 and set(context.state().values()) == {None}
    assert (logits(context, step(0, 9)) == prompt).all()
    context.cut(0)
    assert logits(context, step(0, 2, batch=3)).shape == (3, 2, WORDS)
    for length in (3, -1):
        with pytest.raises(graven.Error):
            context.cut(length)


def test_a_failed_run_leaves_the_cache_as_it_was(decoder):
    context = decoder.context()
    logits(context, step(0, 9))
    before, expected = context.state(), logits(context.clone(), step(9))
    failures = {
        "out of range": step(9, 200) | {"input_ids": np.full((1, 200), WORDS)},
        "reset the context": step(9, batch=2),
        "mask|broadcast": step(3, 2),
    }
    for message, feeds in failures.items():
        with pytest.raises(graven.Error, match=message):
            context.run(feeds)
        assert context.length == 9
        assert all((cache == before[name]).all() for name, cache in context.state().items())
    assert (logits(context, step(9)) == expected).all()


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_failed_run_puts_back_the_rows_that_it_wrote_over(device, tmp_path):
    """GroupQueryAttention appends after as many rows as the mask has ones."""
    model = decoders.group_query()
    port = onnx.helper.make_tensor_value_info
    model.graph.input.append(port("word", onnx.TensorProto.INT64, []))
    model.graph.node.append(onnx.helper.make_node("Gather", ["logits", "word"], ["score"], axis=2))
    model.graph.output.append(port("score", onnx.TensorProto.FLOAT, [None, None]))
    context = graven.load(compiled(model, tmp_path, stateful=True), device=device).context()
    logits(context, step(0, 9, batch=2) | {"word": 0})
    before = context.state()
    expected = logits(context.clone(), step(9, batch=2) | {"word": 0})
    for tokens in (1, 40):  # With the second, the cache moves.
        dropping = step(9, tokens, batch=2) | {"word": WORDS}
        dropping["attention_mask"][1, :6] = 0
        with pytest.raises(graven.Error, match="out of range"):
            context.run(dropping)
        assert all((cache == before[name]).all() for name, cache in context.state().items())
    assert (logits(context, step(9, batch=2) | {"word": 0}) == expected).all()


def test_going_past_the_positions_is_refused(tmp_path):
    context = graven.load(compiled(decoders.group_query(), tmp_path, stateful=True)).context()
    logits(context, step(0, decoders.POSITIONS))
    with pytest.raises(graven.Error, match=f"{decoders.POSITIONS} positions"):
        context.run(step(decoders.POSITIONS))
    assert context.length == decoders.POSITIONS


def test_a_cache_grows_until_the_memory_limit(tmp_path):
    limit = 2 << 20
    context = graven.load(
        compiled(decoders.spelled_out(), tmp_path, stateful=True), memory_limit=limit
    ).context()
    with pytest.raises(graven.Error, match="memory limit"):
        while True:
            context.run(step(context.length, 4, batch=8))
    assert sum(cache.nbytes for cache in context.state().values()) > limit / 3
    context.cut(4)
    assert np.isfinite(logits(context, step(4, batch=8))).all()


def test_a_state_is_set_saved_and_pickled(decoder, tmp_path):
    logits(decoder, step(0, 9, batch=2))
    decoder.save(tmp_path / "prefix.gvn")
    given, saved = decoder.context(), graven.load(tmp_path / "prefix.gvn")
    with pytest.raises(graven.Error, match="no state named 'other'"):
        given.set_state(decoder.state() | {"other": np.zeros(1)})
    with pytest.raises(graven.Error, match=r"'past_value_0' is float32\[batch, 2, past, 16\]"):
        given.set_state(decoder.state() | {"past_value_0": random(2, 3, 9, 16)})
    assert given.length == 0
    given.set_state(decoder.state())
    others = [given, saved, pickle.loads(pickle.dumps(decoder))]
    expected = logits(decoder, step(9, batch=2))
    for other in others:
        assert (logits(other, step(9, batch=2)) == expected).all()
    saved.reset()
    assert saved.length == 9
    with pytest.raises(graven.Error, match="to start anew, cut the context to 0"):
        logits(saved, step(9, batch=3))
    saved.cut(0)
    assert logits(saved, step(0, 2, batch=3)).shape == (3, 2, WORDS)


def test_contexts_decode_at_once(decoder):
    def generate(seed):
        context = decoder.context()
        return [logits(context, step(context.length, tokens))[0, -1] for tokens in [seed + 1, *[1] * 40]]

    with ThreadPoolExecutor(8) as pool:
        assert np.array_equal(list(pool.map(generate, range(8))), list(map(generate, range(8))))


def translation_steps(batch, words):
    for past in range(6):
        yield {
            "input_ids": step(past, 1, batch)["input_ids"],
            "encoded": random(batch, words, decoders.WIDTH),
            "use_cache_branch": np.array([past > 0]),
        }


def test_a_merged_decoder_keeps_the_cache_of_its_source(tmp_path):
    context = graven.load(
        compiled(decoders.merged(), tmp_path, stateful=True, last_position="logits")
    ).context()
    for batch, words in ((2, 11), (1, 5)):  # A first step needs no reset.
        peer = ByHand(decoders.merged())
        for feeds in translation_steps(batch, words):
            expected = peer.run(feeds)
            assert_close(logits(context, feeds), expected)
        context.cut(5)
        assert_close(logits(context, feeds), expected)
        assert context.state()["past_source"].shape == (batch, 2, words, 16)


def test_files_that_are_compiled_together_share_their_caches(tmp_path):
    paths = {name: tmp_path / f"{name}.onnx" for name in ("first", "later")}
    for model, path in zip(decoders.first_and_later(), paths.values(), strict=True):
        onnx.save(model, path)
    command("compile", *paths.values(), "--stateful", "-o", tmp_path / "both.gvn")
    graven.compile(paths, tmp_path / "again.gvn", stateful=True)
    assert (tmp_path / "both.gvn").read_bytes() == (tmp_path / "again.gvn").read_bytes()
    assert (tmp_path / "both.gvn").stat().st_size < 0.75 * sum(path.stat().st_size for path in paths.values())

    command("bench", tmp_path / "both.gvn", "--entry", "later", "--seconds", 0.01)
    command("tune", tmp_path / "both.gvn", "--entry", "later", "-o", tmp_path / "both.gvn")

    first = graven.load(tmp_path / "both.gvn").context()
    later = first.entry_point("later")
    with pytest.raises(graven.Error, match="'past_source' has no value yet"):
        later.run({"input_ids": [[1]]})
    for batch, words in ((2, 11), (1, 5)):
        peer = ByHand(decoders.merged())
        for feeds in translation_steps(batch, words):
            entry = later if feeds["use_cache_branch"] else first
            assert_close(
                logits(entry, {port.name: feeds[port.name] for port in entry.inputs}), peer.run(feeds)
            )


RECURRENCE = """g (float[?, 3] x, float[2, ?, 3] h) => (float[?, 3] y, float[?, ?, ?] hn) {
    sum = Add(h, x)  hn = Tanh(sum)  y = ReduceSum <keepdims = 0> (hn, first) }"""


def test_any_state_is_named_by_hand(tmp_path):
    onnx.save(onnx_model(RECURRENCE, first=np.array([0])), tmp_path / "model.onnx")
    command("compile", tmp_path / "model.onnx", "--state", "h=hn", "-o", tmp_path / "model.gvn")
    context = graven.load(tmp_path / "model.gvn").context()
    for batch in (4, 1):
        h = np.zeros((2, batch, 3), np.float32)
        for scale in range(1, 4):
            h = np.tanh(h + random(batch, 3) * scale)
            assert_close(context.run({"x": random(batch, 3) * scale})["y"], h.sum(0))
        assert_close(context.state()["h"], h)
        with pytest.raises(graven.Error, match="cannot be cut back"):
            context.cut(0)
        context.reset()


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--stateful"], "--state INPUT=OUTPUT"),
        (["--state", "c=hn"], "no input named 'c'"),
        (["--state", "h=cn"], "no output named 'cn'"),
        (["--state", "h=y"], "cannot be one state"),
        (["--state", "h=hn", "--state", "x=hn"], "both take their next value"),
        (["--state", "h=hn", "--state", "x=y"], "no output is left"),
        (["--last-position", "y"], "not (batch, positions, features)"),
        (["--last-position", "z"], "no output named 'z'"),
    ],
)
def test_ports_that_do_not_fit_are_refused(flags, message, tmp_path):
    onnx.save(onnx_model(RECURRENCE, first=np.array([0])), tmp_path / "model.onnx")
    assert message in refusal("compile", tmp_path / "model.onnx", *flags, "-o", tmp_path / "model.gvn")


@pytest.mark.parametrize("form", FORMS)
def test_the_last_position_alone_is_computed(form, tmp_path):
    path = compiled(form(), tmp_path, stateful=True, last_position=["logits"])
    assert_close(logits(graven.load(path), step(0, 9, 2)), ByHand(form()).run(step(0, 9, 2))[:, -1:])
    summary = json.loads(command("inspect", "--json", path).stdout)
    assert summary["nodes"][summary["outputs"][0]["node"]]["op"] == "MatMul"


@pytest.mark.parametrize("form", [*FORMS, decoders.merged])
def test_bench_times_the_prompt_and_each_token(form, tmp_path):
    path = compiled(form(), tmp_path, stateful=True)
    flags = ["--prompt", 20, "--tokens", 3, "--seconds", 0.01, "--profile", "--json"]
    report = json.loads(command("bench", path, *flags).stdout)
    assert report["prompt_ms"] > 0 and report["median_ms"] > 0
    assert "CacheAppend" in {node["op"] for node in report["nodes"]}
    command("tune", path, "-o", path)


@pytest.mark.parametrize("form", FORMS)
def test_a_decoder_with_its_ports_is_timed_without_flags(form, tmp_path):
    path = compiled(form(), tmp_path)
    assert "taking 'total' as 2" in command("bench", path, "--seconds", 0.01).stderr
    assert "taking 'total' as 8" in command("tune", path, "--shape", "past=7", "-o", path).stderr


def test_a_snapshot_of_a_new_context_restores_it(decoder):
    snapshot = decoder.state()
    first = logits(decoder, step(0, 9))
    decoder.set_state(snapshot)
    assert decoder.length == 0 and (logits(decoder, step(0, 9)) == first).all()


GROWTH = """g (float[B, S] x, float[B, P] past) => (float[B] y, float[B, T] present) {{
    {} y = ReduceSum <keepdims = 0> (present, last) }}"""


@pytest.mark.parametrize(
    "growth",
    [
        "present = Concat <axis = 1> (x, past)",
        "less = Tanh(past)  present = Concat <axis = 1> (less, x)",
        "all = Concat <axis = 1> (past, x)  present = Tanh(all)",
    ],
)
def test_only_what_is_appended_to_can_be_cut(growth, tmp_path):
    model = onnx_model(GROWTH.format(growth), last=np.array([1]))
    context = graven.load(compiled(model, tmp_path, stateful=True)).context()
    context.run({"x": random(2, 3)})
    assert context.state()["past"].shape == (2, 3)
    with pytest.raises(graven.Error, match="cannot be cut back"):
        context.cut(1)


def test_a_cache_between_casts_is_kept_in_float16(tmp_path):
    growth = """old = Cast <to = 10> (past)  new = Cast <to = 10> (x)  all = Concat <axis = 1> (old, new)
        present = Cast <to = 1> (all)"""
    path = compiled(onnx_model(GROWTH.format(growth), last=np.array([1])), tmp_path, stateful=True)
    assert "CacheAppend" in json.loads(command("inspect", "--json", path).stdout)["operators"]
    context, x = graven.load(path).context(), random(2, 3).astype(np.float16).astype(np.float32)
    context.run({"x": x})
    context.cut(2)
    assert_close(context.run({"x": x})["y"], x.sum(1) + x[:, :2].sum(1))
    assert context.state()["past"].dtype == np.float16


def test_a_merged_decoder_takes_pairs_by_hand_and_needs_its_first_step(tmp_path):
    pairs = {"past_own": "present_own", "past_source": "present_source"}
    context, peer = (
        graven.load(compiled(decoders.merged(), tmp_path, state=pairs)).context(),
        ByHand(decoders.merged()),
    )
    steps = list(translation_steps(2, 11))
    with pytest.raises(graven.Error, match="'past_source' has no value yet"):
        context.run(steps[1])
    for feeds in steps:
        assert_close(logits(context, feeds), peer.run(feeds))

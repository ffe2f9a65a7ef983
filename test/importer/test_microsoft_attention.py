"""ONNX Runtime's attention operators."""

from itertools import pairwise

import numpy as np
import onnx
import pytest
from microsoft_node import Random, assert_close, check, check_node, check_refused, node, oracle, results
from one_node import Fed

import graven

BATCH, TOKENS, HEADS, SIZE = 3, 5, 4, 16
HIDDEN = HEADS * SIZE


def mask_of(form, keys, queries=TOKENS):
    ends, starts = [keys, 2, keys - 1], [0, 1, 2]
    raw = Random().integers(np.int32, 0, 2, BATCH, queries, keys)
    raw[1] = 0
    raw[1, :, 0] = 1
    masks = {"ends": ends, "ends and starts": ends + starts, "keys": raw[:, 0].copy(), "pairs": raw}
    masks["ends and offsets"] = ends + [1] * (2 * BATCH + 2)
    return None if form is None else Fed(np.asarray(masks[form], np.int32))


@pytest.mark.parametrize("mask", [None, "ends", "ends and starts", "ends and offsets", "keys", "pairs"])
@pytest.mark.parametrize("past", [None, 3])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention(mask, past, unidirectional):
    r = Random()
    check(
        "Attention",
        r.fed(BATCH, TOKENS, 24),
        r(24, 3 * HIDDEN, scale=0.2),
        r(3 * HIDDEN),
        mask_of(mask, TOKENS + (past or 0)),
        past and r.fed(2, BATCH, HEADS, past, SIZE),
        outputs=2 if past else 1,
        num_heads=HEADS,
        unidirectional=unidirectional,
        mask_filter_value=-20.0,
    )


@pytest.mark.parametrize("bias_shape", [(1, HEADS), (BATCH, 1)])
def test_attention_with_a_bias_a_scale_and_narrower_values(bias_shape):
    r = Random()
    projection = r.fed(BATCH, TOKENS, 24), r(24, 160, scale=0.2), r(160)
    bias = r(*bias_shape, TOKENS, TOKENS)
    attributes = {"num_heads": HEADS, "qkv_hidden_sizes": [64, 64, 32], "scale": 0.4}
    check("Attention", *projection, mask_of("ends", TOKENS), None, bias, **attributes)


@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantized_attention(per_column, dtype):
    r = Random()
    columns = (3 * HIDDEN,) if per_column else ()
    check(
        "QAttention",
        Fed(r.integers(np.uint8, 0, 128, BATCH, TOKENS, 24), 2),
        r.integers(dtype, 0, 100, 24, 3 * HIDDEN),
        r(3 * HIDDEN),
        Fed(np.array(0.02, np.float32)),
        np.asarray(r.integers(np.float32, 4, 8, *columns) / 1000, np.float32),
        mask_of("keys", TOKENS + 2),
        Fed(np.array(60, np.uint8)),
        r.integers(dtype, 40, 60, *columns),
        r.fed(2, BATCH, HEADS, 2, SIZE),
        outputs=2,
        num_heads=HEADS,
        unidirectional=1,
    )


@pytest.mark.parametrize("mask", [None, "ends", "ends and offsets", "keys", "pairs"])
@pytest.mark.parametrize(("queries", "keys", "past"), [(5, 5, 0), (5, 5, 3), (1, 1, 6), (4, 7, 0), (1, 7, 0)])
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention(mask, queries, keys, past, unidirectional):
    r = Random()
    check(
        "MultiHeadAttention",
        *(r.fed(BATCH, length, HIDDEN) for length in (queries, keys, keys)),
        r(3 * HIDDEN),
        mask_of(mask, past + keys, queries),
        r(1, HEADS, queries, past + keys),
        *(r.fed(BATCH, HEADS, past, SIZE) for _ in range(2 if past else 0)),
        outputs=3 if past else 1,
        num_heads=HEADS,
        unidirectional=unidirectional,
        mask_filter_value=-20.0,
    )


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_multi_head_attention_shows_its_scores(unidirectional):
    r = Random()
    qkv = [r.fed(BATCH, TOKENS, HIDDEN) for _ in range(3)]
    terms = None, mask_of("keys", TOKENS), r(1, HEADS, TOKENS, TOKENS)
    one = node("MultiHeadAttention", *qkv, *terms, outputs=4, num_heads=HEADS, unidirectional=unidirectional)
    model = one.model()
    model.graph.output[3].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    check_node(one, oracle(model, one.feeds))


def test_multi_head_attention_on_cached_keys_biases_only_the_query():
    r = Random()
    cache = [r.fed(BATCH, HEADS, 7, SIZE) for _ in range(2)]
    check("MultiHeadAttention", r.fed(BATCH, 2, HIDDEN), *cache, r(3 * HIDDEN), num_heads=HEADS)


@pytest.mark.parametrize("packed", [2, 3])
def test_packed_inputs_of_multi_head_attention_mean_what_separate_ones_do(packed):
    """ONNX Runtime takes them only on a GPU."""
    r = Random()
    parts = [r(BATCH, TOKENS, HEADS, SIZE) for _ in range(3)]
    flat = [Fed(part.reshape(BATCH, TOKENS, HIDDEN), 2) for part in parts]
    bias = r(3 * HIDDEN)
    separate = node("MultiHeadAttention", *flat, bias, num_heads=HEADS)
    inputs = [*flat[: 3 - packed], Fed(np.stack(parts[-packed:], 3), 2, 3, 4), *[None] * (packed - 1)]
    check_node(
        node("MultiHeadAttention", *inputs, bias, num_heads=HEADS), oracle(separate.model(), separate.feeds)
    )


def angles(r, pairs):
    turns = r(40, pairs, scale=3)
    return np.cos(turns), np.sin(turns)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("shape", [(BATCH, TOKENS, HIDDEN), (BATCH, HEADS, TOKENS, SIZE)])
@pytest.mark.parametrize("positions", [(1,), (BATCH, TOKENS)])
@pytest.mark.parametrize("rotated", [0, 8])
def test_rotary_embedding(dtype, interleaved, shape, positions, rotated):
    r = Random(dtype)
    attributes = {"rotary_embedding_dim": rotated, "num_heads": HEADS} if rotated else {}
    ids = Fed(r.integers(np.int64, 0, 30, *positions))
    tables = angles(r, (rotated or SIZE) // 2)
    check("RotaryEmbedding", r.fed(*shape), ids, *tables, interleaved=interleaved, **attributes)


# The new tokens, the rows of the past, and each sample's length after the step.
STEPS = {
    "prompt without a cache": (5, None, [5, 5]),
    "padded prompts": (5, 0, [5, 2, 4]),
    "prompt into a fixed buffer": (5, 12, [3, 5]),
    "token": (1, 6, [7, 7]),
    "tokens at different positions": (1, 6, [3, 7, 5]),
    "tokens into a fixed buffer": (1, 12, [8, 2]),
    "second prompt": (3, 4, [7]),
    "second prompt into a fixed buffer": (3, 12, [9]),
}


def group_query(step, *further, packed=False, dtype=np.float32, rotated=0, **attributes):
    r = Random(dtype)
    tokens, past, lengths = step
    widths = [2 * HEADS * 32] if packed else [HEADS * 32, HEADS * 16, HEADS * 16]
    return node(
        "GroupQueryAttention",
        *(r.fed(len(lengths), tokens, width) for width in widths),
        *[None] * (3 - len(widths)),
        *(None if past is None else Fed(r(len(lengths), HEADS // 2, past, 32)) for _ in range(2)),
        Fed(np.array(lengths, np.int32) - 1),
        Fed(np.array(max(*lengths, tokens), np.int32)),
        *(angles(r, rotated // 2) if rotated else (None, None)),
        *further,
        outputs=3,
        num_heads=HEADS,
        kv_num_heads=HEADS // 2,
        do_rotary=int(rotated > 0),
        **attributes,
    )


def check_group_query(step, *further, valid=None, **options):
    """Rows of padding are unspecified, in the result and in the cache."""
    one = group_query(step, *further, **options)
    expected = oracle(one.model(), one.feeds)
    for outputs in results(one):
        assert [x.shape for x in outputs] == [x.shape for x in expected]
        for sample, length in enumerate(step[2]):
            rows = length if valid is None else valid[sample]
            assert_close(outputs[0][sample, :rows], expected[0][sample, :rows])
            for actual, wanted in zip(outputs[1:], expected[1:], strict=True):
                assert_close(actual[sample, :, :length], wanted[sample, :, :length])
                assert not actual[sample, :, length:].any()


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "rotated": 32, "scale": 0.3},
        {"rotated": 16, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 1.5, "smooth_softmax": 1},
        {"causal": 0},
        {"dtype": np.float16, "rotated": 32},
    ],
    ids=str,
)
def test_group_query_attention(step, options):
    check_group_query(STEPS[step], **options)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("softcap", [0.0, 2.0])
def test_group_query_attention_with_positions_a_bias_and_sinks(step, softcap):
    r = Random()
    tokens, _, lengths = STEPS[step]
    positions = Fed(r.integers(np.int64, 0, 30, len(lengths), tokens))
    bias = Fed(r(len(lengths), 1, tokens, max(lengths)), 1)
    check_group_query(STEPS[step], positions, bias, r(HEADS), rotated=32, softcap=softcap)


def test_group_query_attention_on_padded_chunks():
    valid = [4, 2, 0]
    check_group_query(
        (4, 12, [9, 3, 6]), *[None] * 7, Fed(np.array(valid, np.int32)), valid=valid, rotated=32
    )
    positions = Fed(Random().integers(np.int64, 0, 30, 3, 4))
    lengths = Fed(np.array(valid, np.int32))
    check_group_query((4, 12, [4, 3, 2]), positions, *[None] * 6, lengths, valid=valid, rotated=32)


def test_group_query_attention_normalises_queries_and_keys():
    r = Random()
    weights = {"x0": r(32), "x1": r(32)}
    plain = group_query(STEPS["token"], rotated=32)
    for name, epsilon in (("x0", 0.5), ("x1", 0.1)):
        x = plain.feeds[name].reshape(-1, 32)
        x[...] *= weights[name] / np.sqrt(np.mean(x**2, 1, keepdims=True) + epsilon)
    epsilons = {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 0.1}
    one = group_query(STEPS["token"], *[None] * 5, *weights.values(), rotated=32, **epsilons)
    check_node(one, oracle(plain.model(), plain.feeds))


WINDOW = {"sliding_window_cache": 1, "local_window_size": 4, "rotated": 32}


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        ((3, 4, [3]), [3]),
        ((9, 4, [9]), [4]),
        ((1, 4, [2, 5, 20]), [2, 4, 4]),
        ((1, 6, [6, 7, 9, 10]), [6, 4, 6, 4]),
        ((8, 6, [17]), [5]),
    ],
    ids=str,
)
def test_a_cache_that_slides(step, kept):
    one = group_query(step, **WINDOW)
    expected = oracle(one.model(), one.feeds)
    for y, *caches in results(one):
        assert_close(y, expected[0])
        for actual, wanted in zip(caches, expected[1:], strict=True):
            assert actual.shape == wanted.shape
            for sample, rows in enumerate(kept):
                assert_close(actual[sample, :, :rows], wanted[sample, :, :rows])


def test_a_cache_that_slides_may_start_empty(tmp_path):
    step = group_query((1, 0, [1]), **WINDOW)
    graven.compile(step.model(symbolic=True), tmp_path / "m.gvn", state={"x3": "y1", "x4": "y2"})
    context = graven.load(tmp_path / "m.gvn").context()
    whole = group_query((11, None, [11]), local_window_size=4, rotated=32)
    whole.operands |= {table: step.operands[table] for table in ("x7", "x8")}
    expected = oracle(whole.model(), whole.feeds)[0]
    for first, end in pairwise([0, 2, 3, 6, 7, 11]):
        tokens = {name: whole.feeds[name][:, first:end] for name in ("x0", "x1", "x2")}
        y = context.run(tokens | {"x5": np.int32([end - 1]), "x6": np.int32(end)})["y0"]
        assert_close(y, expected[:, first:end])
    assert context.state()["x3"].shape == (1, HEADS // 2, 4, 32)


@pytest.mark.parametrize("shape", [(2, 5, 3 * 16), (2, 3, 5, 16)], ids=str)
@pytest.mark.parametrize(
    "attributes",
    [
        {"mrope_section": [2, 3, 3]},
        {"mrope_section": [4, 3, 1], "mrope_layout": 1, "interleaved": 1},
        {"mrope_section": [2, 1, 1], "mrope_layout": 1, "rotary_embedding_dim": 8},
    ],
    ids=str,
)
def test_rotary_embedding_by_time_row_and_column(shape, attributes):
    r = Random()
    positions = Fed(r.integers(np.int64, 0, 30, 3, 2, 5), 0)
    tables = angles(r, sum(attributes["mrope_section"]))
    check("MRotaryEmbedding", r.fed(*shape), positions, *tables, num_heads=3, **attributes)


def test_what_lies_beyond_the_length_of_a_cache_is_not_read():
    one = group_query(STEPS["tokens into a fixed buffer"])
    expected = one.run()
    for name in ("x3", "x4"):
        one.feeds[name][0, :, 7:] = one.feeds[name][1, :, 1:] = np.nan
    for actual, wanted in zip(one.run(), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(("last", "total"), [(7, 7), (8, 9), (-2, 7)])
def test_a_length_that_the_cache_cannot_have_fails_the_run(last, total):
    one = group_query(STEPS["token"])
    one.feeds["x5"][0], one.feeds["x6"][...] = last, total
    with pytest.raises(graven.Error, match="out of range"):
        one.run()


def test_forms_that_are_missing_are_refused_by_name():
    r = Random()
    projection = r.fed(BATCH, TOKENS, 24), r(24, 3 * HIDDEN), r(3 * HIDDEN)
    for name in ("do_rotary", "past_present_share_buffer"):
        check_refused(name, "Attention", *projection, num_heads=HEADS, **{name: 1})
    qkv = [r.fed(BATCH, TOKENS, HIDDEN)] * 3
    check_refused(
        "past_sequence_length", "MultiHeadAttention", *qkv, *[None] * 5, np.int32([1]), num_heads=HEADS
    )
    for reason, further, attributes in [
        ("local_window_size", [], {"sliding_window_cache": 1}),
        ("k_quant_type", [], {"k_quant_type": "PER_TENSOR"}),
        ("qk_output", [], {"qk_output": 1}),
        ("input 17", [*[None] * 8, r(1)], {}),
    ]:
        with pytest.raises(graven.Error, match=reason):
            group_query(STEPS["token"], *further, **attributes).run()

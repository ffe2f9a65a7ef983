import numpy as np
import pytest
from beside_onnx_runtime import check, compiled
from one_node import on_every_device

import graven
from harness import random

ROWS = [{"x": random(7, 4)}, {"x": random(3, 4)}]


def graph(body, inputs="float[n, 4] x", outputs="y"):
    constants = (
        "int64 zero = {0}, int64 one = {1}, int64 three = {3}, int64 last = {-1}, int64[1] first = {0}"
    )
    return f"g ({inputs}) => ({outputs}) <{constants}> {{ {body} }}"


@on_every_device
@pytest.mark.parametrize("axis", [0, 1], ids=["variable length", "known length"])
@pytest.mark.parametrize("split", ["<axis = {}, keepdims = 0>(x)", "<axis = {}>(x)", "<axis = {}>(x, three)"])
def test_a_split_is_read_edited_and_joined(device, axis, split):
    body = f"""s = SplitToSequence{split.format(axis)}  count = SequenceLength(s)  tail = SequenceAt(s, last)
        negated = Neg(tail)  longer = SequenceInsert(s, negated, one)  shorter = SequenceErase(longer, zero)
        y = ConcatFromSequence<axis = {0 if "keepdims" in split else axis}>(shorter)"""
    check(graph(body, outputs="y, tail, count"), *ROWS, device=device)


@on_every_device
def test_positions_and_sizes_may_come_from_data(device):
    body = """s = SplitToSequence(x, sizes)  item = SequenceAt(s, at)  longer = SequenceInsert(s, x, at)
        shorter = SequenceErase(longer, one)  y = ConcatFromSequence<axis = 0>(shorter)"""
    for length in ("3", "k"):
        text = graph(body, f"float[n, 4] x, int64[{length}] sizes, int64 at", "y, item")
        feeds = [ROWS[0] | {"sizes": [2, 0, 5], "at": at} for at in (0, 1, -1)]
        model = check(text, *feeds, device=device)
        with pytest.raises(graven.Error, match=r"outside the sequence|out of range"):
            model.run(feeds[0] | {"at": 4})
        for sizes in ([2, 1, 5], [2, -1, 5]):
            with pytest.raises(graven.Error, match=r"add up|reshape|count is -1"):
                model.run(feeds[0] | {"sizes": sizes})


def test_a_split_into_ones_keeps_its_extents_known():
    body = """rows = Shape<end = 1>(x)  ones = ConstantOfShape<value = int64[1] {1}>(rows)
        s = SplitToSequence(x, ones)  y = SequenceAt(s, last)"""
    assert check(graph(body), *ROWS).outputs[0].shape == (1, 4)


def loop_over_rows(step, join="<axis = 0>"):
    return graph(f"""rows = Shape<end = 1>(x)  count = Squeeze(rows)  empty = SequenceEmpty()
        s = Loop(count, "", empty) <body = b (int64 i, bool go, seq(float) before)
            => (bool go, seq(float) after) {{
            row = Gather(x, i)  {step}
        }}>
        y = ConcatFromSequence{join}(s)""")


@on_every_device
@pytest.mark.parametrize(
    "step",
    [
        "after = SequenceInsert(before, row)",
        "after = SequenceInsert(before, row, zero)",
        "end = Unsqueeze(i, first)  part = Slice(row, first, end)  after = SequenceInsert(before, part)",
        """rest = Mod(i, three)  keep = Equal(rest, zero)
           after = If(keep) <then_branch = t () => (seq(float) a) { a = SequenceInsert(before, row) },
                             else_branch = e () => (seq(float) a) { a = Identity(before) }>""",
        """length = SequenceLength(before)  has_some = Less(zero, length)
           item = If(has_some) <then_branch = t ()
               => (float[4] a) { old = SequenceAt(before, last)  a = Add(old, row) },
                                else_branch = e () => (float[4] a) { a = Identity(row) }>
           after = SequenceInsert(before, item)""",
    ],
    ids=["appended", "prepended", "of growing items", "appended at times", "read again"],
)
def test_a_list_is_built_in_a_loop(device, step):
    check(loop_over_rows(step), *ROWS, device=device)


def test_items_of_different_extents_are_not_stacked():
    step = "end = Unsqueeze(i, first)  part = Slice(row, first, end)  after = SequenceInsert(before, part)"
    with pytest.raises(graven.Error, match="differ along axis 0"):
        compiled(loop_over_rows(step, "<axis = 0, new_axis = 1>")).run(ROWS[0])


@on_every_device
@pytest.mark.parametrize("source", ["SequenceConstruct(x, wide, x)", "SplitToSequence(x, three)"])
def test_a_body_is_mapped_over_a_sequence(device, source):
    body = f"""wide = Concat<axis = 0>(x, x)  s = {source}  mean = ReduceMean(x, first)
        mapped = SequenceMap(s, mean)
            <body = b (float[?, 4] item, float[1, 4] m) => (float[?, 4] out) {{ out = Sub(item, m) }}>
        y = ConcatFromSequence<axis = 0>(mapped)"""
    check(graph(body), *ROWS, device=device)


@on_every_device
def test_data_may_decide_whether_an_optional_is_there(device):
    body = """o = If(c) <then_branch = t () => (optional(float[n, 4]) a) { r = Relu(x)  a = Optional(r) },
                         else_branch = e ()
                             => (optional(float[n, 4]) a) { a = Optional<type = float[n, 4]>() }>
        has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float[n, 4] a) { a = OptionalGetElement(o) },
                     else_branch = e () => (float[n, 4] a) { a = Neg(x) }>"""
    model = compiled(graph(body, "float[n, 4] x, bool c"), device)
    x = ROWS[0]["x"]
    assert np.array_equal(model.run({"x": x, "c": True})["y"], np.maximum(x, 0))
    assert np.array_equal(model.run({"x": x, "c": False})["y"], -x)


def test_a_sequence_is_no_output():
    with pytest.raises(graven.Error, match=r"only tensors are supported \(at output 'y'\)"):
        compiled(graph("y = SequenceConstruct(x)"))

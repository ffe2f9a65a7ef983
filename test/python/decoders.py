"""Small decoders in the forms that exporters give them, and a driver that passes their caches by hand."""

import numpy as np
import onnx
import onnxruntime

from harness import onnx_model, random

HEADS, KEY_HEADS, SIZE, WORDS, POSITIONS = 4, 2, 16, 50, 300
WIDTH = HEADS * SIZE


def weights(**more):
    return {
        "table": random(WORDS, WIDTH),
        "wq": random(WIDTH, WIDTH) / 8,
        "wk": random(WIDTH, KEY_HEADS * SIZE) / 8,
        "wv": random(KEY_HEADS * SIZE, WIDTH).T.copy() / 8,
        "wo": random(WIDTH, WORDS) / 8,
        "in_heads": np.array([0, 0, -1, SIZE]),
        "merged": np.array([0, 0, WIDTH]),
        **more,
    }


def cache_type(length):
    return f"float[batch, {KEY_HEADS}, {length}, {SIZE}]"


def heads(name, source, weight):
    return f"""{name}_flat = MatMul({source}, {weight})
        {name}_split = Reshape({name}_flat, in_heads)
        {name} = Transpose <perm = [0, 2, 1, 3]> ({name}_split)"""


def merge(name, source):
    return f"{name}_t = Transpose <perm = [0, 2, 1, 3]> ({source})  {name} = Reshape({name}_t, merged)"


PORTS = f"""(int64[batch, tokens] input_ids, int64[batch, total] attention_mask,
    {cache_type("past")} past_key_0, {cache_type("past")} past_value_0)
    => (float[batch, tokens, {WORDS}] logits,
    {cache_type("all")} present_key_0, {cache_type("all")} present_value_0)"""


def spelled_out():
    """As PyTorch exports it: repeated heads, and a mask that adds the lowest float."""

    def repeated(name, source):
        return f"""{name}_5 = Unsqueeze({source}, axis_2)  {name}_wide = Expand({name}_5, repeats)
            {name} = Reshape({name}_wide, all_heads)"""

    return onnx_model(
        f"""decoder {PORTS} {{
        x = Gather(table, input_ids)
        {heads("q", "x", "wq")} {heads("k", "x", "wk")} {heads("v", "x", "wv")}
        present_key_0 = Concat <axis = -2> (past_key_0, k)
        present_value_0 = Concat <axis = -2> (past_value_0, v)
        {repeated("keys", "present_key_0")} {repeated("values", "present_value_0")}
        before = Shape <start = 2, end = 3> (past_key_0)  first = Squeeze(before)
        after = Shape <start = 2, end = 3> (present_key_0)  last = Squeeze(after)
        query = Range(first, last, one)  query_2 = Unsqueeze(query, axis_1)  key = Range(zero, last, one)
        is_earlier = LessOrEqual(key, query_2)
        mask_4 = Unsqueeze(attention_mask, axes_12)  is_token = Cast <to = 9> (mask_4)
        is_seen = And(is_earlier, is_token)  bias = Where(is_seen, nothing, lowest)
        keys_t = Transpose <perm = [0, 1, 3, 2]> (keys)
        scores = MatMul(q, keys_t)  biased = Add(scores, bias)  shares = Softmax(biased)
        mixed = MatMul(shares, values)  {merge("y", "mixed")}
        logits = MatMul(y, wo) }}""",
        **weights(
            axis_1=np.array([1]),
            axis_2=np.array([2]),
            axes_12=np.array([1, 2]),
            repeats=np.array([1, 1, HEADS // KEY_HEADS, 1, 1]),
            all_heads=np.array([0, HEADS, -1, SIZE]),
            zero=np.array(0),
            one=np.array(1),
            nothing=np.float32(0),
            lowest=np.finfo(np.float32).min,
        ),
    )


def group_query():
    """As ONNX Runtime's model builder makes it."""
    angles = np.outer(np.arange(POSITIONS), 0.5 ** np.arange(SIZE // 2)).astype(np.float32)
    model = onnx_model(
        f"""decoder {PORTS} {{
        x = Gather(table, input_ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        counts = ReduceSum(attention_mask, axis_1)  lasts = Sub(counts, one)  lasts_32 = Cast <to = 6> (lasts)
        shape = Shape(attention_mask)  length = Gather(shape, one)  length_32 = Cast <to = 6> (length)
        y, present_key_0, present_value_0 = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {KEY_HEADS}, do_rotary = 1>
            (q, k, v, past_key_0, past_value_0, lasts_32, length_32, cosines, sines)
        logits = MatMul(y, wo) }}""",
        **weights(axis_1=np.array([1]), one=np.array(1), cosines=np.cos(angles), sines=np.sin(angles)),
    )
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def _translation_step(prefix, has_past):
    """One head of keys attends to the earlier tokens, and then to the source. Masks are left out."""
    p = prefix
    own = f"{p}own = Concat <axis = 2> (past_own, {p}k)" if has_past else f"{p}own = Identity({p}k)"
    source = f"{p}source = Identity(past_source)" if has_past else heads(f"{p}source", "encoded", "wv")

    def attend(name, query, cache):
        return f"""{name}_t = Transpose <perm = [0, 1, 3, 2]> ({cache})  {name}_s = MatMul({query}, {name}_t)
            {name}_w = Softmax({name}_s)  {name} = MatMul({name}_w, {cache})"""

    return f"""{p}x = Gather(table, input_ids) {heads(f"{p}k", f"{p}x", "wk")} {own} {source}
        {attend(f"{p}a", f"{p}k", f"{p}own")} {attend(f"{p}b", f"{p}a", f"{p}source")}
        {p}y = Concat <axis = 1> ({p}a, {p}b) {merge(f"{p}z", f"{p}y")} {p}logits = MatMul({p}z, wo)"""


_IDS, _ENCODED = "int64[batch, tokens] input_ids", f"float[batch, words, {WIDTH}] encoded"
_PAST = f"{cache_type('past')} past_own, {cache_type('known')} past_source"
_LOGITS = f"float[batch, tokens, {WORDS}] logits"
_OWN, _SOURCE = f"{cache_type('all')} present_own", f"{cache_type('source')} present_source"


def merged():
    """As optimum joins the two below. Its later steps give an empty tensor for the source's cache."""
    return onnx_model(
        f"""decoder ({_IDS}, {_ENCODED}, {_PAST}, bool[1] use_cache_branch)
        => ({_LOGITS}, {_OWN}, {_SOURCE}) {{
        logits, present_own, present_source = If(use_cache_branch) <
            then_branch = later () => (l_logits, l_own, l_none) {{
                {_translation_step("l_", has_past=True)} l_none = Identity(empty) }},
            else_branch = first () => (f_logits, f_own, f_source) {{
                {_translation_step("f_", has_past=False)} }}> }}""",
        **weights(empty=np.zeros((0, KEY_HEADS, 1, SIZE), np.float32)),
    )


def first_and_later():
    outputs = "logits = Identity(s_logits)  present_own = Identity(s_own)"
    first = f"""first ({_IDS}, {_ENCODED}) => ({_LOGITS}, {_OWN}, {_SOURCE}) {{
        {_translation_step("s_", has_past=False)} {outputs} present_source = Identity(s_source) }}"""
    later = f"""later ({_IDS}, {_PAST}) => ({_LOGITS}, {_OWN}) {{
        {_translation_step("s_", has_past=True)} {outputs} }}"""
    return onnx_model(first, **weights()), onnx_model(later, **weights())


class ByHand:
    """ONNX Runtime, with each present passed back as the next past."""

    def __init__(self, model):
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
        self.cache = {}

    def run(self, feeds):
        empty = np.zeros((len(feeds["input_ids"]), KEY_HEADS, 0, SIZE), np.float32)
        names = [port.name for port in self.session.get_inputs() if port.name.startswith("past")]
        logits, *caches = self.session.run(
            None, feeds | {name: self.cache.get(name, empty) for name in names}
        )
        self.cache |= {name: cache for name, cache in zip(names, caches, strict=True) if cache.size}
        return logits

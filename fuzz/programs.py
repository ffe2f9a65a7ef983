"""Small models with control flow, sequences and sizes from data, for the ONNX target to start from."""

from collections.abc import Iterator

import onnx

CONSTANTS = "int64[1] first = {0}, int64[1] one = {1}, int64[2] rows = {-1, 3}, int64 three = {3}"

BODIES = [
    """z = If(c) <then_branch = a () => (t) { t = Concat<axis = 0>(x, x) },
       else_branch = b () => (u) { u = Relu(x) }>
       y = Reshape(z, rows)""",
    """s = If(c) <then_branch = a () => (t) { t = Unsqueeze(x, one) },
       else_branch = b () => (u) { u = Neg(x) }>
       r = Relu(s)  y = Reshape(r, rows)""",
    """h, y = Loop(k, c, x) <body = b (i, go, g) => (more, next, row) {
           next = Concat<axis = 0>(g, x)  row = Gather(x, i)  more = Less(i, three) }>""",
    """e = SequenceEmpty()
       s = Loop(k, "", e) <body = b (i, go, before) => (go, after) {
           end = Unsqueeze(i, first)  part = Slice(x, first, end)  after = SequenceInsert(before, part) }>
       y = ConcatFromSequence<axis = 0>(s)""",
    """s = SplitToSequence(x, k)  t = SequenceErase(s, k)  u = SequenceInsert(t, x, k)
       y = SequenceAt(u, k)""",
    """h, y = Scan(x, x) <num_scan_inputs = 1, body = b (g, row)
       => (next, out) { next = Add(g, row)  out = Neg(row) }>""",
    """l = Unsqueeze(k, first)  p = Concat<axis = 0>(l, one, first, l)  z = Pad(x, p)
       s = Concat<axis = 0>(l, one)  t = Tile(z, s)  y = Reshape(t, s)""",
    """f = Cast<to = 1>(k)  l = Unsqueeze(f, first)  s = Concat<axis = 0>(l, l)
       y = Resize<mode = "linear">(x, "", s)""",
]


def programs() -> Iterator[onnx.ModelProto]:
    for body in BODIES:
        graph = f"g (float[n, 3] x, int64 k, bool c) => (y) <{CONSTANTS}> {{ {body} }}"
        yield onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> {graph}')

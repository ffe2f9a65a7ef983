"""Small networks with constant weights, which reach the fusions and the fast kernels as node tests do not."""

from collections.abc import Iterator

import numpy as np
import onnx.parser

# From x to y, with the weights w and b; the shapes are those of x and w.
LAYERS = [
    ("t = Conv<pads=[1,1,1,1]>(x, w, b) u = Add(t, x) y = Relu(u)", (1, 16, 8, 8), (16, 16, 3, 3)),
    ("t = Conv<strides=[2,2], pads=[1,1,1,1]>(x, w, b) y = HardSwish(t)", (1, 3, 12, 12), (8, 3, 3, 3)),
    ("t = Conv<group=16, pads=[1,1,1,1]>(x, w, b) y = Relu(t)", (2, 16, 6, 6), (16, 1, 3, 3)),
    ("y = Conv<group=2, dilations=[2,1]>(x, w, b)", (1, 8, 7, 5), (6, 4, 3, 2)),
    ("t = Conv(x, w, b) u = Sigmoid(t) y = Mul(t, u)", (1, 16, 4, 4), (24, 16, 1, 1)),
    ("y = Conv<pads=[1,0,1,1,0,1]>(x, w, b)", (1, 4, 3, 4, 5), (8, 4, 2, 1, 3)),
    ("y = ConvTranspose<strides=[2,2]>(x, w, b)", (1, 8, 4, 4), (8, 8, 2, 2)),
    ("t = MatMul(x, w) u = Add(t, b) y = Gelu(u)", (2, 7, 16), (16, 16)),
    ("y = Gemm<transB=1>(x, w, b)", (3, 20), (9, 20)),
    ("t = Transpose<perm=[0,2,1]>(x) u = MatMul(x, t) y = Softmax(u)", (2, 5, 8), (1, 1)),
    ("t = MaxPool<kernel_shape=[2,2]>(x) y = Concat<axis=1>(t, t)", (1, 8, 5, 5), (1, 1)),
    ("y = AveragePool<kernel_shape=[3,2], pads=[1,0,1,1]>(x)", (1, 8, 5, 5), (1, 1)),
]
QDQ = """q = QuantizeLinear(a, s, z) x = DequantizeLinear(q, s, z) w = DequantizeLinear<axis=0>(v, scales)
    {} r = QuantizeLinear(y, s, z) result = DequantizeLinear(r, s, z)"""

# From the integers q to y; the shapes are those of q and v.
INTEGER_LAYERS = [
    ("y = QLinearConv<pads=[1,1,1,1]>(q, s, z, v, scales, o, s, z, c)", (1, 8, 6, 6), (8, 8, 3, 3)),
    ("y = QLinearMatMul(q, s, z, v, scales, o, s, z)", (2, 3, 16), (16, 16)),
    ("y = ConvInteger<group=8>(q, v, z)", (1, 8, 6, 6), (8, 1, 3, 3)),
    ("t = MatMulInteger(q, v, z) u = Cast<to=1>(t) y = Mul(u, scales)", (3, 16), (16, 16)),
    ("y = com.microsoft.QGemm<transB=1>(q, s, z, v, scales, o, c, s, z)", (3, 20), (9, 20)),
    ("y = com.microsoft.QLinearAdd(q, s, z, q, s, z, s, z)", (3, 20), (1, 1)),
    ("y = com.microsoft.QLinearConcat<axis=1>(s, z, q, s, z, q, s, z)", (3, 20), (1, 1)),
    ("y = com.microsoft.QLinearSoftmax<opset=13>(q, s, z, s, z)", (3, 20), (1, 1)),
    ("y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(q, s, z, s, z)", (1, 3, 3, 8), (1, 1)),
]


def model(
    source: str, x: tuple[int, ...], nodes: str, result: str, w: tuple[int, ...], dtype: type
) -> onnx.ModelProto:
    random = np.random.default_rng(0)
    constants = {
        "w": random.standard_normal(w, np.float32),
        "b": random.standard_normal(w[0], np.float32),
        "v": random.integers(-127, 128, w, np.int8),
        "c": random.integers(-999, 999, w[0], np.int32),
        "scales": random.uniform(0.01, 0.02, w[0]).astype(np.float32),
        "s": np.array(0.05, np.float32),
        "z": np.array(3, dtype),
        "o": np.array(0, np.int8),
    }
    header = '<ir_version: 9, opset_import: ["": 20, "com.microsoft": 1]>'
    built = onnx.parser.parse_model(f"{header} g (float{list(x)} {source}) => ({result}) {{ {nodes} }}")
    read = {name for node in built.graph.node for name in node.input}
    for name in sorted(read.intersection(constants) - {node.output[0] for node in built.graph.node}):
        built.graph.initializer.append(onnx.numpy_helper.from_array(constants[name], name))
    return built


def layers() -> Iterator[onnx.ModelProto]:
    for nodes, x, w in LAYERS:
        yield model("x", x, nodes, "y", w, np.int8)
    for dtype in (np.int8, np.uint8):
        for nodes, x, w in LAYERS:
            per_channel = QDQ.replace("axis=0", "axis=1") if "MatMul" in nodes else QDQ
            yield model("a", x, per_channel.format(nodes), "result", w, dtype)
        for nodes, x, w in INTEGER_LAYERS:
            yield model("a", x, f"q = QuantizeLinear(a, s, z) {nodes}", "y", w, dtype)

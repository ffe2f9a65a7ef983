"""The cases of the operator benchmark. `n` scales each: 1 gives the usual size, some 200,000 elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper
from operator_case import VENDOR, Case, Const, Given, Operand, W, X, indices, node, program

Cases = Iterator[Iterator[Case]]

F32 = ("float32",)
BYTE = ("uint8",)
BOOL = ("bool",)
FLOATS = ("float32", "float64", "float16")
INTEGERS = ("uint8", "int32", "int64")
NUMBERS = FLOATS + INTEGERS
ALL = NUMBERS + BOOL
EACH_SIZE = ("uint8", "float16", "float32", "int64")
AXES = {"first axis": 0, "middle axis": 1, "last axis": 2}
SMALL = (-0.1, 0.1)
POSITIVE = (1, 4)


def unary(n: int) -> Cases:
    shape = (400 * n, 512)
    for within, ops in (
        (None, "Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN"),
        (None, "LeakyRelu Mish Round Selu Sigmoid Sin Sinh Softplus Softsign Tanh ThresholdedRelu"),
        ((-0.99, 0.99), "Acos Asin Atanh Tan"),
        (POSITIVE, "Acosh Log Reciprocal Sqrt"),
    ):
        for op in ops.split():
            yield node(op, "", FLOATS, X(*shape, within=within))
    for op in ("Abs", "Neg", "Relu", "Sign"):
        yield node(op, "", (*FLOATS, "int8", "int32", "int64"), X(*shape))
    yield node("Gelu", "tanh", F32, X(*shape), approximate="tanh")
    yield node("Swish", "", F32, X(*shape), opset=24)
    yield node("Shrink", "", FLOATS, X(*shape), bias=0.5)
    yield node("Clip", "", NUMBERS, X(*shape), Const(1), Const(2))
    yield node("Not", "", BOOL, X(*shape))
    yield node("BitwiseNot", "", INTEGERS, X(*shape))
    for dtype in ALL:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        usual = ALL if dtype == "float32" else ("float32", "int64")
        sources = [source for source in usual if source != dtype]
        yield node("Cast", f"to {dtype}", sources, X(*shape, within=(0, 2)), to=to)
    yield node("Cast", "to int16", ("uint8", "int8", "float64"), X(*shape), to=TensorProto.INT16)
    yield node("CastLike", "to float32", ("int32",), X(*shape), Const(0, "float32"))
    yield node("BitCast", "to int32", F32, X(*shape), to=TensorProto.INT32, opset=26)


def binary(n: int) -> Cases:
    shape = (400 * n, 512)
    x, positive = X(*shape), X(*shape, within=POSITIVE)
    for op in ("Add", "Sub", "Mul", "Max", "Min", "Equal", "Less", "Greater"):
        yield node(op, "", NUMBERS, x, x)
    for op in ("LessOrEqual", "GreaterOrEqual"):
        yield node(op, "", ("float32", "int64"), x, x)
    yield node("Div", "", NUMBERS, x, positive)
    yield node("Mod", "", INTEGERS, x, positive)
    yield node("Mod", "fmod", FLOATS, x, positive, fmod=1)
    yield node("Pow", "", (*FLOATS, "int32"), positive, positive)
    yield node("Pow", "square", FLOATS, x, Const(2))
    yield node("PRelu", "channels", FLOATS, X(n, 64, 56, 56), W(64, 1, 1))
    for op in ("And", "Or", "Xor", "Equal"):
        yield node(op, "", BOOL, x, x)
    for op in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield node(op, "", INTEGERS, x, x)
    yield node("BitShift", "", ("uint8", "uint32"), x, positive, direction="LEFT")
    for op in ("Sum", "Mean", "Max"):
        yield node(op, "of three", F32, x, x, x)
    yield node("Where", "", NUMBERS, X(*shape, dtype="bool"), x, x)
    yield node("Where", "mask and scalar", F32, X(n, 1, 128, 128, dtype="bool"), X(n, 12, 128, 128), -1e4)
    for label, (a, b) in {
        "scalar": (shape, ()),
        "row": (shape, (512,)),
        "column": (shape, (400 * n, 1)),
        "outer": ((400 * n, 1), (1, 512)),
        "channels": ((n, 64, 56, 56), (64, 1, 1)),
        "short row": ((70000 * n, 3), (3,)),
        "short column": ((70000 * n, 3), (70000 * n, 1)),
        "alternate axes": ((20 * n, 1, 25, 1), (1, 20, 1, 20)),
    }.items():
        yield node("Mul", label, ("float32", "int64"), X(*a), X(*b))
        yield node("Less", label, F32, X(*a), X(*b))


def reductions(n: int) -> Cases:
    shape, short = (48 * n, 32, 128), (70000 * n, 3)
    x, near_one = X(*shape), X(*shape, within=(0.99, 1.01))
    for op in ("ReduceSum", "ReduceMax"):
        for label, axis in AXES.items():
            yield node(op, label, NUMBERS, x, [axis])
    for op in ("ReduceSum", "ReduceMean", "ReduceMin", "ReduceL2"):
        yield node(op, "outer axes", F32, x, [0, 2])
        yield node(op, "alternate axes", F32, X(16 * n, 24, 16, 32), [1, 3])
        yield node(op, "short last axis", F32, X(*short), [1])
        yield node(op, "short rows", F32, X(*short), [0])
        yield node(op, "all axes", F32, x)
    for op in ("Mean", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare"):
        yield node(f"Reduce{op}", "middle axis", F32, near_one, [1])
        yield node(f"Reduce{op}", "last axis", FLOATS, near_one, [2])
    yield node("ReduceMin", "last axis", (*INTEGERS, "bool"), x, [2])
    for label, axis in AXES.items():
        yield node("ArgMax", label, NUMBERS, x, axis=axis)
        yield node("ArgMin", label, F32, x, axis=axis, select_last_index=1)
        yield node("CumSum", label, ("float32", "float64", "int64"), x, axis)
        yield node("CumProd", label, F32, near_one, axis, opset=26)
        yield node("Softmax", label, FLOATS, x, axis=axis)
        yield node("LogSoftmax", label, F32, x, axis=axis)
        yield node("Hardmax", label, F32, x, axis=axis)
        yield node("LpNormalization", label, F32, x, axis=axis)
    yield node("ArgMax", "short last axis", F32, X(*short), axis=1)
    yield node("ArgMax", "one row", F32, X(1, 200000 * n), axis=1)
    yield node("Softmax", "short last axis", F32, X(*short))
    yield node("Softmax", "one row", F32, X(1, 200000 * n))
    yield node("CumSum", "one row, reversed", F32, X(200000 * n), 0, reverse=1, exclusive=1)


def normalizations(n: int) -> Cases:
    rows, image, channel = X(256 * n, 768), X(n, 64, 56, 56), W(64)
    yield node("LayerNormalization", "", FLOATS, rows, W(768), W(768))
    yield node("LayerNormalization", "short rows", F32, X(25000 * n, 8), W(8), W(8))
    yield node("RMSNormalization", "", FLOATS, rows, W(768))
    yield node("SimplifiedLayerNormalization", "", F32, rows, W(768))
    yield node("BatchNormalization", "", FLOATS, image, channel, channel, channel, W(64, within=POSITIVE))
    yield node("InstanceNormalization", "", FLOATS, image, channel, channel)
    yield node("GroupNormalization", "", FLOATS, image, channel, channel, num_groups=8)
    yield node("MeanVarianceNormalization", "", F32, image)
    yield node("LRN", "", FLOATS, image, size=5)
    scores, labels = X(200 * n, 1000), indices(1000, 200 * n)
    yield node("SoftmaxCrossEntropyLoss", "", F32, scores, labels)
    yield node("NegativeLogLikelihoodLoss", "", F32, scores, labels)


def layouts(n: int) -> Cases:
    x, image = X(48 * n, 32, 128), X(n, 64, 56, 56)
    for label, (operand, perm) in {
        "matrix": (X(400 * n, 512), [1, 0]),
        "heads": (X(2 * n, 128, 12, 64), [0, 2, 1, 3]),
        "image to planes": (X(256 * n, 256, 3), [2, 0, 1]),
        "planes to image": (X(3, 256 * n, 256), [1, 2, 0]),
        "four colours to planes": (X(224 * n, 224, 4), [2, 0, 1]),
        "pairs": (X(300 * n, 300, 2), [1, 0, 2]),
        "tiny matrices": (X(22000 * n, 3, 3), [0, 2, 1]),
        "reversed axes": (X(16 * n, 24, 16, 32), [3, 2, 1, 0]),
    }.items():
        yield node("Transpose", label, EACH_SIZE, operand, perm=perm)
    for label, axis in AXES.items():
        yield node("Concat", label, F32, x, x, axis=axis)
        yield node("Split", label, F32, x, axis=axis, num_outputs=2, outputs=2)
        yield node("Slice", label, F32, x, [1], [-1], [axis])
        yield node("Slice", f"{label}, every other", F32, x, [0], [2**31], [axis], [2])
    yield node("Slice", "reversed", EACH_SIZE, x, [-1], [-(2**31)], [2], [-1])
    yield node("Slice", "short rows", EACH_SIZE, X(50000 * n, 4), [0], [2], [1])
    yield node("Slice", "reversed colours", EACH_SIZE, X(n, 256, 256, 3), [-1], [-(2**31)], [3], [-1])
    yield node("Concat", "short rows", EACH_SIZE, X(50000 * n, 1), X(50000 * n, 3), axis=1)
    yield node("Split", "short rows", F32, X(50000 * n, 4), axis=1, num_outputs=4, outputs=4)
    yield node("Expand", "rows", EACH_SIZE, X(1, 512), [400 * n, 512])
    yield node("Expand", "short columns", EACH_SIZE, X(70000 * n, 1), [70000 * n, 3])
    yield node("Tile", "", EACH_SIZE, X(100 * n, 128), [4, 4])
    yield node("Tile", "short rows", F32, X(20000 * n, 2), [1, 5])
    for mode in ("DCR", "CRD"):
        yield node("DepthToSpace", mode, ("float32", "uint8"), image, blocksize=2, mode=mode)
    yield node("SpaceToDepth", "", F32, image, blocksize=2)
    yield node("Reshape", "", F32, x, [-1, 64])
    yield node("Squeeze", "", F32, X(1, 400 * n, 512), [0])
    yield node("Unsqueeze", "", F32, x, [0])
    for op in ("Identity", "Flatten", "Dropout", "Shape", "Size"):
        yield node(op, "", F32, x)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield node("Pad", f"{mode} image", EACH_SIZE, image, [0, 0, 2, 2] * 2, mode=mode)
        yield node("Pad", f"{mode} short rows", F32, X(50000 * n, 3), [0, 1, 0, 1], mode=mode)
    yield node("Pad", "channels last", ("float32", "uint8"), X(n, 256, 256, 3), [0, 8, 8, 0] * 2)
    yield node("CenterCropPad", "", F32, image, [48, 64], axes=[2, 3])
    yield node("Trilu", "", ("float32", "float64", "int64", "bool"), X(n, 448, 448))
    yield node("Trilu", "small matrices", F32, X(3000 * n, 8, 8), 1, upper=0)
    lengths = X(16 * n, dtype="int64", within=(1, 101))
    yield node("ReverseSequence", "", EACH_SIZE, X(100, 16 * n, 128), lengths)
    yield node("Col2Im", "", F32, X(n, 8 * 9, 54 * 54), [56, 56], [3, 3])


def indexing(n: int) -> Cases:
    shape = (48 * n, 32, 128)
    x, table, flat = X(*shape), X(1000 * n, 256), X(200000 * n)
    yield node("Gather", "rows", EACH_SIZE, table, indices(1000 * n, 800 * n))
    yield node("Gather", "short rows", F32, X(50000 * n, 4), indices(50000 * n, 50000 * n))
    yield node("Gather", "elements", EACH_SIZE, flat, indices(200000 * n, 200000 * n))
    yield node("Gather", "middle axis", F32, x, indices(32, 32), axis=1)
    yield node("Gather", "last axis", EACH_SIZE, x, indices(128, 128), axis=2)
    yield node("Gather", "one column", F32, X(50000 * n, 4), 1, axis=1)
    for label, axis in AXES.items():
        at = indices(shape[axis], *shape)
        yield node("GatherElements", label, EACH_SIZE, x, at, axis=axis)
        yield node("ScatterElements", label, ("float32", "uint8"), x, at, x, axis=axis)
        yield node(
            "ScatterElements", f"{label}, add", ("float32", "int64"), x, at, x, axis=axis, reduction="add"
        )
    yield node("Scatter", "", F32, x, indices(128, *shape), x, axis=2, opset=10)
    yield node("GatherND", "rows", EACH_SIZE, table, indices(1000 * n, 800 * n, 1))
    yield node("GatherND", "elements", F32, table, indices(256, 100000 * n, 2))
    yield node("GatherND", "batches", F32, x, indices(32, 48 * n, 32, 1), batch_dims=1)
    # ONNX Runtime's threads race on an index that ScatterND gets twice.
    order = np.random.default_rng(0).permutation(1000 * n)
    rows = Given(order[: 500 * n, None], "int64")
    elements = Given(np.stack([np.repeat(order, 50), np.tile(np.arange(50) * 5, 1000 * n)], 1), "int64")
    yield node("ScatterND", "rows", EACH_SIZE, table, rows, X(500 * n, 256))
    yield node("ScatterND", "elements", F32, table, elements, X(50000 * n))
    for how in ("add", "mul", "max"):
        yield node(
            "ScatterND", f"rows, {how}", ("float32", "int32"), table, rows, X(500 * n, 256), reduction=how
        )
    yield node("ScatterND", "elements, add", F32, table, elements, X(50000 * n), reduction="add")
    cache, token = X(1, 8, 400 * n, 64), X(1, 8, 1, 64)
    yield node("TensorScatter", "", F32, cache, token, indices(400, 1), opset=24)
    for label, axis in (("last axis", -1), ("first axis", 0)):
        yield node(
            "OneHot", label, ("float32", "int64"), indices(100, 2000 * n), 100, Const([0, 1]), axis=axis
        )


def selection(n: int) -> Cases:
    yield node("TopK", "5 of 1000", NUMBERS, X(200 * n, 1000), [5], outputs=2)
    yield node("TopK", "1 of 1000", F32, X(200 * n, 1000), [1], outputs=2)
    yield node("TopK", "2 of 8", F32, X(10000 * n, 8), [2], outputs=2)
    yield node("TopK", "300 of one row", F32, X(1, 100000 * n), [300], outputs=2)
    yield node("TopK", "first axis", F32, X(1000, 100 * n), [10], axis=0, largest=0, outputs=2)
    yield node("TopK", "sorting rows", ("float32", "int64"), X(40 * n, 256), [256], outputs=2)
    yield node("TopK", "sorting one row", ("float32", "float64"), X(10000 * n), [10000 * n], outputs=2)
    yield node("Unique", "", ("float32", "int64", "int8"), X(5000 * n), outputs=4)
    yield node("Unique", "unsorted", ("int64",), X(5000 * n, within=(0, 5000)), sorted=0)
    yield node("Unique", "rows", ("int64",), X(1000 * n, 3, within=(0, 10)), axis=0)
    yield node("NonZero", "", ("bool", "float32", "int64"), Given(np.resize(mask(0.5), (200 * n, 512))))
    yield node("NonZero", "sparse vector", BOOL, Given(np.resize(mask(0.01), 200000 * n)))
    yield node("Compress", "elements", EACH_SIZE, X(100000 * n), X(100000 * n, dtype="bool"))
    yield node("Compress", "rows", F32, X(800 * n, 256), X(800 * n, dtype="bool"), axis=0)
    yield node("Compress", "last axis", F32, X(800 * n, 256), X(256, dtype="bool"), axis=1)
    for label, classes, count, most, least_score in (
        ("one class", 1, 1000 * n, 300, 0.0),
        ("80 classes", 80, 1000 * n, 100, 0.98),
        ("keeping all", 1, 200 * n, 10**6, 0.0),
    ):
        scores = X(1, classes, count, within=(0, 1))
        operands: tuple[Operand, ...] = (
            Given(boxes(count, 800, 200)[None]),
            scores,
            [most],
            [0.5],
            [least_score],
        )
        yield node("NonMaxSuppression", label, F32, *operands)


def mask(density: float) -> NDArray[Any]:
    return np.random.default_rng(0).random(100003) < density


def boxes(count: int, image: float, largest: float) -> NDArray[Any]:
    random = np.random.default_rng(0)
    corners = random.uniform(0, image - largest, (count, 2))
    return np.concatenate([corners, corners + random.uniform(largest / 10, largest, (count, 2))], 1)


def pooling(n: int) -> Cases:
    image, plane, signal = X(n, 64, 56, 56), X(n, 1, 448, 448), X(n, 64, 3200)
    for op, dtypes in (("MaxPool", (*FLOATS, "uint8")), ("AveragePool", FLOATS), ("LpPool", F32)):
        yield node(op, "3x3 by 2", dtypes, image, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for op in ("MaxPool", "AveragePool"):
        yield node(op, "2x2 by 2", F32, image, kernel_shape=[2, 2], strides=[2, 2])
        yield node(op, "13x13", F32, X(n, 64, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)
        yield node(op, "9x9, one channel", F32, plane, kernel_shape=[9, 9], pads=[4] * 4)
        yield node(
            op, "2x2 by 2, three channels", F32, X(n, 3, 256, 256), kernel_shape=[2, 2], strides=[2, 2]
        )
        yield node(op, "1-D", F32, signal, kernel_shape=[3], strides=[2])
        yield node(op, "1-D, long windows", F32, signal, kernel_shape=[100], strides=[50])
        yield node(op, "3-D", F32, X(n, 8, 16, 40, 40), kernel_shape=[2] * 3, strides=[2] * 3)
    yield node("MaxPool", "with indices", F32, image, kernel_shape=[2, 2], strides=[2, 2], outputs=2)
    corners = Given(np.arange(n * 64 * 28).reshape(n, 64, 28, 1) * 112 + np.arange(28) * 2, "int64")
    yield node("MaxUnpool", "", F32, X(n, 64, 28, 28), corners, kernel_shape=[2, 2], strides=[2, 2])
    for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        yield node(op, "", FLOATS, image, opset=21)
        yield node(op, "7x7", F32, X(2 * n, 2048, 7, 7), opset=21)


def sampling(n: int) -> Cases:
    features, photo, twice = X(n, 64, 28, 28), X(n, 3, 360, 480), [1.0, 1.0, 2.0, 2.0]
    for mode in ("nearest", "linear", "cubic"):
        yield node("Resize", f"{mode}, twice", FLOATS, features, None, twice, mode=mode)
        yield node("Resize", f"{mode}, twice", BYTE, features, None, twice, mode=mode, tolerance=1)
        yield node("Resize", f"{mode}, a photo", F32, photo, None, None, [n, 3, 224, 224], mode=mode)
        grid = X(n, 56, 56, 2, within=(-1.1, 1.1))
        yield node("GridSample", mode, F32, X(n, 32, 56, 56), grid, mode=mode)
    yield node("Resize", "antialias", F32, photo, None, None, [n, 3, 224, 224], mode="linear", antialias=1)
    pixels, sizes = X(n, 360, 480, 3), [n, 224, 224, 3]
    yield node("Resize", "channels last", F32, pixels, None, None, sizes, mode="linear")
    yield node("Resize", "channels last", BYTE, pixels, None, None, sizes, mode="linear", tolerance=1)
    yield node("Resize", "1-D", F32, X(n, 64, 800), None, [1.0, 1.0, 4.0])
    yield node("Resize", "3-D", F32, X(n, 8, 12, 16, 16), None, [*twice, 2.0], mode="linear")
    yield node("Upsample", "", F32, features, twice, opset=9)
    grid = X(n, 256, 256, 2, within=(-1.1, 1.1))
    yield node("GridSample", "a photo", FLOATS, photo, grid, padding_mode="border", align_corners=1)
    yield node("GridSample", "3-D", F32, X(n, 4, 24, 24, 24), X(n, 24, 24, 24, 3, within=(-1, 1)))
    yield node("AffineGrid", "", F32, X(n, 2, 3), [n, 3, 320, 320])
    regions = (X(1, 256, 50, 50), Given(boxes(16 * n, 800, 400)), indices(1, 16 * n))
    bins: dict[str, Any] = {"output_height": 7, "output_width": 7, "spatial_scale": 1 / 16, "opset": 16}
    yield node("RoiAlign", "", ("float32", "float64"), *regions, sampling_ratio=2, **bins)
    yield node("RoiAlign", "adaptive", F32, *regions, **bins)
    yield node("RoiAlign", "max", F32, *regions, sampling_ratio=2, mode="max", **bins)


def linear(n: int) -> Cases:
    yield node("MatMul", "", (*FLOATS, "int32", "int64"), X(32 * n, 256), X(256, 256))
    yield node("MatMul", "weights", FLOATS, X(32 * n, 512), W(512, 512))
    yield node("MatMul", "row by matrix", FLOATS, X(1, 512), X(512, 400 * n))
    yield node("MatMul", "row by weights", F32, X(1, 512), W(512, 400 * n))
    yield node("MatMul", "matrix by column", F32, X(400 * n, 512), X(512, 1))
    yield node("MatMul", "heads", F32, X(4 * n, 128, 64), X(4 * n, 64, 128))
    yield node("MatMul", "tiny matrices", F32, X(4000 * n, 4, 4), X(4000 * n, 4, 4))
    yield node("MatMul", "points", F32, X(50000 * n, 3), X(3, 3))
    yield node("Gemm", "", FLOATS, X(32 * n, 512), W(256, 512), W(256), transB=1)
    yield node("Gemm", "row by transposed", F32, X(1, 512), X(400 * n, 512), transB=1)
    yield node("Gemm", "transposed by matrix", F32, X(128 * n, 128), X(128 * n, 128), transA=1)
    yield node("Einsum", "scores", F32, X(n, 128, 4, 64), X(n, 128, 4, 64), equation="bqhd,bkhd->bhqk")
    yield node("Einsum", "dots", F32, X(800 * n, 256), X(800 * n, 256), equation="ij,ij->i")
    yield node("Einsum", "outer", F32, X(400 * n), X(512), equation="i,j->ij")
    yield node("Det", "", F32, X(2000 * n, 4, 4))
    same: dict[str, Any] = {"pads": [1] * 4}
    image = X(n, 32, 40, 40)
    yield node("Conv", "3x3", FLOATS, image, W(32, 32, 3, 3), W(32), **same)
    yield node("Conv", "1x1", F32, X(n, 128, 28, 28), W(128, 128, 1, 1))
    yield node("Conv", "depthwise", F32, X(n, 64, 56, 56), W(64, 1, 3, 3), group=64, **same)
    yield node(
        "Conv", "depthwise by 2", F32, X(n, 64, 56, 56), W(64, 1, 3, 3), group=64, strides=[2, 2], **same
    )
    yield node("Conv", "groups", F32, image, W(32, 4, 3, 3), group=8, **same)
    yield node("Conv", "stem", F32, X(n, 3, 128, 128), W(32, 3, 7, 7), strides=[2, 2], pads=[3] * 4)
    yield node("Conv", "from one channel", F32, X(n, 1, 128, 128), W(16, 1, 3, 3), **same)
    yield node("Conv", "to one channel", F32, X(n, 16, 112, 112), W(1, 16, 3, 3), **same)
    yield node("Conv", "one channel", F32, X(n, 1, 256, 256), W(1, 1, 5, 5))
    yield node("Conv", "filters not constant", F32, image, X(32, 32, 3, 3), **same)
    yield node("Conv", "1-D dilated", F32, X(1, 64, 500 * n), W(64, 64, 7), dilations=[3])
    yield node("Conv", "1-D, 11 taps", F32, X(1, 64, 500 * n), W(64, 64, 11), dilations=[3])
    yield node("Conv", "1-D frames", F32, X(1, 1, 16000 * n), W(128, 1, 400), strides=[160])
    yield node("Conv", "3-D", F32, X(n, 8, 12, 20, 20), W(8, 8, 3, 3, 3))
    yield node("ConvTranspose", "4x4 by 2", F32, X(n, 32, 28, 28), W(32, 32, 4, 4), strides=[2, 2], **same)
    yield node("ConvTranspose", "to one channel", F32, X(n, 16, 80, 80), W(16, 1, 2, 2), strides=[2, 2])
    yield node("ConvTranspose", "depthwise", F32, image, W(32, 1, 4, 4), strides=[2, 2], group=32, **same)
    yield node("ConvTranspose", "1-D", F32, X(1, 64, 200 * n), W(64, 32, 16), strides=[8])
    yield node("DeformConv", "", F32, X(n, 32, 24, 24), W(32, 32, 3, 3), X(n, 18, 24, 24), **same)


def sequences(n: int) -> Cases:
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for label, steps, batch, ways in (("", 50 * n, 1, 1), ("batch, both ways", 5 * n, 8, 2)):
            w, bias = W(ways, gates * 128, 128, within=SMALL), W(ways, gates * 256, within=SMALL)
            direction = "forward" if ways == 1 else "bidirectional"
            yield node(op, label, F32, X(steps, batch, 128), w, w, bias, hidden_size=128, direction=direction)
    heads, keys = X(n, 4, 128, 64), X(1, 4, 200 * n, 64)
    yield node("Attention", "", F32, heads, heads, heads)
    # ONNX Runtime is up to 0.009 off the result in float64, and Graven 0.001.
    yield node("Attention", "", ("float16",), heads, heads, heads, tolerance=0.01)
    yield node("Attention", "causal", F32, heads, heads, heads, is_causal=1)
    yield node("Attention", "long", F32, X(1, 4, 64, 64), keys, keys)
    yield node("Attention", "one query", F32, X(1, 8, 1, 64), keys, keys)
    yield node("Attention", "one query", ("float16",), X(1, 8, 1, 64), keys, keys, tolerance=0.01)
    angles = X(256, 32, within=(-1, 1))
    for label, interleaved in (("", 0), ("interleaved", 1)):
        operands = (X(n, 12, 256, 64), angles, angles, indices(256, n, 256))
        yield node("RotaryEmbedding", label, F32, *operands, interleaved=interleaved)
    operands = (X(n, 12, 256, 64), indices(256, n, 256), angles, angles)
    yield node(f"{VENDOR}.RotaryEmbedding", "", F32, *operands)
    yield node("DFT", "", ("float32", "float64"), X(20 * n, 512, 2))
    yield node("DFT", "real, 400", F32, X(4 * n, 400, 1), onesided=1)
    yield node("STFT", "", F32, X(1, 8000 * n, 1), 256, W(512), 512)


def quantized(n: int) -> Cases:
    x, zero, signed_zero = X(400 * n, 512), Const(128, "uint8"), Const(0, "int8")
    image, scales = X(n, 64, 56, 56), W(64, within=(0.02, 0.04))
    yield node("QuantizeLinear", "", ("float32", "float16"), x, Const(0.03), zero, tolerance=1)
    yield node("QuantizeLinear", "channels", F32, image, scales, W(64, dtype="uint8"), tolerance=1)
    blocks = (W(400 * n, 16, within=(0.02, 0.04)), W(400 * n, 16, dtype="uint8"))
    yield node("QuantizeLinear", "blocks", F32, x, *blocks, block_size=32, tolerance=1)
    yield node("DequantizeLinear", "", ("uint8", "int8", "int16", "int32"), x, 0.03)
    yield node("DequantizeLinear", "channels", BYTE, image, W(64, dtype="float32"), W(64))
    yield node("DynamicQuantizeLinear", "", F32, x, outputs=3, tolerance=1)
    # Seven bits, since without VNNI ONNX Runtime's sums of two products saturate.
    narrow: dict[str, Any] = {"dtype": "int8", "within": (-64, 64)}
    rows, weights, filters = X(32 * n, 512), W(512, 512, **narrow), W(32, 32, 3, 3, **narrow)
    yield node("MatMulInteger", "weights", BYTE, rows, weights, zero)
    yield node("MatMulInteger", "one row", BYTE, X(1, 512), W(512, 800 * n, **narrow), zero)
    yield node("MatMulInteger", "", BYTE, rows, X(512, 512, **narrow), zero)
    a, result = (0.03, zero), (0.3, zero)
    yield node("QLinearMatMul", "", BYTE, rows, *a, weights, 0.01, signed_zero, *result, tolerance=1)
    pixels = X(n, 32, 40, 40)
    yield node("ConvInteger", "", BYTE, pixels, W(32, 32, 3, 3), zero, zero)
    yield node("QLinearConv", "", BYTE, pixels, *a, filters, 0.01, signed_zero, *result, tolerance=1)
    for op in ("QLinearAdd", "QLinearMul"):
        yield node(f"{VENDOR}.{op}", "", BYTE, x, *a, x, *a, *result, tolerance=1)
    for op in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool"):
        yield node(f"{VENDOR}.{op}", "", BYTE, image, *a, *a, tolerance=1)
    yield node(f"{VENDOR}.QLinearAveragePool", "", BYTE, image, *a, *a, kernel_shape=[3, 3], tolerance=1)
    yield node(f"{VENDOR}.QLinearConcat", "", BYTE, *result, x, *a, x, *a, axis=1, tolerance=1)
    yield node(f"{VENDOR}.QuantizeLinear", "", F32, x, *a, tolerance=1)
    yield node(f"{VENDOR}.DequantizeLinear", "", BYTE, x, *a)
    yield node(
        f"{VENDOR}.QLinearWhere", "", BYTE, X(*x.shape, dtype="bool"), x, *a, x, *a, *result, tolerance=1
    )
    yield node(f"{VENDOR}.QGemm", "", BYTE, rows, *a, weights, 0.01, signed_zero)
    operands: tuple[Operand, ...] = (rows, weights, 0.01, signed_zero)
    yield node(f"{VENDOR}.DynamicQuantizeMatMul", "", F32, *operands, tolerance=0.1)
    yield node(f"{VENDOR}.MatMulIntegerToFloat", "", BYTE, rows, weights, 0.03, 0.01, zero, signed_zero)
    for label, count, columns in (("", 16 * n, 512), ("one row", 1, 1024 * n)):
        operands = (X(count, 512), W(columns, 16, 16, dtype="uint8"), W(columns * 16, within=SMALL))
        yield node(f"{VENDOR}.MatMulNBits", label, F32, *operands, K=512, N=columns, bits=4, block_size=32)


def fused(n: int) -> Cases:
    rows, row, tokens = X(1, 256 * n, 768), W(768), X(n, 128, 256)
    for op in ("Gelu", "QuickGelu"):
        yield node(f"{VENDOR}.{op}", "", F32, rows)
    for op in ("BiasGelu", "FastGelu"):
        yield node(f"{VENDOR}.{op}", "", F32, rows, row)
    yield node(f"{VENDOR}.SkipLayerNormalization", "", F32, rows, rows, row, row)
    yield node(f"{VENDOR}.SkipSimplifiedLayerNormalization", "", F32, rows, rows, row)
    yield node(f"{VENDOR}.FusedMatMul", "", F32, tokens, tokens, transB=1, alpha=0.5)
    yield node(f"{VENDOR}.FusedGemm", "", F32, X(64 * n, 256), W(256, 768), row, activation="Relu")
    yield node(f"{VENDOR}.FusedConv", "", F32, X(n, 32, 40, 40), W(32, 32, 3, 3), activation="Relu")
    words, table = X(2 * n, 128, dtype="int32", within=(0, 1000)), W(1000, 768)
    yield node(
        f"{VENDOR}.EmbedLayerNormalization", "", F32, words, None, table, table, None, row, row, outputs=2
    )
    cache, lengths = X(1, 2, 200 * n, 64), (Given([200 * n], "int32"), Const(200 * n + 1, "int32"))
    operands = (X(1, 1, 512), X(1, 1, 128), X(1, 1, 128), cache, cache, *lengths)
    yield node(f"{VENDOR}.GroupQueryAttention", "", F32, *operands, num_heads=8, kv_num_heads=2, outputs=3)
    yield node(f"{VENDOR}.MultiHeadAttention", "", F32, tokens, tokens, tokens, num_heads=4)
    yield node(f"{VENDOR}.Attention", "", F32, tokens, W(256, 768, within=SMALL), row, num_heads=4)


def generators(n: int) -> Cases:
    x = X(400 * n, 512)
    yield node("Range", "", ("float32", "int64"), Const(0), Given(200000 * n), Const(1))
    yield node("ConstantOfShape", "", ("int64",), Given([400 * n, 512]))
    yield node("EyeLike", "", F32, x)
    for op in ("HannWindow", "HammingWindow", "BlackmanWindow"):
        yield node(op, "", ("int64",), Given(2048 * n))
    for op in ("RandomNormalLike", "RandomUniformLike"):
        yield node(op, "", F32, x, opset=21)
    for op in ("RandomNormal", "RandomUniform"):
        yield node(op, "", F32, shape=x.shape, opset=21)
    yield node("Bernoulli", "", F32, X(*x.shape, within=(0, 1)), opset=21)
    yield node("Multinomial", "", F32, X(4 * n, 32000), opset=21)


def control(n: int) -> Cases:
    x = X(400 * n, 512)
    branches = "then_branch = a () => (r) { r = Relu(x) }, else_branch = b () => (s) { s = Neg(x) }"
    yield program("If", f"y = If(c) <{branches}>", x=x, c=Given(True, "bool"))
    body = "b (int64 i, bool go, float[512] sum) => (go, next) { row = Gather(x, i)  next = Add(sum, row) }"
    yield program("Loop", f'y = Loop(count, "", start) <body = {body}>', x=x, count=400 * n, start=X(512))
    body = "b (float[512] sum, float[512] row) => (next, seen) { next = Add(sum, row)  seen = Neg(next) }"
    yield program("Scan", f"y, all = Scan(start, x) <body = {body}, num_scan_inputs = 1>", x=x, start=X(512))
    text = "s = SplitToSequence(x, size)  y = ConcatFromSequence<axis = 1>(s)"
    yield program("SplitToSequence", text, x=x, size=100 * n)
    text = (
        "s = SequenceConstruct(x, x)  t = SequenceInsert(s, z)  u = SequenceErase(t, i)  y = SequenceAt(u, i)"
    )
    yield program("SequenceAt", text, x=x, z=x, i=1)


FAMILIES = (
    unary,
    binary,
    reductions,
    normalizations,
    layouts,
    indexing,
    selection,
    pooling,
    sampling,
    linear,
    sequences,
    quantized,
    fused,
    generators,
    control,
)


def all_cases(n: int) -> list[Case]:
    return [case for family in FAMILIES for cases in family(n) for case in cases]

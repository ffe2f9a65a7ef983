"""Arithmetic, comparisons and activations. The result's dtype tells what the operands are promoted to."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from ... import ops
from ..._core import Dim, Error
from ..._graph import Var
from .._node import LOWERINGS, Node, lowers
from .._steps import Scalar, broadcast_to, cast, is_float, is_narrow_float, onnx, rounded, widened
from .._tensors import dtype_of


def promoted(node: Node, *values: Scalar, dtype: np.dtype[Any] | None = None) -> list[Var]:
    dtype = node.dtype if dtype is None else dtype
    # Beside 16-bit floats, PyTorch keeps numbers in float32.
    if is_narrow_float(dtype) and not all(_holds(dtype, value) for value in values):
        dtype = np.dtype("float32")
    return [node.tensor(value, "uint8" if dtype == "bool" else dtype) for value in values]


def _holds(dtype: np.dtype[Any], value: Scalar) -> bool:
    if isinstance(value, Var):
        return value.dtype == dtype or value.ndim > 0
    return not isinstance(value, Dim) and float(rounded(value, dtype)) == value


def truncated(x: Var) -> Var:
    return ops.where(x < 0, ops.ceil(x), ops.floor(x))


def _is_negative(x: Var) -> Var:
    """True of -0.0 too."""
    return (ops.bit_cast(x, dtype=f"int{8 * x.dtype.itemsize}") if is_float(x.dtype) else x) < 0


def _with_sign_of(magnitude: Var, sign: Var) -> Var:
    return ops.where(_is_negative(sign), -abs(magnitude), abs(magnitude))


def arctangent(y: Var, x: Var) -> Var:
    # Two zeros or two infinities have no quotient.
    slope = ops.where(ops.equal(y, 0), 0, ops.where(ops.equal(abs(y), abs(x)), 1, abs(y / x)))
    angle = ops.atan(ops.where(ops.is_nan(x), x, slope))
    return _with_sign_of(ops.where(_is_negative(x), math.pi - angle, angle), y)


def _hypotenuse(a: Var, b: Var) -> Var:
    is_infinite = onnx("IsInf", a) | onnx("IsInf", b)  # Even beside a NaN.
    return ops.where(is_infinite, math.inf, ops.sqrt(cast(a, "float64") ** 2 + cast(b, "float64") ** 2))


def _floor_divide(a: Var, b: Var) -> Var:
    remainder = ops.remainder(a, b)
    rounds_down = cast(~ops.equal(remainder, a % b), a.dtype)
    if not is_float(a.dtype):
        return a / b - rounds_down
    return ops.where(ops.equal(b, 0), a / b, ops.round((a - remainder) / b) - rounds_down)


def _ignoring_nan(choose: Callable[[Var, Var], Var], a: Var, b: Var) -> Var:
    return ops.where(ops.equal(a, a), ops.where(ops.equal(b, b), choose(a, b), a), b)


def _on_floats(function: Callable[[Var], Var]) -> Callable[[Var], Var]:
    return lambda x: function(x) if is_float(x.dtype) else x


def _tensor_or_scalar(*names: str) -> tuple[str, ...]:
    kinds = "Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor", "Tensor_Tensor"
    return tuple(f"{name}.{kind}" for name in names for kind in kinds)


_SAME_NAME = "abs sqrt exp expm1 log erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()  # noqa: SIM905

# Of operands that all have the result's dtype.
_FUNCTIONS: dict[tuple[str, ...], Callable[..., Var]] = {
    **{(name,): getattr(ops, name) for name in (*_SAME_NAME, "reciprocal", "relu", "sigmoid", "silu")},
    ("neg",): operator.neg,
    ("sign",): lambda x: ops.where(ops.equal(x, x), ops.sign(x), 0),
    ("rsqrt",): lambda x: ops.reciprocal(ops.sqrt(widened(x))),
    ("exp2",): lambda x: 2**x,
    ("log2",): lambda x: ops.log(widened(x)) / math.log(2),
    ("log10",): lambda x: ops.log(widened(x)) / math.log(10),
    ("angle",): lambda x: ops.where(ops.is_nan(x), x, cast(x < 0, x.dtype) * math.pi),
    ("hypot",): _hypotenuse,
    ("log1p",): partial(onnx, "Log1p"),
    ("floor",): _on_floats(ops.floor),
    ("ceil",): _on_floats(ops.ceil),
    ("round",): _on_floats(ops.round),
    ("trunc",): _on_floats(truncated),
    ("hardswish",): ops.hard_swish,
    ("hardsigmoid",): lambda x: ops.hard_sigmoid(x, 1 / 6, 0.5),
    ("mish",): partial(onnx, "Mish"),
    ("leaky_relu", "_prelu_kernel"): ops.leaky_relu,
    ("hardtanh",): ops.clip,
    ("maximum",): ops.max,
    ("minimum",): ops.min,
    ("fmax",): partial(_ignoring_nan, ops.max),
    ("fmin",): partial(_ignoring_nan, ops.min),
    ("atan2",): lambda y, x: arctangent(widened(y), widened(x)),
    ("floor_divide", "floor_divide.Scalar"): lambda a, b: _floor_divide(widened(a), widened(b)),
    _tensor_or_scalar("mul"): operator.mul,
    ("prims.fma",): lambda a, b, c: widened(a) * widened(b) + widened(c),
    ("square",): lambda x: x * x,
    _tensor_or_scalar("div", "true_divide"): operator.truediv,
    _tensor_or_scalar("pow"): operator.pow,
    _tensor_or_scalar("remainder"): operator.mod,
    _tensor_or_scalar("fmod"): ops.remainder,
    _tensor_or_scalar("copysign"): _with_sign_of,
    _tensor_or_scalar("bitwise_and"): operator.and_,
    _tensor_or_scalar("bitwise_or"): operator.or_,
    _tensor_or_scalar("bitwise_xor"): operator.xor,
    _tensor_or_scalar("bitwise_left_shift", "__lshift__"): ops.shift_left,
    _tensor_or_scalar("bitwise_right_shift", "__rshift__"): ops.shift_right,
}

COMPARISONS: dict[str, Callable[[Var, Var], Var]] = {
    "eq": ops.equal,
    "ne": lambda a, b: ~ops.equal(a, b),
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}

_LOGIC: dict[str, Callable[..., Var]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}


def _apply(function: Callable[..., Var], node: Node, *operands: Scalar) -> Var:
    return function(*promoted(node, *operands))


def _compare(comparison: Callable[[Var, Var], Var], node: Node, a: Scalar, b: Scalar) -> Var:
    examples = [node.operand_example(position) for position in range(2)]
    plain = [each if isinstance(each, torch.Tensor) else dtype_of(each).type().item() for each in examples]
    dtype = dtype_of(torch.empty((), dtype=torch.result_type(*plain), device="meta"))
    return comparison(*(node.tensor(x, "uint8" if dtype == "bool" else dtype) for x in (a, b)))


def _combine(function: Callable[..., Var], node: Node, *operands: Var) -> Var:
    return function(*(cast(operand, "bool") for operand in operands))


LOWERINGS.update(
    {name: partial(_apply, function) for names, function in _FUNCTIONS.items() for name in names}
)
LOWERINGS.update({name: partial(_combine, function) for name, function in _LOGIC.items()})
for _name, _comparison in COMPARISONS.items():
    lowers(*_tensor_or_scalar(_name))(partial(_compare, _comparison))


def _with_scaled_term(node: Node, a: Scalar, b: Scalar, alpha: Scalar) -> tuple[Var, Var]:
    first, second, factor = promoted(node, a, b, alpha)
    return first, second if alpha == 1 else second * factor


@lowers("add.Tensor", "add.Scalar")
def add(node: Node, a: Scalar, b: Scalar, alpha: Scalar) -> Var:
    return ops.add(*_with_scaled_term(node, a, b, alpha))


@lowers("sub.Tensor", "sub.Scalar")
def subtract(node: Node, a: Scalar, b: Scalar, alpha: Scalar) -> Var:
    return ops.subtract(*_with_scaled_term(node, a, b, alpha))


@lowers("div.Tensor_mode", "div.Scalar_mode")
def divide(node: Node, a: Scalar, b: Scalar, rounding: str | None) -> Var:
    dividend, divisor = promoted(node, a, b)
    if rounding == "floor":
        return _floor_divide(widened(dividend), widened(divisor))
    return truncated(dividend / divisor) if rounding and is_float(node.dtype) else dividend / divisor


@lowers("round.decimals")
def round_to_decimals(node: Node, x: Var, decimals: int) -> Var:
    x, scale = widened(x), 10.0 ** abs(decimals)
    return ops.round(x * scale) / scale if decimals >= 0 else ops.round(x / scale) * scale


@lowers("bitwise_not")
def invert(node: Node, x: Var) -> Var:
    return ~x


@lowers("isnan")
def is_nan(node: Node, x: Var) -> Var:
    return ops.is_nan(x if is_float(x.dtype) else cast(x, "float32"))


@lowers("isinf")
def is_infinite(node: Node, x: Var) -> Var:
    return onnx("IsInf", x if is_float(x.dtype) else cast(x, "float32"))


@lowers("signbit")
def sign_bit(node: Node, x: Var) -> Var:
    return _is_negative(cast(x, "uint8") if x.dtype == "bool" else x)


def _saturated(bound: Scalar, dtype: np.dtype[Any]) -> Scalar:
    """Unlike other numbers, a bound does not wrap around."""
    if dtype.kind not in "iu" or not isinstance(bound, int):
        return bound
    return max(np.iinfo(dtype).min, min(bound, np.iinfo(dtype).max))


@lowers("clamp", "clamp.Tensor")
def clamp(node: Node, x: Var, low: Scalar | None, high: Scalar | None) -> Var:
    x, *bounds = promoted(
        node, x, *(_saturated(bound, node.dtype) for bound in (low, high) if bound is not None)
    )
    if len(bounds) == 2:
        return ops.clip(x, *bounds)
    return (ops.min if low is None else ops.max)(x, *bounds)


@lowers("where.self")
def where(node: Node, condition: Var, a: Scalar, b: Scalar) -> Var:
    return ops.where(cast(condition, "bool"), node.tensor(a), node.tensor(b))


@lowers("gelu")
def gelu(node: Node, x: Var, approximate: str) -> Var:
    return ops.gelu_tanh(x) if approximate == "tanh" else ops.gelu(x)


@lowers("softplus")
def softplus(node: Node, x: Var, beta: float, threshold: float) -> Var:
    # From PyTorch's default threshold on, the function is x to within float32's rounding anyway.
    if beta == 1 and threshold >= 20:
        return ops.softplus(x)
    x = widened(x)
    return ops.where(x * beta > threshold, x, ops.softplus(x * beta) / beta)


@lowers("elu")
def exponential_unit(node: Node, x: Var, alpha: float, scale: float, input_scale: float) -> Var:
    if input_scale == 1:
        return onnx("Selu", x, alpha=float(alpha), gamma=float(scale))
    x = widened(x)
    return ops.where(x > 0, x, ops.expm1(x * input_scale) * alpha) * scale


@lowers("rrelu_with_noise_functional")
def randomized_relu(
    node: Node, x: Var, noise: Var, lower: float, upper: float, training: bool, generator: Any
) -> list[Var]:
    if training:
        raise Error("it is not supported in training")
    return [ops.leaky_relu(x, (lower + upper) / 2), noise]


@lowers("_to_copy", "clone", "alias", "lift_fresh_copy", "prims.convert_element_type")
def same_values(node: Node, x: Var) -> Var:
    return x


@lowers("detach")
def detach(node: Node, x: Var) -> Var:
    # Even without parameters: a LoRA may add some.
    return ops.stop_gradient(x) if isinstance(x, Var) and x.dtype.kind == "f" else x


@lowers("copy")
def copy(node: Node, target: Var, source: Scalar) -> Var:
    return broadcast_to(node.tensor(source), target.shape)

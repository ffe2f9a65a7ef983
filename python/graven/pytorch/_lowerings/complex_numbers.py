"""Complex tensors, as rotary embeddings and spectrograms use them. Each is held as two real ones."""

from functools import partial
from typing import Any

from ... import ops
from ..._graph import Var
from .. import _steps as steps
from .._node import COMPLEX_LOWERINGS, LOWERINGS, Complex, Node, lowers
from .._steps import Extent, Scalar, count
from . import elemwise, linear, movement, reduction

lowers_complex = partial(lowers, table=COMPLEX_LOWERINGS)
Operand = Complex | Scalar | complex


def _complex(node: Node, value: Operand) -> Complex:
    if isinstance(value, Complex | complex):
        parts = value if isinstance(value, Complex) else (value.real, value.imag)
        return Complex(*map(node.tensor, parts))
    real = node.tensor(value)
    return Complex(real, steps.filled(node.graph, 0, real.dtype, real.shape))


def _on_each_part(name: str, operands: tuple[int, ...], node: Node, *arguments: Any) -> Any:
    split = {position: _complex(node, arguments[position]) for position in operands}
    real, imaginary = (
        LOWERINGS[name](node, *(split[i][part] if i in split else each for i, each in enumerate(arguments)))
        for part in (0, 1)
    )
    if not node.example.is_complex():
        return real
    return Complex(real, imaginary) if isinstance(real, Var) else list(map(Complex, real, imaginary))


# The operators that treat both parts alike, by the positions of the arguments that may be complex.
_LINEAR = {
    (0,): """
        view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims permute expand repeat slice.Tensor
        select.int split_with_sizes flip roll unfold diagonal tril triu index.Tensor index_select gather
        masked_select clone alias detach lift_fresh_copy neg sum sum.dim_IntList mean mean.dim cumsum
        scalar_tensor empty_like reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
    """,
    (1,): "full",
    (0, 1): "full_like fill.Scalar fill.Tensor copy slice_scatter select_scatter diagonal_scatter",
    (0, 2): "constant_pad_nd index_put",
    (0, 3): "scatter.src scatter.value scatter_add",
    (1, 2): "where.self",
    (): "empty.memory_format empty_strided empty_permuted",
}
for _operands, _names in _LINEAR.items():
    COMPLEX_LOWERINGS.update({name: partial(_on_each_part, name, _operands) for name in _names.split()})


@lowers_complex("sym_size.int")
def size(node: Node, x: Complex, dim: int) -> Extent:
    return x.real.shape[dim]


@lowers_complex("_to_copy")
def convert(node: Node, x: Operand) -> Complex | Var:
    z = _complex(node, x)
    return z if node.example.is_complex() else z.real | z.imaginary if node.dtype == "bool" else z.real


@lowers_complex("cat")
def cat(node: Node, tensors: list[Operand], dim: int) -> Complex:
    parts = zip(*(_complex(node, each) for each in tensors), strict=True)
    return Complex(*(movement.cat(node, list(part), dim) for part in parts))


@lowers_complex("view_as_complex", "view_as_complex_copy")
def from_pairs(node: Node, x: Var) -> Complex:
    return Complex(*(movement.select(node, x, -1, part) for part in (0, 1)))


@lowers_complex("view_as_real")
def to_pairs(node: Node, x: Complex) -> Var:
    return steps.concat([steps.unsqueeze(part, -1) for part in x], -1)


@lowers_complex("complex")
def from_parts(node: Node, real: Var, imaginary: Var) -> Complex:
    shape = steps.common_shape([real, imaginary])
    return Complex(steps.broadcast_to(real, shape), steps.broadcast_to(imaginary, shape))


@lowers_complex("polar")
def from_polar(node: Node, length: Var, angle: Var) -> Complex:
    return Complex(length * ops.cos(angle), length * ops.sin(angle))


@lowers_complex("exp")
def exp(node: Node, x: Complex) -> Complex:
    return from_polar(node, ops.exp(x.real), x.imaginary)


@lowers_complex("_conj", "_conj_physical")
def conjugate(node: Node, x: Complex) -> Complex:
    return Complex(x.real, -x.imaginary)


@lowers_complex("abs")
def length(node: Node, x: Complex) -> Var:
    return ops.sqrt(x.real * x.real + x.imaginary * x.imaginary)


@lowers_complex("angle")
def angle(node: Node, x: Complex) -> Var:
    return elemwise.arctangent(x.imaginary, x.real)


@lowers_complex("log")
def log(node: Node, x: Complex) -> Complex:
    return Complex(ops.log(length(node, x)), angle(node, x))


@lowers_complex("sqrt")
def square_root(node: Node, x: Complex) -> Complex:
    return power(node, x, 0.5)


@lowers_complex("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(node: Node, base: Operand, exponent: Operand) -> Complex:
    z = _complex(node, base)
    if isinstance(exponent, int | float) and exponent in (2, 3):
        return multiply(node, z, z if exponent == 2 else multiply(node, z, z))
    if isinstance(exponent, Complex | complex):
        return exp(node, multiply(node, log(node, z), exponent))
    real = node.tensor(exponent)
    return from_polar(node, length(node, z) ** real, angle(node, z) * real)


@lowers_complex("linalg_vector_norm")
def norm(node: Node, x: Complex, *arguments: Any) -> Var:
    return reduction.norm(node, length(node, x), *arguments)


def _product(multiply: Any, a: Complex, b: Complex) -> Complex:
    return Complex(
        multiply(a.real, b.real) - multiply(a.imaginary, b.imaginary),
        multiply(a.real, b.imaginary) + multiply(a.imaginary, b.real),
    )


@lowers_complex("mul.Tensor", "mul.Scalar")
def multiply(node: Node, a: Operand, b: Operand) -> Complex:
    if not isinstance(b, Complex | complex):
        return Complex(*(part * node.tensor(b) for part in _complex(node, a)))
    return _product(ops.multiply, _complex(node, a), _complex(node, b))


@lowers_complex("matmul", "mm", "bmm", "mv", "dot")
def matmul(node: Node, a: Complex, b: Complex) -> Complex:
    return _product(partial(linear.matmul, node), a, b)


@lowers_complex("linear")
def dense(node: Node, x: Complex, weight: Complex, bias: Complex | None) -> Complex:
    y = _product(partial(linear.linear, node, bias=None), x, weight)
    return y if bias is None else add(node, y, bias, 1)


@lowers_complex("addmm")
def add_product(node: Node, term: Complex, a: Complex, b: Complex, beta: complex, alpha: complex) -> Complex:
    product = multiply(node, matmul(node, a, b), alpha)
    return product if beta == 0 else add(node, product, term, beta)


@lowers_complex("reciprocal")
def reciprocal(node: Node, x: Complex) -> Complex:
    return divide(node, 1, x)


@lowers_complex("div.Tensor", "div.Scalar")
def divide(node: Node, a: Operand, b: Operand) -> Complex:
    if isinstance(b, Complex | complex):
        z = _complex(node, b)
        a, b = multiply(node, a, conjugate(node, z)), z.real * z.real + z.imaginary * z.imaginary
    return Complex(*(part / node.tensor(b) for part in _complex(node, a)))


@lowers_complex("add.Tensor", "add.Scalar")
def add(node: Node, a: Operand, b: Operand, alpha: complex) -> Complex:
    term = _complex(node, b) if alpha == 1 else multiply(node, b, alpha)
    return Complex(*map(ops.add, _complex(node, a), term))


@lowers_complex("sub.Tensor", "sub.Scalar")
def subtract(node: Node, a: Operand, b: Operand, alpha: complex) -> Complex:
    return add(node, a, b, -alpha)


def _transform(x: Var, axis: int, extent: Extent, inverse: bool = False, onesided: bool = False) -> Var:
    """The last axis holds the parts."""
    return ops.dft(x, dims=[extent], axis=axis, inverse=inverse, onesided=onesided)


def _normalized(node: Node, y: Var, extents: list[Extent], normalization: int, inverse: bool) -> Var:
    """PyTorch divides by the length to the power of 0, 1/2 or 1. An inverse DFT has done the last."""
    exponent = (1 if inverse else 0) - normalization / 2
    return y if exponent == 0 else y * node.tensor(node.tensor(count(extents), "float64") ** exponent)


@lowers_complex("_fft_r2c")
def real_to_spectrum(node: Node, x: Var, axes: list[int], normalization: int, onesided: bool) -> Complex:
    y = _transform(steps.unsqueeze(x, -1), axes[-1], x.shape[axes[-1]], onesided=onesided)
    for axis in axes[:-1]:
        y = _transform(y, axis, x.shape[axis])
    return from_pairs(node, _normalized(node, y, [x.shape[axis] for axis in axes], normalization, False))


@lowers_complex("_fft_c2c")
def complex_transform(node: Node, x: Complex, axes: list[int], normalization: int, forward: bool) -> Complex:
    y = to_pairs(node, x)
    for axis in axes:
        y = _transform(y, axis, y.shape[axis], inverse=not forward)
    return from_pairs(
        node, _normalized(node, y, [y.shape[axis] for axis in axes], normalization, not forward)
    )


@lowers_complex("_fft_c2r")
def spectrum_to_real(node: Node, x: Complex, axes: list[int], normalization: int, last_size: Scalar) -> Var:
    y = to_pairs(node, x)
    for axis in axes[:-1]:
        y = _transform(y, axis, y.shape[axis], inverse=True)
    y = _transform(y, axes[-1], node.extent(last_size), inverse=True, onesided=True)
    return _normalized(node, y.reshape(*y.shape[:-1]), [y.shape[axis] for axis in axes], normalization, True)

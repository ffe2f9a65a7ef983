"""The special functions of probability distributions, from series in float64."""

import math
from collections.abc import Sequence
from functools import reduce

from ... import ops
from ..._graph import Var
from .._node import Node, lowers
from .._steps import cast

_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730  # B2, B4, ...
_SHIFT = 8  # From here on, Stirling's series with these is good to about 1e-13.
_TAIL = 4  # From here on, 1 - erf(x) has lost half of its digits.


def _polynomial(x: Var, coefficients: Sequence[float]) -> Var:
    """The constant term comes first."""
    result = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        result = (result + coefficient) * x
    return result + coefficients[0]


def _reflected_and_shifted(x: Var) -> tuple[Var, Var]:
    """A positive argument, and one that is large enough for Stirling's series."""
    z = ops.where(x > 0, x, 1 - x)
    return z, ops.where(z < _SHIFT, z + _SHIFT, z)


@lowers("lgamma")
def log_gamma(node: Node, x: Var) -> Var:
    x = cast(x, "float64")
    z, large = _reflected_and_shifted(x)
    terms = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
    y = (large - 0.5) * (ops.log(large) - 1) + _polynomial(1 / (large * large), terms) / large
    y += (math.log(2 * math.pi) - 1) / 2
    y -= ops.where(z < _SHIFT, ops.log(reduce(ops.multiply, (z + k for k in range(_SHIFT)))), 0)
    y = ops.where(ops.equal(z, 1) | ops.equal(z, 2), 0, y)
    reflected = ops.log(math.pi / abs(ops.sin(math.pi * (x - ops.round(x))))) - y
    return ops.where(x > 0, y, ops.where(ops.equal(x, -math.inf), math.inf, reflected))


@lowers("digamma")
def digamma(node: Node, x: Var) -> Var:
    x = cast(x, "float64")
    z, large = _reflected_and_shifted(x)
    terms = [0, *(number / (2 * k) for k, number in enumerate(_BERNOULLI, 1))]
    y = ops.log(large) - 0.5 / large - _polynomial(1 / (large * large), terms)
    y -= ops.where(z < _SHIFT, reduce(ops.add, (1 / (z + k) for k in range(_SHIFT))), 0)
    fraction = x - ops.round(x)
    pole = ops.where(ops.equal(x, 0), -1 / x, math.nan)
    reflected = ops.where(ops.equal(fraction, 0), pole, y - math.pi / ops.tan(math.pi * fraction))
    return ops.where(x > 0, y, reflected)


def _scaled_tail(x: Var) -> Var:
    """exp(x * x) * erfc(x), by Laplace's continued fraction."""
    denominator = x
    for k in range(10, 0, -1):
        denominator = x + k / 2 / denominator
    return 1 / math.sqrt(math.pi) / denominator


@lowers("erfc")
def complementary_error(node: Node, x: Var) -> Var:
    x = cast(x, "float64")
    return ops.where(x < _TAIL, 1 - ops.erf(x), ops.exp(-x * x) * _scaled_tail(ops.max(x, _TAIL)))


@lowers("special_erfcx")
def scaled_complementary_error(node: Node, x: Var) -> Var:
    x = cast(x, "float64")
    near = ops.min(x, _TAIL)
    return ops.where(x < _TAIL, ops.exp(near * near) * (1 - ops.erf(near)), _scaled_tail(ops.max(x, _TAIL)))


@lowers("erfinv")
def inverse_error(node: Node, x: Var) -> Var:
    """Winitzki's approximation has three digits, and each of Newton's steps doubles them."""
    x = cast(x, "float64")
    logarithm = ops.log((1 - x) * (1 + x)) / 0.147
    middle = (2 / math.pi + logarithm * 0.147**2 / 2) / 0.147
    y = ops.sign(x) * ops.sqrt(ops.relu(ops.sqrt(middle * middle - logarithm) - middle))
    for _ in range(3):
        y -= (ops.erf(y) - x) * ops.exp(y * y) * (math.sqrt(math.pi) / 2)
    return ops.where(abs(x) < 1, y, ops.where(ops.equal(abs(x), 1), x * math.inf, math.nan))

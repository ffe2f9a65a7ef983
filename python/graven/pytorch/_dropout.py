"""Dropout of whole channels or samples (stochastic depth) is traced as arithmetic on random numbers.

It becomes Dropout again here, so that evaluating and freezing can leave it out.
"""

import math
from typing import NamedTuple

from .._editing import Rewriter, rewrite
from .._graph import Graph, Node, Var
from ._steps import cast, filled


class _Mask(NamedTuple):
    uniform: Var  # The random numbers that it is made from.
    chance: float  # Of a 1.


def with_dropout_recognized(graph: Graph) -> Graph:
    draws = any(node.kind == "random" for node in graph.nodes)
    return rewrite(graph, _recognize) if draws and graph.outputs else graph


def _recognize(rewriter: Rewriter, node: Node, inputs: list[Var]) -> Var | None:
    """`mask / chance`, or `x / chance * mask`."""
    if node.kind == "divide":
        return _scaled_mask(rewriter, *node.inputs)
    if node.kind == "multiply":
        for scaled, mask in (node.inputs, node.inputs[::-1]):
            if scaled.node.kind == "divide":
                x, divisor = scaled.node.inputs
                if (factor := _scaled_mask(rewriter, mask, divisor)) is not None:
                    return rewriter[x] * factor
    return None


def _scaled_mask(rewriter: Rewriter, var: Var, divisor: Var) -> Var | None:
    mask, scale = _mask_of(rewriter, var), _scalar_of(divisor)
    rounding = 2**-7 if divisor.dtype.itemsize == 2 else 2**-22
    if mask is None or not 0 < mask.chance <= 1 or not math.isclose(mask.chance, scale, rel_tol=rounding):
        return None
    key = rewriter[mask.uniform.node.inputs[0]]
    ones = filled(rewriter.graph, 1, mask.uniform.dtype, var.shape)
    return cast(rewriter.graph.add("Dropout", key, ones, 1 - mask.chance)[0], var.dtype)


def _mask_of(rewriter: Rewriter, var: Var) -> _Mask | None:
    """`uniform < chance` or `floor(uniform + chance)`, if nothing else reads a step of it."""

    def source(var: Var) -> Node | None:
        while rewriter.use_count(var) == 1:
            node = var.node
            is_times_one = node.kind == "multiply" and _scalar_of(node.inputs[1]) == 1
            if node.kind not in ("cast", "reshape") and not is_times_one:
                return node
            var = node.inputs[0]
        return None

    last = source(var)
    if last is not None and last.kind == "less":
        candidates = [last.inputs]
    elif (
        last is not None
        and last.kind == "floor"
        and (total := source(last.inputs[0]))
        and total.kind == "add"
    ):
        candidates = [total.inputs, total.inputs[::-1]]
    else:
        return None
    for numbers, chance in candidates:
        node = source(numbers)
        if node is not None and node.kind == "random" and node.param["distribution"] == "uniform":
            return _Mask(node.outputs[0], _scalar_of(chance))
    return None


def _scalar_of(var: Var) -> float:
    """NaN unless it is a constant of one element."""
    while var.node.kind == "cast":
        var = var.node.inputs[0]
    value = var.node.value
    return (
        float(value.item())
        if var.node.kind == "constant" and value is not None and value.size == 1
        else math.nan
    )

"""Low-rank adaptation, as a pass."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core, ops
from ._core import Error
from ._editing import Rewriter, rewrite
from ._graph import Graph, Node, Var
from ._values import names_in


def _matrix_of(node: Node) -> tuple[Node, bool] | None:
    """The named matrix that a MatMul multiplies by, and whether it is stored as (outputs, inputs)."""
    if node.operator != "MatMul" or node.param["transpose_a"] or node.inputs[1].ndim != 2:
        return None
    weight, is_transposed = node.inputs[1].node, bool(node.param["transpose_b"])
    if weight.operator == "Transpose" and weight.param["permutation"] == [1, 0]:
        weight, is_transposed = weight.inputs[0].node, not is_transposed
    is_weight = weight.operator in ("Constant", "State") and weight.outputs[0].dtype.kind == "f"
    return (weight, is_transposed) if is_weight and weight.source_names else None


def _factor_names(weight: str) -> tuple[str, str]:
    module = weight.removesuffix(".weight")
    return f"{module}.lora_A.weight", f"{module}.lora_B.weight"


class LoRA:
    """Gives each linear layer whose weight W matches a pattern the further term `alpha / rank * x A^T B^T`.

    `graph` is the adapted network, and `parameters` are its A and B, named and shaped as in PEFT. A starts
    uniform within 1 / sqrt(inputs), and B as zeros. `alpha` is the rank unless it is given.
    """

    def __init__(
        self,
        network: Graph,
        weights: str | Iterable[str],
        *,
        rank: int = 8,
        alpha: float | None = None,
        dropout: float = 0,
        seed: int = 0,
    ) -> None:
        if rank < 1:
            raise Error(f"the rank is {rank}, but must be 1 or more")
        self._rank, self._dropout = rank, dropout
        self._scale = 1.0 if alpha is None else alpha / rank
        self._random = np.random.default_rng(seed)
        matrices = {found[0].source_names[0]: found for found in map(_matrix_of, network.nodes) if found}
        chosen = _core.matching(list(matrices), names_in(weights), "weight of a linear layer")
        self._matrices = {name: matrices[name] for name in chosen}
        self.parameters: dict[str, Var] = {}
        self.graph = rewrite(network, self._adapt)

    def _factors(self, graph: Graph, name: str) -> tuple[Var, Var]:
        down, up = _factor_names(name)
        if down not in self.parameters:
            weight, is_transposed = self._matrices[name]
            outputs, inputs = np.shape(weight.value)[:: 1 if is_transposed else -1]  # type: ignore[arg-type]
            dtype = np.promote_types(weight.outputs[0].dtype, np.float32)
            start = self._random.uniform(-1, 1, (self._rank, inputs)) / np.sqrt(inputs)
            self.parameters[down] = graph.parameter(down, start.astype(dtype))
            self.parameters[up] = graph.parameter(up, np.zeros((outputs, self._rank), dtype))
        return self.parameters[down], self.parameters[up]

    def _adapt(self, rewriter: Rewriter, node: Node, inputs: list[Var]) -> Var | None:
        found = _matrix_of(node)
        if found is None or found[0].source_names[0] not in self._matrices:
            return None
        if node.param["activation"]["kind"] != "identity":
            raise Error(f"'{node.name}' has been fused with an activation; adapt the source of the model")
        down, up = self._factors(rewriter.graph, found[0].source_names[0])
        x = inputs[0] if inputs[0].dtype == down.dtype else inputs[0].astype(down.dtype)
        x = Var(x.graph, _core.dropout(x._var, self._dropout))
        term: Var = ops.matmul(ops.matmul(x, down, transpose_b=True) * self._scale, up, transpose_b=True)
        result: Var = rewriter.copy(node, inputs)
        return result + (term if term.dtype == result.dtype else term.astype(result.dtype))

    def merged(self, states: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """`states` with each adapted weight, `W + alpha / rank * B A`, in place of its two factors."""
        merged = dict(states)
        for name, (weight, is_transposed) in self._matrices.items():
            if not merged.keys() >= set(_factor_names(name)):
                raise Error(f"the states lack the factors of '{name}'")
            down, up = (merged.pop(factor) for factor in _factor_names(name))
            base = merged.get(name, np.asarray(weight.value))
            change = self._scale * (up.astype(np.float64) @ down)
            merged[name] = (base + (change if is_transposed else change.T)).astype(base.dtype)
        return merged

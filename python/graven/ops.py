"""A function for each operator and each elementwise mode, named in snake case.

    y = ops.relu(ops.convolution(x, w, strides=[2, 2]))

Operands are variables, arrays or numbers, and keywords are the fields of the operator's param. The result
is a Var, or a list of them if the operator has several outputs.
"""

from collections.abc import Callable
from typing import Any

from . import _core
from ._graph import Var
from ._values import snake_case


def _builder(operator: str, **fixed: Any) -> Callable[..., Any]:
    def build(*operands: object, **param: Any) -> Var | list[Var]:
        graph = next((operand.graph for operand in operands if isinstance(operand, Var)), None)
        if graph is None:
            raise _core.Error(f"{operator} needs a variable among its operands; Graph.add does not")
        outputs = graph.add(operator, *operands, **fixed, **param)
        return outputs[0] if len(outputs) == 1 else outputs

    return build


_BUILDERS = {
    **{snake_case(mode): _builder("Elemwise", mode=mode) for mode in _core.elemwise_modes},
    **{snake_case(operator): _builder(operator) for operator in _core.operators},
}
__all__ = sorted(_BUILDERS)


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in _BUILDERS:
        raise AttributeError(f"there is no operator '{name}'")
    return _BUILDERS[name]


def __dir__() -> list[str]:
    return __all__

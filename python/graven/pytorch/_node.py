"""A node of a PyTorch graph as its lowering sees it, and the table of lowerings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import DTypeLike

from .. import _core
from .._graph import Graph, Var
from ._steps import Extent, Scalar, tensor
from ._tensors import dtype_of

# It takes the Node, then the arguments in the order of the operator's schema, defaults included. Those that
# only say where and how the result is stored are left out, and so is its dtype.
Lowering = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)

LOWERINGS: dict[str, Lowering] = {}
COMPLEX_LOWERINGS: dict[str, Lowering] = {}  # For nodes that take or give complex numbers.


class Complex(NamedTuple):
    real: Var
    imaginary: Var


def lowers(*operators: str, table: dict[str, Lowering] = LOWERINGS) -> Callable[[Function], Function]:
    """The operators go by the names that `name_of` gives."""

    def register(lowering: Function) -> Function:
        table.update(dict.fromkeys(operators, lowering))
        return lowering

    return register


def name_of(target: Any) -> str:
    """Such as "add.Tensor", "relu", "torchvision.nms", "higher_order.cond" or "python.floordiv"."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    is_higher_order = isinstance(target, torch._ops.HigherOrderOperator)
    return f"{'higher_order' if is_higher_order else 'python'}.{getattr(target, '__name__', target)}"


@dataclass
class Node:
    graph: Graph
    source: Any  # A torch.fx.Node.
    needs_gradients: bool
    bound: dict[tuple[int, bool], tuple[Var, Extent]]  # The scalars that have become extents, by their id.

    @property
    def example(self) -> Any:
        """What PyTorch traced as the result: the first, if there are several."""
        example = self.source.meta["val"]
        return example[0] if isinstance(example, list | tuple) else example

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the result, which the lowering need not cast to."""
        return dtype_of(self.example)

    def operand_example(self, position: int) -> Any:
        operand = self.source.args[position]
        return operand.meta["val"] if isinstance(operand, torch.fx.Node) else operand

    def wants(self, output: int) -> bool:
        return any(user.args[1] == output and user.users for user in self.source.users)

    def tensor(self, value: Scalar, dtype: DTypeLike | None = None) -> Var:
        return tensor(self.graph, value, self.dtype if dtype is None else dtype)

    def extent(self, value: Scalar, signed: bool = False) -> Extent:
        """A value from data becomes a new symbol. Unless it is signed, a run refuses a negative one."""
        if not isinstance(value, Var):
            return value  # type: ignore[return-value]
        key = id(value), signed
        if key not in self.bound:
            self.bound[key] = value, _core.as_extent(value._var, signed)
        return self.bound[key][1]

    def extents(self, values: Iterable[Scalar]) -> list[Extent]:
        return [self.extent(value) for value in values]

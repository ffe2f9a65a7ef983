"""Compiles neural networks to .gvn files and runs them."""

from . import ops, train
from ._compile import compile, link
from ._core import Dim, Error
from ._core import version as __version__
from ._graph import Graph, Var, grad
from ._model import Model, Port, load

__all__ = [
    "Dim",
    "Error",
    "Graph",
    "Model",
    "Port",
    "Var",
    "__version__",
    "compile",
    "grad",
    "link",
    "load",
    "ops",
    "train",
]

"""Compiles neural networks to .gvn files and runs them."""

from . import ops, train
from ._compile import compile, link
from ._control import Iteration, if_then_else, while_loop
from ._core import Dim, Error
from ._core import version as __version__
from ._editing import Rewriter, read, rewrite
from ._graph import Graph, Node, Policy, Var, grad
from ._io_binding import IOBinding
from ._model import Context, Model, Port, load
from ._session import InferenceSession

__all__ = [
    "Context",
    "Dim",
    "Error",
    "Graph",
    "IOBinding",
    "InferenceSession",
    "Iteration",
    "Model",
    "Node",
    "Policy",
    "Port",
    "Rewriter",
    "Var",
    "__version__",
    "compile",
    "grad",
    "if_then_else",
    "link",
    "load",
    "ops",
    "read",
    "rewrite",
    "train",
    "while_loop",
]

"""The importer behind `graven.read` and `graven.compile` for PyTorch, and the backend of torch.compile.

Unlike the rest of the package, this needs PyTorch. Importing it makes the backend known as "graven".
"""

import torch._dynamo

from ._backend import backend

__all__ = ["backend"]

# An installed package has an entry point for it.
if "graven" not in torch._dynamo.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(backend, "graven")

"""torch.export, with all that lets more sizes vary."""

from typing import Any

import torch

from ._decompositions import recurrent_layers_of_any_length
from ._variable_sizes import VariableSizes, results_of_any_size


def trace(module: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> Any:
    with recurrent_layers_of_any_length(), torch.enable_grad(), results_of_any_size(), VariableSizes():
        return torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)

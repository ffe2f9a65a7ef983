"""Loads a .pt2 file in a process that has not seen the model's code."""

import importlib
import json
import os
import re
import zipfile
from typing import IO, Any

import torch
from torch._export.utils import _get_shape_env_from_gm
from torch.utils import _pytree as pytree

from .._core import Error
from .._values import Path

# The modules that define the operators from outside PyTorch which have lowerings.
_LIBRARIES = {"torchvision": "torchvision", "transformers": "transformers.integrations.moe"}


def load_program(path: Path) -> Any:
    try:
        with open(path, "rb") as file:
            _prepare_for(file)
            file.seek(0)
            program = torch.export.load(file)
    except Exception as error:
        raise Error(f"cannot load '{os.fspath(path)}' with torch.export.load: {error}") from error
    # Loading lists derived sizes, such as 2 * n, among the symbols, and decomposing would then fail on them.
    if (sizes := _get_shape_env_from_gm(program.graph_module)) is not None:
        for derived in [each for each in sizes.var_to_range if not each.is_Symbol]:
            del sizes.var_to_range[derived]
    return program


def _prepare_for(file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        texts = [
            archive.read(name).decode() for name in archive.namelist() if name.endswith("/models/model.json")
        ]
    if not texts:
        raise Error("it holds no exported program")
    for namespace, library in _LIBRARIES.items():
        if f'"torch.ops.{namespace}.' in texts[0]:
            importlib.import_module(library)
    signature = json.loads(texts[0])["graph_module"]["module_call_graph"][0]["signature"]
    for name in set(re.findall(r'"type": "([^"]+)"', signature["out_spec"])):
        if name not in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            _stand_in_for(name)


def _stand_in_for(name: str) -> None:
    """Of a class that holds outputs, such as a ModelOutput, only the fields matter."""

    class Outputs(tuple[list[Any], Any]):
        """The values and the fields."""

    pytree.register_pytree_node(
        Outputs, tuple, lambda values, fields: Outputs((list(values), fields)), serialized_type_name=name
    )

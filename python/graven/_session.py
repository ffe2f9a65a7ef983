"""Stands in for ONNX Runtime's InferenceSession."""

import hashlib
import json
import os
import secrets
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _core, _model_cache
from ._compile import compile
from ._core import Error
from ._editing import read
from ._model import Port, load
from ._values import as_file, encode_path, is_in_memory, serialized

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_GPU_PROVIDERS = _CUDA, "TensorrtExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}

Provider = str | tuple[str, Mapping[str, Any]]


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes the path or the bytes of an ONNX model, or a ModelProto. Each is compiled once for a user.

    Of `sess_options` it reads `intra_op_num_threads`, and of a provider's options `device_id` and `use_tf32`.
    """

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: object,
    ) -> None:
        self._options = sess_options
        if is_in_memory(path_or_bytes):
            self._source: bytes | Path = serialized(path_or_bytes)
        else:
            self._source = Path(os.fsdecode(encode_path(path_or_bytes))).absolute()
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """The first that Graven has decides. A GPU that cannot be used raises graven.Error."""
        name, options = _chosen(providers or [_CPU], provider_options)
        self._signature, compiled = _cached_or_compiled(self._source)
        self._model = load(
            compiled,
            device="cpu" if name == _CPU else f"cuda:{options.get('device_id', 0)}",
            threads=getattr(self._options, "intra_op_num_threads", 0),
            tf32=str(options.get("use_tf32")) in ("1", "True"),
        )
        self._model.set_seed(secrets.randbits(64))
        self._providers = [_CPU] if name == _CPU else [_CUDA, _CPU]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, object], run_options: Any = None
    ) -> list[Any]:
        """The outputs that are named, or else all."""
        outputs = self._model.run(input_feed)
        names = output_names or [port["name"] for port in self._signature["outputs"]]
        if unknown := [name for name in names if name not in outputs]:
            raise Error(f"the model has no output named '{unknown[0]}'; it has {list(outputs)}")
        return [outputs[name] for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return [self._described(port, "inputs") for port in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._described(port, "outputs") for port in self._model.outputs]

    def _described(self, port: Port, side: str) -> NodeArg:
        """An extent that is not fixed goes by the name that the model gives it, there or in an input."""
        declared = next(each["shape"] for each in self._signature[side] if each["name"] == port.name) or []
        of_inputs = {extent for each in self._signature["inputs"] for extent in each["shape"] or ()}
        shape: list[int | str | None] = []
        for axis, extent in enumerate(port.shape):
            name = declared[axis] if len(declared) == len(port.shape) else None
            inferred = str(extent) if str(extent) in of_inputs else None
            shape.append(extent if isinstance(extent, int) else name or inferred)
        return NodeArg(port.name, f"tensor({_TYPE_NAMES.get(port.dtype.name, port.dtype.name)})", shape)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._signature["meta"])

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_session_options(self) -> Any:
        return self._options

    def disable_fallback(self) -> None:
        """There never is one."""


def _chosen(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None
) -> tuple[str, Mapping[str, Any]]:
    listed = [providers] if isinstance(providers, str) else providers
    for place, provider in enumerate(listed):
        given = provider_options[place] if provider_options else {}
        name, options = (provider, given) if isinstance(provider, str) else provider
        if name == _CPU or name in _GPU_PROVIDERS:
            return name, options
        warnings.warn(f"Graven has no {name}", stacklevel=4)
    raise Error(f"Graven has none of these providers; it has {_CPU} and {_CUDA}")


def _digest(source: bytes | Path) -> str:
    if isinstance(source, bytes):
        return hashlib.sha256(source).hexdigest()
    digest = hashlib.sha256()
    try:
        with open(source, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise Error(f"cannot read '{source}': {error.strerror}") from error
    return digest.hexdigest()


def _is_there(source: bytes | Path, name: str, digest: str) -> bool:
    """Whether the model has external data of this name and content."""
    return (
        isinstance(source, Path)
        and (source.parent / name).is_file()
        and _digest(source.parent / name) == digest
    )


def _cached_or_compiled(source: bytes | Path) -> tuple[dict[str, Any], bytes]:
    """The signature and the .gvn file. An entry of the cache is a line of JSON, then that file."""
    started, compiler, content = time.time_ns(), os.stat(_core.__file__), _digest(source)
    key = _digest(f"{_core.version} {compiler.st_size} {compiler.st_mtime_ns} {content}".encode())
    if (entry := _model_cache.fetch(key)) is not None:
        line, _, compiled = entry.partition(b"\n")
        signature = json.loads(line)
        if all(_is_there(source, name, digest) for name, digest in signature["external_data"].items()):
            return signature, compiled

    with as_file(source) as path, tempfile.TemporaryDirectory() as scratch:
        graph = read(path)
        signature = json.loads(_core.onnx_signature(encode_path(path)))
        compile(graph, Path(scratch, "model.gvn"))
        compiled = Path(scratch, "model.gvn").read_bytes()
        files = {Path(os.fsdecode(file)) for file in graph._files_read} if isinstance(source, Path) else set()
        folder = Path(path).parent
    signature["external_data"] = {
        str(file.relative_to(folder)): _digest(file) for file in files if file != source
    }
    # A file that has changed meanwhile may not be the one that was compiled.
    if all(max(file.stat().st_ctime_ns, file.lstat().st_ctime_ns) < started for file in files):
        _model_cache.store(key, json.dumps(signature).encode() + b"\n" + compiled)
    return signature, compiled

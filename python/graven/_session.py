"""Stands in for ONNX Runtime's InferenceSession."""

import os
import secrets
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ._compiled_onnx import Shapes, cached_or_compiled
from ._core import Error
from ._io_binding import DTYPES, IOBinding, OrtValue, readable, type_name
from ._model import Model, load
from ._values import encode_path, is_in_memory, serialized

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_GPU_PROVIDERS = _CUDA, "TensorrtExecutionProvider"
_REMOTE = "AzureExecutionProvider"  # ONNX Runtime lists it as available, but it runs no standard operator.
_VARIES = -1
_VARIANTS_KEPT = 4

Provider = str | tuple[str, Mapping[str, Any]]
Extent = int | str | None


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[Extent]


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

    # Packages read `_model_path`, `_model_bytes`, `_sess_options`, `_providers` and `_provider_options`, as
    # ONNX Runtime's class has them. They also subclass it, so our own attributes are private to this class.

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **_: object,
    ) -> None:
        self._sess_options = sess_options or SimpleNamespace(intra_op_num_threads=0)
        for option in ("optimized_model_filepath", "enable_profiling"):
            if getattr(sess_options, option, None):
                warnings.warn(f"Graven writes no file for the option {option}", stacklevel=2)
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if is_in_memory(path_or_bytes):
            self._model_bytes = serialized(path_or_bytes)
            self.__source: bytes | Path = self._model_bytes
        else:
            self._model_path = os.fsdecode(encode_path(path_or_bytes))
            self.__source = Path(self._model_path).absolute()
        self.__placement: dict[str, Any] = {}
        self.set_providers(providers, provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """The first that Graven has decides. A GPU that cannot be used raises graven.Error."""
        name, options = _chosen(providers or [_CPU], provider_options)
        device_id, tf32 = options.get("device_id") or 0, str(options.get("use_tf32")) in ("1", "True")
        placement = {
            "device": "cpu" if name == _CPU else f"cuda:{device_id}",
            "threads": getattr(self._sess_options, "intra_op_num_threads", 0),
            "tf32": tf32,
        }
        if placement == self.__placement:
            return
        signature, compiled = cached_or_compiled(self.__source)
        self.__model = None if compiled is None else _loaded(compiled, placement)
        self.__signature, self.__placement = signature, placement
        self.__variant = lru_cache(_VARIANTS_KEPT)(partial(_variant, self.__source, signature, placement))
        self.__ports = {side: _described(signature, side, self.__model) for side in ("inputs", "outputs")}
        self.__scalars = [port["name"] for port in signature["inputs"] if port["shape"] == []]
        on_gpu = {_CUDA: {"device_id": str(device_id), "use_tf32": str(int(tf32))}}
        self._provider_options = {_CPU: {}} if name == _CPU else {**on_gpu, _CPU: {}}
        self._providers = list(self._provider_options)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, object], run_options: Any = None
    ) -> list[Any]:
        """The outputs that are named, or else all."""
        names = self.__checked(output_names or [port.name for port in self.__ports["outputs"]])
        outputs = self.__run(input_feed, Model.run)
        return [outputs[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, object],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return [OrtValue.of(array) for array in self.run(output_names, input_dict_ort_values)]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`. The error is empty after a success."""

        def run_and_report(feed: Mapping[str, object]) -> None:
            try:
                outputs, failure = self.run(output_names, feed), ""
            except Exception as error:
                outputs, failure = [], str(error)
            callback(outputs, user_data, failure)

        threading.Thread(target=run_and_report, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    @property
    def _sess(self) -> NoReturn:
        """What ONNX Runtime's own IOBinding asks of a session."""
        raise AttributeError("this session is Graven's; also set onnxruntime.IOBinding = graven.IOBinding")

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        """Returns once the outputs are written. A GPU first ends the work on CUDA's default stream."""
        if not self.__checked(list(iobinding._outputs)):
            raise Error("no output is bound")
        stream = None if self._providers == [_CPU] else 0
        self.__run(
            iobinding._inputs, lambda model, feed: model._run(feed, stream, iobinding._place, waits=True)
        )

    def __checked(self, names: Sequence[str]) -> Sequence[str]:
        known = [port.name for port in self.__ports["outputs"]]
        if unknown := set(names).difference(known):
            raise Error(f"the model has no output named '{min(unknown)}'; it has {known}")
        return names

    def __run(
        self, given: Mapping[str, Any], run: Callable[[Model, dict[str, object]], dict[str, Any]]
    ) -> dict[str, Any]:
        """ONNX Runtime holds a feed only to the numbers in its declared shapes, and models rely on that."""
        feed = {name: readable(value) for name, value in given.items()}
        for name in self.__scalars:
            if isinstance(value := feed.get(name), np.ndarray | list) and np.size(value) == 1:
                feed[name] = value.reshape(()) if isinstance(value, np.ndarray) else np.asarray(value).item()
        if self.__model is None:
            if missing := [port.name for port in self.__ports["inputs"] if port.name not in feed]:
                raise Error(f"the input '{missing[0]}' has no value")
            return run(self.__variant(_undeclared_shapes(self.__signature, given)), feed)
        try:
            return run(self.__model, feed)
        except Error as refusal:
            if not (shapes := _undeclared_shapes(self.__signature, given)):
                raise
            try:
                return run(self.__variant(shapes), feed)
            except Error as error:
                raise Error(f"{refusal}; and where those extents may differ, {error}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(port.name, port.type, list(port.shape)) for port in self.__ports["inputs"]]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(port.name, port.type, list(port.shape)) for port in self.__ports["outputs"]]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Weights are compiled in, so there are none."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        meta = self.__signature["meta"]
        return ModelMetadata(**meta | {"custom_metadata_map": dict(meta["custom_metadata_map"])})

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def get_session_options(self) -> Any:
        return self._sess_options

    def end_profiling(self) -> str:
        """The name of no file, as when ONNX Runtime is not profiling."""
        return ""

    def disable_fallback(self) -> None:
        """There never is one."""

    enable_fallback = disable_fallback


def _chosen(
    providers: Sequence[Provider], provider_options: Sequence[Mapping[str, Any]] | None
) -> tuple[str, Mapping[str, Any]]:
    listed = [providers] if isinstance(providers, str) else providers
    for place, provider in enumerate(listed):
        given = provider_options[place] if provider_options else {}
        name, options = (provider, given) if isinstance(provider, str) else provider
        if name == _CPU or name in _GPU_PROVIDERS:
            return name, options
        if name != _REMOTE:
            warnings.warn(f"Graven has no {name}", stacklevel=4)
    raise Error(f"Graven has none of these providers; it has {_CPU} and {_CUDA}")


def _loaded(compiled: bytes, placement: Mapping[str, Any]) -> Model:
    model = load(compiled, **placement)
    model.set_seed(secrets.randbits(64))
    return model


def _variant(
    source: bytes | Path, first: Mapping[str, Any], placement: Mapping[str, Any], shapes: Shapes
) -> Model:
    signature, compiled = cached_or_compiled(source, shapes)
    has_same_weights = first["external_data"].items() <= signature["external_data"].items()
    if compiled is None or signature["digest"] != first["digest"] or not has_same_weights:
        raise Error("the model must be compiled again, but its file has changed")
    return _loaded(compiled, placement)


def _shape_of(value: Any) -> tuple[int, ...]:
    shape = value.shape if hasattr(value, "shape") else np.shape(value)
    return tuple(shape() if callable(shape) else shape)


def _undeclared_shapes(signature: Mapping[str, Any], feed: Mapping[str, object]) -> Shapes:
    """Of the inputs that declare no rank, or that give a named extent another value than it has before."""
    values: dict[str, int] = {}
    shapes = []
    for port in (port for port in signature["inputs"] if port["name"] in feed):
        declared, actual = port["shape"], _shape_of(feed[port["name"]])
        if declared is None:
            shapes.append((port["name"], (_VARIES,) * len(actual)))
        elif len(declared) == len(actual):
            named = [(name, value) for name, value in zip(declared, actual, strict=True) if _is_name(name)]
            known = dict(reversed(named)) | values
            if all(known[name] == value for name, value in named):
                values = known
            else:
                shapes.append((port["name"], tuple(x if isinstance(x, int) else _VARIES for x in declared)))
    return tuple(shapes)


def _is_name(extent: Extent) -> bool:
    """The importer takes the others as varying on their own."""
    return isinstance(extent, str) and extent not in ("?", "None", "-1")


def _described(signature: Mapping[str, Any], side: str, model: Model | None) -> list[NodeArg]:
    """An extent that is not fixed goes by the name that the model gives it, there or in an input."""
    declared = {port["name"]: port for port in signature[side]}
    if model is None:
        return [
            NodeArg(name, type_name(DTYPES.get(port["type"], "undefined")), port["shape"] or [])
            for name, port in declared.items()
        ]
    of_inputs = {extent for port in signature["inputs"] for extent in port["shape"] or ()}
    ports = []
    for port in getattr(model, side):
        names = declared[port.name]["shape"] or []
        shape: list[Extent] = []
        for axis, extent in enumerate(port.shape):
            name = names[axis] if len(names) == len(port.shape) else None
            inferred = str(extent) if str(extent) in of_inputs else None
            shape.append(extent if isinstance(extent, int) else name or inferred)
        ports.append(NodeArg(port.name, type_name(port.dtype.name), shape))
    return ports

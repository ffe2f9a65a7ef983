"""Graven behind the interface of onnx.backend. It needs the onnx package.

A model or an input that Graven does not take raises graven.Error. Any other exception is a failure.
"""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from . import Error, Model, _core, compile, load

__all__ = ["GravenBackend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

Arrays = dict[str, NDArray[Any]]


class PreparedModel(BackendRep):
    """Compiled on its first run, and again whenever an input that decides a shape changes."""

    def __init__(self, model: onnx.ModelProto, device: str, threads: int, options: dict[str, Any]) -> None:
        weights = {tensor.name for tensor in model.graph.initializer}
        self._inputs = [value for value in model.graph.input if value.name not in weights]
        self._output_names = [value.name for value in model.graph.output]
        self._onnx = model.SerializeToString()
        self._device, self._threads, self._options = device, threads, options
        self._model: Model | None = None
        self.frozen: Arrays = {}

    def run(self, inputs: Sequence[object] | Mapping[str, object], **_: object) -> tuple[Any, ...]:
        values = self._by_name([inputs] if isinstance(inputs, np.ndarray) else inputs)
        if self._model is None or not self._fits(self._model, values):
            self._model = self._compile_with_fewest_frozen(values)
        outputs = self._model.run({name: value for name, value in values.items() if name not in self.frozen})
        return namedtupledict("Outputs", self._output_names)(*(outputs[name] for name in self._output_names))

    def _by_name(self, inputs: Sequence[object] | Mapping[str, object]) -> dict[str, Any]:
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(self._inputs):
                raise Error(f"the model takes {len(self._inputs)} inputs, not {len(inputs)}")
            inputs = {port.name: value for port, value in zip(self._inputs, inputs, strict=True)}
        return {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in inputs.items()}

    def _unranked_shapes(self, values: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
        names = {port.name for port in self._inputs if not port.type.tensor_type.HasField("shape")}
        return {name: x.shape for name, x in values.items() if name in names and isinstance(x, np.ndarray)}

    def _fits(self, model: Model, values: Mapping[str, Any]) -> bool:
        shapes = self._unranked_shapes(values)
        return all(shapes.get(port.name, port.shape) == port.shape for port in model.inputs) and all(
            np.array_equal(values.get(name, []), value) for name, value in self.frozen.items()
        )

    def _compile(self, values: Mapping[str, Any], names: list[str]) -> Model:
        frozen = {name: values[name].copy() for name in names}
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "model.gvn")
            compile(self._onnx, output, freeze=frozen, shapes=self._unranked_shapes(values), **self._options)
            model = load(output, device=self._device, threads=self._threads)
        self.frozen = frozen
        return model

    def _compile_with_fewest_frozen(self, values: Mapping[str, Any]) -> Model:
        """Shapes, axes and scales are scalars or vectors. All are frozen, then thawed where that compiles."""
        try:
            return self._compile(values, [])
        except Error as refusal:
            candidates = [name for name, x in values.items() if isinstance(x, np.ndarray) and x.ndim <= 1]
            if "--freeze" not in str(refusal) or not candidates:
                raise
        model = self._compile(values, candidates)
        for name in candidates:
            try:
                model = self._compile(values, [other for other in self.frozen if other != name])
            except Error:
                continue
        return model


class GravenBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """The options are `threads` and those of graven.compile."""
        return PreparedModel(model, device.lower(), options.pop("threads", 0), options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: object = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        values = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in values.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", options.pop("opset_version", _core.onnx_opsets[1]))
        model = helper.make_model(helper.make_graph([node], "node", declared, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(values)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        identity = onnx.parser.parse_model('<opset_import: ["" : 20]> g (float x) => (float x) {}')
        try:
            cls.prepare(identity, device, threads=1).run([np.float32(0)])
        except Error:
            return False
        return True


prepare = GravenBackend.prepare
run_node = GravenBackend.run_node
run_model = GravenBackend.run_model
supports_device = GravenBackend.supports_device
is_compatible = GravenBackend.is_compatible

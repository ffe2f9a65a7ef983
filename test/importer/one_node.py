"""Runs small graphs both with fixed and with symbolic shapes, with and without passes."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from graven import backend

GPU = pytest.param(
    "cuda", marks=pytest.mark.skipif(not backend.supports_device("cuda"), reason="needs a GPU")
)
on_every_device = pytest.mark.parametrize("device", ["cpu", "reference", GPU])


class Fed:
    """Marks an operand as an input of the model. Its `fixed` axes are never symbolic."""

    def __init__(self, value, *fixed):
        self.value, self.fixed = value, fixed

    def port(self, name, symbolic):
        shape = [
            f"{name}_{axis}" if symbolic and axis not in self.fixed else extent
            for axis, extent in enumerate(self.value.shape)
        ]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.value.dtype), shape)


class Node:
    """An operand is Fed, a constant, or None for an absent one."""

    def __init__(self, op, *operands, opset=21, outputs=1, **attributes):
        self.opset = opset
        names = ["" if operand is None else f"x{index}" for index, operand in enumerate(operands)]
        self.operands = {name: operand for name, operand in zip(names, operands, strict=True) if name}
        self.proto = helper.make_node(op, names, [f"y{index}" for index in range(outputs)], **attributes)
        self.feeds = {name: x.value for name, x in self.operands.items() if isinstance(x, Fed)}

    def model(self, symbolic=False):
        graph = helper.make_graph(
            [self.proto],
            "one_node",
            [self.operands[name].port(name, symbolic) for name in self.feeds],
            [helper.make_empty_tensor_value_info(name) for name in self.proto.output if name],
            [
                numpy_helper.from_array(np.asarray(x), k)
                for k, x in self.operands.items()
                if k not in self.feeds
            ],
        )
        opsets = {self.proto.domain: 1, "": self.opset}
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*item) for item in opsets.items()], ir_version=10
        )

    def run(self, device="cpu", **options):
        return backend.prepare(self.model(), device, threads=1, **options).run(self.feeds)

    def reference(self, outputs):
        """The first outputs, as ONNX's reference implementation computes them."""
        model = self.model()
        del model.graph.output[outputs:], model.graph.node[0].output[outputs:]
        return ReferenceEvaluator(model).run(None, self.feeds)

    def check(self, *expected):
        """Without `expected`, ONNX's reference implementation is the oracle."""
        expected = expected or self.reference(len(self.proto.output))
        for symbolic in (False, True):
            check_model(self.model(symbolic), self.feeds, *expected)


def check_model(model, feeds, *expected):
    for options in ({}, {"passes": False}):
        prepared = backend.prepare(model, threads=2, **options)
        for actual, wanted in zip(prepared.run(feeds), expected, strict=True):
            assert actual.shape == np.shape(wanted)
            np.testing.assert_allclose(actual, wanted, rtol=1e-4, atol=1e-5)
        assert not prepared.frozen

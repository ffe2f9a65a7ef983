"""Compiles a function or a module, and compares it with eager PyTorch."""

import tempfile
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

import graven


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(hash(shape) % 2**32))


def compiled(model, **options):
    with tempfile.TemporaryDirectory() as folder:
        graven.compile(model, Path(folder) / "model.gvn", **options)
        return graven.load(Path(folder) / "model.gvn", threads=1)


def run(model, *inputs):
    outputs = model.run({port.name: value for port, value in zip(model.inputs, inputs, strict=True)})
    return [torch.from_numpy(value) for value in outputs.values()]


def check(function, *cases, tolerance=1e-5):
    """A case is a tensor or a tuple of them. The first is traced, and extents in which others differ vary."""
    module = function.eval() if isinstance(function, torch.nn.Module) else Function(function)
    cases = [case if isinstance(case, tuple) else (case,) for case in cases]
    dynamic = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis in range(x[0].ndim) if len({y.shape[axis] for y in x}) > 1}
        for x in zip(*cases, strict=True)
    )
    model = compiled(
        module,
        example_inputs=cases[0],
        dynamic_shapes=(dynamic,) if isinstance(module, Function) else dynamic,
    )
    for case in cases:
        with torch.no_grad():
            expected = [torch.as_tensor(each) for each in pytree.tree_leaves(module(*case))]
        torch.testing.assert_close(
            run(model, *case), expected, rtol=tolerance, atol=tolerance, equal_nan=True
        )
    return model

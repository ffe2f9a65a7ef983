import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from against_eager import Function, check, compiled, randn, run
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

import graven

Pair = namedtuple("Pair", "low high")


class Structured(nn.Module):
    def forward(self, input, extras, factor=2, *, Mask):
        total = input * factor + extras["bias"][0] * Mask
        return {"logits": total, "range": Pair(total.min(), total.max()), "nothing": None, "all": [total]}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.Flatten(), nn.Linear(16, 2))


def test_ports_are_named_after_arguments_and_fields():
    x = randn(1, 3)
    inputs = {"extras": {"bias": [x]}, "factor": 3, "input": x, "Mask": x}
    shapes = {
        "input": {0: "batch"},
        "extras": {"bias": [{0: "batch"}]},
        "factor": None,
        "Mask": ["batch", None],
    }
    model = compiled(Structured(), example_inputs=inputs, dynamic_shapes=shapes)
    assert [(port.name, str(port.shape)) for port in model.inputs] == [
        (name, "(batch, 3)") for name in ("extras.bias.0", "input", "Mask")
    ]
    assert [port.name for port in model.outputs] == ["logits", "range.low", "range.high", "all.0"]
    a, b, c = randn(1, 3), randn(1, 3) + 1, randn(1, 3) - 1
    torch.testing.assert_close(run(model, b, a, c)[0], a * 3 + b * c)


def test_a_module_is_traced_for_evaluation_and_keeps_its_mode():
    module, x = network(), randn(2, 3, 4, 4)
    model = compiled(module, example_inputs=x)
    assert module.training
    assert model.state() == {}
    torch.testing.assert_close(run(model, x)[0], module.eval()(x))


def test_programs_and_files(tmp_path):
    module, x = network().eval(), randn(5, 3, 4, 4)
    program = torch.export.export(module, (randn(2, 3, 4, 4),), dynamic_shapes=({0: Dim("batch")},))
    path, output = tmp_path / "model.pt2", tmp_path / "model.gvn"
    torch.export.save(program, path)
    command = [sys.executable, "-m", "graven", "compile", path, "-o", output, "--shape", "input=5x3x4x4"]
    subprocess.run(command, check=True, cwd=graven.__path__[0] + "/..")
    assert graven.load(output).inputs[0].shape == (5, 3, 4, 4)
    for model in (compiled(program), compiled(path), graven.load(output)):
        torch.testing.assert_close(run(model, x)[0], module(x))
    with pytest.raises(graven.Error, match=r"model\.pt2"):
        graven.compile(path, path)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(graven.Error, match="cannot load"):
        compiled(path)


def test_a_file_loads_without_the_class_of_its_outputs(tmp_path):
    @dataclass
    class Scores:
        logits: torch.Tensor
        absent: None = None

    torch.export.register_dataclass(Scores, serialized_type_name="elsewhere.Scores")
    torch.export.save(
        torch.export.export(Function(lambda x: Scores(x + 1)), (randn(2),)), tmp_path / "model.pt2"
    )
    del torch.utils._pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE["elsewhere.Scores"]
    assert [port.name for port in compiled(tmp_path / "model.pt2").outputs] == ["logits"]


def test_shapes_and_values_can_be_fixed():
    module, x = Function(lambda a, b: a * b), randn(2, 3)
    options = {"example_inputs": (x, x[0]), "dynamic_shapes": (({0: "rows"}, None),)}
    model = compiled(module, **options, shapes={"rows": 4}, freeze={"inputs_1": np.ones(3)})
    assert [port.shape for port in model.inputs] == [(4, 3)]
    torch.testing.assert_close(run(model, randn(4, 3))[0], randn(4, 3))
    with pytest.raises(graven.Error, match=r"no input named 'batch'.*\['rows'\]"):
        compiled(module, **options, shapes={"batch": 4})


def test_sizes_that_the_trace_does_not_hold_for_are_refused(tmp_path):
    class Branching(nn.Module):
        def forward(self, x, y):
            return x + 1 if x.shape[0] % 3 == 0 and x.shape[0] < 10 else x, y.sum()

    shapes = ({0: Dim.DYNAMIC}, {0: 2 * Dim("half")})
    program = torch.export.export(Branching(), (randn(6), randn(4)), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    for model in (compiled(program), compiled(tmp_path / "model.pt2")):
        torch.testing.assert_close(run(model, randn(9), randn(8))[0], randn(9) + 1)
        for x, y, cause in [(7, 4, "% 3 == 0"), (12, 4, "<= 9|< 10"), (6, 5, r"y\[0\] must be")]:
            with pytest.raises(graven.Error, match=cause):
                run(model, randn(x), randn(y))


def test_sizes_vary_where_pytorch_would_fix_them():
    theta = randn(1, 2, 3)

    def spread(x):
        rows, columns = x.shape
        return [
            *(torch.as_tensor([rows, columns]), torch.linspace(0.5, columns - 0.5, columns)),
            *(nn.functional.one_hot(x.argmax(1), columns), x.take_along_dim(x[:1].argsort(1), 1)),
            nn.functional.affine_grid(theta, (1, 1, rows, columns), align_corners=False),
        ]

    check(spread, randn(4, 6), randn(3, 9), randn(1, 1))


def test_pytorch_computes_what_follows_from_fixed_weights_alone():
    layer = nn.utils.parametrizations.orthogonal(nn.Linear(4, 4), orthogonal_map="matrix_exp")
    window = Function(lambda x: (x * torch.kaiser_window(4))[:, torch.triu_indices(4, 4, 1)[1]])
    check(nn.Sequential(layer, window), randn(2, 4), randn(3, 4))
    with pytest.raises(graven.Error, match=r"linalg_matrix_exp\.default: the operator is not supported"):
        graven.read(layer, example_inputs=randn(2, 4), trainable="*")


def test_an_integer_argument_may_vary():
    class Filled(nn.Module):
        def forward(self, x, length):
            return x.repeat(length) + length

    model = compiled(Filled(), example_inputs=(randn(2), 3), dynamic_shapes=(None, Dim.DYNAMIC))
    torch.testing.assert_close(run(model, randn(2), 5)[0], randn(2).repeat(5) + 5)


def test_changed_buffers_are_states_and_changed_inputs_are_outputs():
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("history", torch.zeros(3, 2))
            self.register_buffer("steps", torch.tensor(0), persistent=False)

        def forward(self, x):
            self.history.index_copy_(0, (self.steps % 3)[None], x[None])
            self.steps += 1
            x.neg_()
            return self.history.sum(0)

    module = Accumulator()
    model = compiled(module, example_inputs=randn(2))
    assert [port.name for port in model.outputs] == ["output", "x.updated"]
    for step in range(5):
        x = randn(2) + step
        total, updated = run(model, x)
        torch.testing.assert_close([total, updated], [module(x), x])
    assert model.state()["steps"] == 5


def test_a_change_that_only_the_first_call_makes_is_refused():
    class Rescaling(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.is_rescaled = False

        def forward(self, x):
            if not self.is_rescaled:
                with torch.no_grad():
                    self.weight.div_(2)
                self.is_rescaled = True
            return super().forward(x)

    module, x = nn.Sequential(Rescaling()), randn(2)
    with pytest.raises(graven.Error, match=r"'0\.weight' and sets the attribute '0\.is_rescaled'"):
        compiled(module, example_inputs=x)
    expected = module(x)
    model = compiled(module, example_inputs=x)
    torch.testing.assert_close([run(model, x)[0] for _ in range(2)], [expected, expected])


def test_branches_and_loops():
    layer = nn.Linear(3, 3)

    class Control(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer.requires_grad_(False)

        def forward(self, x):
            by_data = torch.cond(x.sum() > 0, lambda y: self.layer(y), lambda y: y.cos(), (x,))
            by_size = torch.cond(x.shape[0] > 3, lambda y: y[1:] * 2, lambda y: y - 1, (x,))
            halved = while_loop(
                lambda n, y: y.abs().max() > 1, lambda n, y: (n + 1, y / 2), (torch.tensor(0), x)
            )
            sums = scan(lambda total, row: (total + row, total * row), torch.zeros(3), x)
            return by_data, by_size, halved, sums

    check(Control(), randn(4, 3).abs() * 9, -randn(2, 3).abs() / 9)


def test_one_report_lists_every_gap():
    def gaps(x):
        indices = nn.functional.adaptive_max_pool2d(x[None], 2, return_indices=True)[1]
        return torch.special.i1(x.i0().i0()) + 1, indices

    with pytest.raises(graven.Error) as refusal:
        compiled(Function(gaps), example_inputs=randn(3, 3))
    assert str(refusal.value).splitlines() == [
        "cannot import the PyTorch program:",
        "  aten.i0.default: the operator is not supported (2 times, first at node 'i0')",
        "  aten.special_i1.default: the operator is not supported (at node 'special_i1')",
        "  aten.adaptive_max_pool2d.default: the indices of the maxima are not supported"
        " (at node 'adaptive_max_pool2d')",
    ]


def test_training_matches_pytorch_with_the_parameters_under_their_names():
    module, x = network(), randn(4, 3, 4, 4)
    module.extend([nn.Linear(2, 2), nn.Linear(2, 2)])
    module[6].weight = module[5].weight
    module[0].bias.requires_grad_(False)
    graph = graven.read(module, example_inputs=x, trainable=["*.weight", "[1-6].bias"], training=True)
    loss = (graph.outputs["output"] ** 2).mean()
    graph.output("loss", loss)
    graven.train.sgd(loss, graph.parameters, 0.1)
    step, optimizer = compiled(graph), torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        expected = module(x).square().mean()
        expected.backward()
        optimizer.step()
        torch.testing.assert_close(run(step, x)[1], expected)
    state = {name: torch.from_numpy(value) for name, value in step.state().items()}
    shared_or_fixed = "6.weight", "0.bias"
    torch.testing.assert_close(
        state, {k: v for k, v in module.state_dict().items() if k not in shared_or_fixed}
    )


def test_gradients_stop_where_they_do_in_pytorch():
    class Stopping(nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.table = nn.Parameter(randn(2)), nn.Embedding(3, 2, padding_idx=1)

        def forward(self, ids):
            with torch.no_grad():
                fixed = self.gain * 3
            return (self.table(ids) * (fixed * self.gain + self.gain.detach())).sum()

    module, ids = Stopping(), torch.tensor([0, 1, 1, 2])
    with torch.no_grad():
        graph = graven.read(module, example_inputs=ids, trainable="*")
    for name, gradient in zip(
        graph.parameters, graven.grad(graph.outputs["output"], graph.parameters.values()), strict=True
    ):
        graph.output(name, gradient)
    expected = torch.autograd.grad(module(ids), list(module.parameters()))
    torch.testing.assert_close(run(compiled(graph), ids)[1:], list(expected))


def test_cutting_at_a_module_needs_nothing_after_it():
    module, x = nn.Sequential(network(), Function(torch.i0)).eval(), randn(2, 3, 4, 4)
    graph = graven.read(module, example_inputs=x, outputs=["0.2", "0"])
    torch.testing.assert_close(run(compiled(graph), x), [module[0][:3](x), module[0](x)])
    assert graph.tensor("0.4.weight").shape == (2, 16)
    with pytest.raises(graven.Error, match="no tensor named"):
        graven.read(module[0], example_inputs=x, outputs="7")


def test_constants_share_the_memory_of_the_weights():
    layer, x = nn.Linear(100, 100, bias=False), randn(1, 100)
    graph = graven.read(layer, example_inputs=x)
    nn.init.eye_(layer.weight)
    del layer
    torch.testing.assert_close(run(compiled(graph), x)[0], x)


def doubled_if_even(x):
    return x * 2 if x.shape[0] % 2 == 0 else x


class Positional(nn.Module):
    def forward(self, y, *rest):
        return doubled_if_even(rest[1]["x"]) + y + rest[0]


class Keywords(nn.Module):
    def forward(self, y, **rest):
        return doubled_if_even(rest["x"]) + y


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("by_keyword", [False, True])
def test_guards_hold_however_they_name_an_input(strict, by_keyword, tmp_path):
    if by_keyword and torch.__version__ < "2.16":
        pytest.skip("older releases of PyTorch cannot export **kwargs with dynamic shapes")
    one, x, shapes = torch.ones(1), torch.ones(4), torch.export.ShapesCollection()
    shapes[x] = {0: Dim.AUTO}
    export = partial(torch.export.export, dynamic_shapes=shapes, strict=strict)
    if by_keyword:
        program = export(Keywords(), (one,), {"x": x})
    else:
        program = export(Positional(), (one, torch.zeros(1), {"x": x}))
    graven.compile(program, tmp_path / "m.gvn")
    model = graven.load(tmp_path / "m.gvn")
    others = {port.name: one if port.name == "y" else one * 0 for port in model.inputs[:-1]}
    assert model.run(others | {model.inputs[-1].name: torch.ones(6)})["output"].tolist() == [3] * 6
    with pytest.raises(graven.Error, match=r"exported for .* % 2 == 0"):
        model.run(others | {model.inputs[-1].name: torch.ones(5)})

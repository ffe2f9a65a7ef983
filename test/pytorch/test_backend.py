import pytest
import torch
from against_eager import randn
from torch import nn

import graven
import graven.pytorch
from graven.pytorch._compiled_graph import CompiledGraph


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """The models that have been compiled."""
    torch.compiler.reset()
    torch.manual_seed(0)
    models, load = [], CompiledGraph._load
    monkeypatch.setattr(CompiledGraph, "_load", lambda *given: models.append(load(*given)) or models[-1])
    with torch.no_grad():
        yield models


def network():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 1)).eval()


def test_dynamic_shapes_compile_once(builds):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    fast = torch.compile(layer, backend="graven", dynamic=True)
    for x in (randn(2, 5, 16), randn(3, 9, 16), randn(4, 7, 16)):
        torch.testing.assert_close(fast(x), layer(x))
    assert len(builds) == 1


def test_what_only_dynamo_puts_into_a_graph():
    def function(x):
        resized = nn.functional.interpolate(x, size=(5, 5), mode="bilinear", align_corners=True)
        return resized.clone().addcmul_(resized, resized, value=2), x[..., :3, :3].inverse()

    fast = torch.compile(function, backend="graven", dynamic=True)
    for x in (randn(2, 2, 6, 7), randn(2, 2, 9, 8)):
        torch.testing.assert_close(fast(x), function(x), rtol=1e-4, atol=1e-4)


def test_the_fast_paths_of_attention_layers_with_masks():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True).eval()

    def both(x, padding, causal):
        return layer(x, causal, padding), layer.self_attn(x, x, x, key_padding_mask=padding)

    inputs = randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [2]]), torch.ones(4, 4).triu(1).bool()
    torch.testing.assert_close(torch.compile(both, backend="graven")(*inputs), both(*inputs))


def test_changed_weights_are_noticed(builds):
    module, x = network(), randn(2, 3, 5, 5)
    fast = torch.compile(module, backend="graven")
    changes = [
        lambda: None,
        lambda: module[0].weight.mul_(2),
        lambda: module[3].weight.data[0, 0].fill_(3),
        lambda: module[1].running_mean.add_(1),
        lambda: setattr(module[0], "bias", nn.Parameter(randn(4))),
        lambda: setattr(module[3].bias, "data", randn(2)),
        lambda: module.load_state_dict(network().state_dict()),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            torch.testing.assert_close(fast(x), module(x))
        assert len(builds) == count
    array = module[3].bias.numpy()
    for _ in range(5):
        array += 1
        torch.testing.assert_close(fast(x), module(x))
    assert len(builds) == len(changes) + 2  # By then the bias is an input.


def test_weights_in_foreign_memory_warn_unless_they_go_unchecked(builds, recwarn):
    layer, x = nn.Linear(600, 600), randn(1, 600)
    layer.weight.data = torch.from_numpy(layer.weight.numpy())
    for checks in (False, True):
        torch.testing.assert_close(
            torch.compile(layer, backend="graven", options={"check_weights": checks})(x), layer(x)
        )
        assert any("every call reads them" in str(each.message) for each in recwarn) == checks


def test_graph_breaks_and_modules_that_share_their_code(builds):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            turned = self.first(x).t().sin()
            torch._dynamo.graph_break()
            return self.second(turned.t().view(-1, 4)) + x

    module, x = nn.Sequential(Block(), Block()), randn(3, 4)
    fast = torch.compile(module, backend="graven")
    torch.testing.assert_close(fast(x), module(x))
    made = len(builds)
    torch.testing.assert_close(fast(x), module(x))
    assert len(builds) == made
    assert module[1].calls == 4


def test_nothing_is_copied_and_strides_are_kept(monkeypatch):
    seen, run = [], graven.Model.run
    monkeypatch.setattr(
        graven.Model,
        "run",
        lambda *given, **options: seen.append((given[1], run(*given, **options))) or seen[-1][1],
    )
    module, x = network(), randn(2, 3, 5, 5).contiguous(memory_format=torch.channels_last)
    y = torch.compile(module, backend="graven")(x)
    torch.testing.assert_close(y, module(x), check_stride=True)
    ((inputs, outputs),) = seen
    assert [each.data_ptr() for each in inputs.values()] == [x.data_ptr()]
    assert [each.data_ptr() for each in outputs.values()] == [y.data_ptr()]


def test_results_are_the_callers_own():
    @torch.compile(backend="graven")
    def several(x):
        return x.clone(), x + 1, x + 1, torch.ones(3)

    x = randn(3)
    for _ in range(2):
        for result, expected in zip(several(x), (x, x + 1, x + 1, torch.ones(3)), strict=True):
            torch.testing.assert_close(result, expected)
            result.zero_()
    assert x.all()


@pytest.mark.parametrize("has_gradients", [False, True])
def test_views_share_their_memory_as_in_eager_mode(has_gradients):
    def views(x):
        y = x.t().sin()
        return *x.chunk(2, 1), x[1:].t(), y, y[1:, x.shape[0] // 2 :], *(x + 1).split(2, 1)

    fast = torch.compile(views, backend="graven", dynamic=True)
    for x in (randn(5, 4)[2:], randn(7, 4)[1:]):
        with torch.set_grad_enabled(has_gradients):
            results = fast(x.requires_grad_(has_gradients))
        torch.testing.assert_close(results, views(x), check_stride=True)
        assert (results[0].data_ptr(), results[3][1, len(x) // 2].data_ptr()) == (
            x.data_ptr(),
            results[4].data_ptr(),
        )


def test_numbers_strided_inputs_and_other_types():
    def mixed(x, length, factor):
        x[0] += 1
        return x[:, :length] * factor, x.bfloat16() * 2, torch.fft.rfft(x), length + 1

    fast = torch.compile(mixed, backend="graven")
    for length, factor in ((2, 0.5), (3, 1.5), (4, 2.5)):
        ours, theirs = randn(3, 12)[:, ::2], randn(3, 12)[:, ::2]
        torch.testing.assert_close(
            (fast(ours, length, factor), ours), (mixed(theirs, length, factor), theirs)
        )


def test_the_seed_of_pytorch_decides_random_numbers():
    noisy, x = torch.compile(lambda x: x + torch.rand_like(x), backend="graven"), randn(8)
    draws = [(torch.manual_seed(seed), noisy(x))[1] for seed in (1, 2, 1)]
    assert torch.equal(draws[0], draws[2])
    assert not torch.equal(draws[0], draws[1])


def test_a_backward_pass_is_refused():
    module, x = network(), randn(2, 3, 5, 5)
    with torch.enable_grad():
        y = torch.compile(module, backend="graven")(x)
        torch.testing.assert_close(y, module(x))
        with pytest.raises(graven.Error, match="for inference"):
            y.relu_().sum().backward()

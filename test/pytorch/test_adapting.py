import pytest
import torch
from against_eager import compiled, randn, run
from torch import nn

import graven
from graven import train


class Block(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.query, self.key, self.value, self.head = (nn.Linear(8, width) for width in (8, 8, 8, 3))
        self.norm, self.dropout = nn.LayerNorm(8), nn.Dropout(dropout)

    def forward(self, x):
        q, k, v = (
            each(x).unflatten(2, (2, 4)).transpose(1, 2) for each in (self.query, self.key, self.value)
        )
        ratio = self.dropout.p * self.training
        y = nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=ratio).transpose(1, 2).flatten(2)
        return self.head(self.norm(x + self.dropout(y) + y.square().detach()))


def test_a_lora_trains_as_in_pytorch_and_goes_back_into_the_module():
    torch.manual_seed(0)
    module, restored, x = Block().requires_grad_(False), Block(), randn(4, 5, 8)
    labels = torch.randint(3, (4, 5)).masked_fill(x[..., 0] > 1, -100)
    lora = train.LoRA(graven.read(module, example_inputs=x), ["query.*", "value.*"], rank=2, alpha=6)
    graph = lora.graph
    loss = train.cross_entropy(
        graph.outputs["output"], graph.constant(labels), ignored_label=-100, label_smoothing=0.1
    )
    train.adamw(loss, lora.parameters, train.cosine_schedule(graph, 0.02, 8), max_norm=0.1)
    graph.output("loss", loss)
    step = compiled(graph)

    factors = {name: nn.Parameter(torch.from_numpy(value)) for name, value in train.weights(step).items()}
    for name in ("query", "value"):
        a, b = factors[f"{name}.lora_A.weight"], factors[f"{name}.lora_B.weight"]
        getattr(module, name).register_forward_hook(lambda _, x, y, a=a, b=b: y + 3 * x[0] @ a.T @ b.T)
    optimizer = torch.optim.AdamW(factors.values(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    for _ in range(8):
        optimizer.zero_grad()
        expected = nn.functional.cross_entropy(module(x).transpose(1, 2), labels, label_smoothing=0.1)
        expected.backward()
        assert nn.utils.clip_grad_norm_(factors.values(), 0.1) > 0.1
        optimizer.step()
        schedule.step()
        torch.testing.assert_close(run(step, x)[1], expected)

    merged = {name: torch.from_numpy(value) for name, value in lora.merged(train.weights(step)).items()}
    restored.load_state_dict(module.state_dict() | merged)
    torch.testing.assert_close(restored(x), module(x))


def test_evaluating_and_freezing_leave_out_the_dropout_of_a_module(tmp_path):
    module, x = Block(dropout=0.5), randn(4, 5, 8)
    graph = graven.read(module, example_inputs=x, trainable="*", training=True)
    train.sgd((graph.outputs["output"] ** 2).mean(), graph.parameters, 0.1)
    step = compiled({"train": graph, "evaluate": train.evaluation(graph)})
    before = module.eval()(x)
    assert not torch.allclose(run(step, x)[0], before, atol=0.01)

    module.load_state_dict({name: torch.from_numpy(value) for name, value in train.weights(step).items()})
    assert not torch.allclose(module(x), before, atol=0.01)
    train.freeze(step, tmp_path / "frozen.gvn", "output")
    for model in (step.entry_point("evaluate"), graven.load(tmp_path / "frozen.gvn")):
        torch.testing.assert_close(run(model, x)[0], module(x))


class Noisy(nn.Module):
    def __init__(self, noise):
        super().__init__()
        self.layer, self.noise = nn.Conv2d(3, 3, 1), noise

    def forward(self, x):
        y = self.layer(x)
        return x + (self.noise(y) if self.training else y)


def per_sample(x):
    return x.new_empty(x.shape[0], 1, 1, 1)


@pytest.mark.parametrize(
    "noise",
    [
        lambda x: nn.functional.dropout2d(x, 0.3),
        lambda x: x * per_sample(x).bernoulli_(0.7).div_(0.7),  # As in timm and torchvision.
        lambda x: x.div(0.7) * (0.7 + torch.rand(per_sample(x).shape)).floor_(),  # As in transformers.
    ],
)
def test_evaluating_and_freezing_drop_no_channels_or_samples(tmp_path, capfd, noise):
    module, x = Noisy(noise), randn(16, 3, 2, 2)
    graph = graven.read(module, example_inputs=x, dynamic_shapes=({0: "n"},), trainable="*", training=True)
    train.sgd(graph.outputs["output"].mean(), graph.parameters, 0)
    step = compiled({"train": graph, "evaluate": train.evaluation(graph)})
    expected = module.eval()(x)
    assert not torch.allclose(run(step, x)[0], expected, atol=0.01)
    train.freeze(step, tmp_path / "frozen.gvn", "output")
    for model in (step.entry_point("evaluate"), graven.load(tmp_path / "frozen.gvn")):
        torch.testing.assert_close(run(model, x)[0], expected)
    assert "random" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "noise", [lambda x: x + torch.randn_like(x), lambda x: x * per_sample(x).bernoulli_(0.7).div_(0.5)]
)
def test_other_noise_stays_with_a_warning(capfd, noise):
    x = randn(16, 3, 2, 2)
    model = compiled(train.evaluation(graven.read(Noisy(noise), example_inputs=x, training=True)))
    assert "draws random numbers in evaluation too" in capfd.readouterr().err
    assert not torch.equal(run(model, x)[0], run(model, x)[0])


def test_the_norm_of_zeros_has_a_gradient():
    class Distances(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return (y[:, None] - y).norm(dim=-1).mean()

    module, x = Distances(3, 2, bias=False), randn(4, 3)
    graph = graven.read(module, example_inputs=x, trainable="*")
    graph.output("gradient", graven.grad(graph.outputs["output"], [graph.parameters["weight"]])[0])
    module(x).backward()
    torch.testing.assert_close(run(compiled(graph), x)[1], module.weight.grad)

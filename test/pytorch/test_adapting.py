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

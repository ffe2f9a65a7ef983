"""Times steps of fine-tuning in float32, beside eager PyTorch. The weights come from Hugging Face."""

import argparse
import copy
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
import transformers
from tables import print_head, print_row
from timing import interleaved_ms

import graven
from graven import train

SGD_RATE, MOMENTUM, ADAMW_RATE, MAX_NORM = 0.01, 0.9, 1e-4, 1
RANK, ALPHA = 8, 16

Step = Callable[[], float]


class Case(NamedTuple):
    graph: graven.Graph
    feeds: dict[str, torch.Tensor]
    eager_steps: list[Step]  # The fastest counts.


def loss_of(graph: graven.Graph, logits: str) -> graven.Var:
    loss = train.cross_entropy(graph.outputs[logits], graph.input("labels", ["batch"], "int64"))
    graph.output("loss", loss)
    return loss


def eager_step(
    forward: Callable[[], torch.Tensor], labels: torch.Tensor, optimizer: torch.optim.Optimizer, clips: bool
) -> Step:
    def step() -> float:
        optimizer.zero_grad()
        logits = forward()
        loss = torch.nn.functional.cross_entropy(logits, labels.to(logits.device))
        loss.backward()
        if clips:
            torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], MAX_NORM)
        optimizer.step()
        return float(loss.detach())

    return step


def resnet18(options: argparse.Namespace) -> Case:
    """All weights, with BatchNorm in training, by SGD with momentum."""
    module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    x, labels = (
        torch.randn(options.batch, 3, options.side, options.side),
        torch.randint(1000, (options.batch,)),
    )
    graph = graven.read(
        module, example_inputs=x, dynamic_shapes={"x": {0: "batch"}}, trainable="*", training=True
    )
    train.sgd(loss_of(graph, "output"), graph.parameters, SGD_RATE, momentum=MOMENTUM)

    def in_layout(layout: torch.memory_format) -> Step:
        own = copy.deepcopy(module).to(options.device, memory_format=layout)
        optimizer = torch.optim.SGD(own.parameters(), SGD_RATE, MOMENTUM)
        return eager_step(lambda: own(x.to(options.device, memory_format=layout)), labels, optimizer, False)

    return Case(
        graph,
        {"x": x, "labels": labels},
        [in_layout(torch.contiguous_format), in_layout(torch.channels_last)],
    )


def with_lora_hooks(module: torch.nn.Module, factors: Mapping[str, graven.Var]) -> list[torch.nn.Parameter]:
    """Gives what is then trained."""
    device = module.requires_grad_(False).device
    parameters = list(module.classifier.requires_grad_().parameters())
    for name, layer in module.named_modules():
        if f"{name}.lora_A.weight" in factors:
            starts = (factors[f"{name}.lora_{each}.weight"].node.value for each in "AB")
            a, b = (torch.nn.Parameter(torch.tensor(start, device=device)) for start in starts)
            layer.register_forward_hook(lambda _, x, y, a=a, b=b: y + (x[0] @ a.T * (ALPHA / RANK)) @ b.T)
            parameters += [a, b]
    return parameters


def minilm(options: argparse.Namespace, has_lora: bool) -> Case:
    """A classifier without dropout, by AdamW with clipping: all weights, or a LoRA on queries and values."""
    module = transformers.AutoModelForSequenceClassification.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2"
    )
    lengths = torch.randint(options.tokens // 2, options.tokens + 1, (options.batch, 1))
    inputs = {
        "input_ids": torch.randint(1000, 30000, (options.batch, options.tokens)),
        "attention_mask": (torch.arange(options.tokens) < lengths).long(),
    }
    labels = torch.randint(2, (options.batch,))
    extents = {name: {0: "batch", 1: "tokens"} for name in inputs}
    trainable = "classifier.*" if has_lora else "*"
    graph = graven.read(module, example_inputs=inputs, dynamic_shapes=extents, trainable=trainable)
    own = copy.deepcopy(module).to(options.device)
    parameters = list(own.parameters())
    if has_lora:
        lora = train.LoRA(graph, ["*.query.weight", "*.value.weight"], rank=RANK, alpha=ALPHA)
        graph, parameters = lora.graph, with_lora_hooks(own, lora.parameters)
    train.adamw(loss_of(graph, "logits"), graph.parameters, ADAMW_RATE, max_norm=MAX_NORM)

    def forward() -> Any:  # noqa: ANN401
        return own(**{name: value.to(options.device) for name, value in inputs.items()}).logits

    optimizer = torch.optim.AdamW(parameters, ADAMW_RATE)
    return Case(graph, {**inputs, "labels": labels}, [eager_step(forward, labels, optimizer, True)])


CASES: dict[str, Callable[[argparse.Namespace], Case]] = {
    "resnet18": resnet18,
    "minilm.lora": lambda options: minilm(options, has_lora=True),
    "minilm": lambda options: minilm(options, has_lora=False),
}


def measure(case: Case, options: argparse.Namespace) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        graven.compile(case.graph, Path(folder) / "step.gvn")
        model = graven.load(Path(folder) / "step.gvn", device=options.device, threads=options.threads)
    steps = [lambda: float(model.run(case.feeds)["loss"]), *case.eager_steps]
    losses = np.array([[step() for _ in range(2)] for step in steps])
    if not np.allclose(losses, losses[1], rtol=1e-3):
        raise SystemExit(f"the losses of the first steps differ: {losses.tolist()}")
    ours, *theirs = interleaved_ms(steps, options.seconds)
    return ours, min(theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--side", type=int, default=224, help="of the images")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    title = f"Batch {options.batch} on {options.device}, median ms, PyTorch {torch.__version__}."
    print_head(title, "Model", "Graven", "PyTorch", "Speed-up")
    for name in options.models:
        torch.manual_seed(0)
        ours, theirs = measure(CASES[name](options), options)
        print_row(name, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.2f}")


if __name__ == "__main__":
    main()

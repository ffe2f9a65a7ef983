"""Gives MiniLM a LoRA and a head beside PyTorch, and takes the merged weights back into its module.

    pip install . torch transformers safetensors
    python examples/training/lora_minilm.py FOLDER

It learns whether a made-up review is in favour. The weights come from Hugging Face.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers
from beside_pytorch import report, train_both
from numpy.typing import NDArray

import graven
from graven import train

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
STEPS, BATCH, RATE, WARMUP = 20, 16, 3e-3, 2
RANK, ALPHA = 8, 16

THINGS = ["the film", "this book", "our room at the hotel", "the soup", "her second album", "the service"]
VERDICTS = [["dull", "awful", "a waste of money", "poor"], ["superb", "lovely", "worth every penny", "good"]]

Batch = dict[str, NDArray[Any]]


def random_reviews(
    random: np.random.Generator, tokenizer: transformers.PreTrainedTokenizerBase, count: int
) -> Batch:
    praises, denies = random.integers(2, size=count), random.random(count) < 0.25
    texts = [
        f"{random.choice(THINGS)} was {'not ' * int(denied)}{random.choice(VERDICTS[praised])}"
        for praised, denied in zip(praises, denies, strict=True)
    ]
    tokens = tokenizer(texts, padding=True, return_token_type_ids=False, return_tensors="np")
    return {**tokens, "labels": praises ^ denies}


def as_tensors(batch: Batch) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(value) for name, value in batch.items() if name != "labels"}


def compile_step(module: torch.nn.Module, example: Batch, path: Path) -> train.LoRA:
    inputs = as_tensors(example)
    extents = {name: {0: "batch", 1: "tokens"} for name in inputs}
    network = graven.read(module, example_inputs=inputs, dynamic_shapes=extents, trainable="classifier.*")
    lora = train.LoRA(network, ["*.query.weight", "*.value.weight"], rank=RANK, alpha=ALPHA)
    graph = lora.graph
    loss = train.cross_entropy(graph.outputs["logits"], graph.input("labels", ["batch"], "int64"))
    train.adamw(loss, graph.parameters, train.linear_schedule(graph, RATE, STEPS, warmup=WARMUP), max_norm=1)
    graph.output("loss", loss)
    graven.compile(graph, path)
    return lora


def adapt_in_pytorch(module: torch.nn.Module, weights: Batch) -> list[torch.nn.Parameter]:
    """The same LoRA, from the same starting values. Gives all that is trained."""
    module.requires_grad_(False)
    parameters = list(module.classifier.requires_grad_().parameters())
    for name, layer in module.named_modules():
        if f"{name}.lora_A.weight" in weights:
            a, b = (torch.nn.Parameter(torch.tensor(weights[f"{name}.lora_{each}.weight"])) for each in "AB")
            layer.register_forward_hook(lambda _, x, y, a=a, b=b: y + x[0] @ a.T @ b.T * (ALPHA / RANK))
            parameters += [a, b]
    return parameters


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()  # It would say that the head is new.
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    batches = [random_reviews(random, tokenizer, BATCH) for _ in range(STEPS)]
    module = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)  # Without dropout.
    lora = compile_step(module, batches[0], folder / "step.gvn")
    step = graven.load(folder / "step.gvn")

    parameters = adapt_in_pytorch(module, train.weights(step))
    optimizer = torch.optim.AdamW(parameters, RATE)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, WARMUP, STEPS)

    def pytorch_step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = module(**as_tensors(batch), labels=torch.tensor(batch["labels"])).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()
        schedule.step()
        return float(loss.detach())

    train_both(lambda batch: float(step.run(batch)["loss"]), pytorch_step, batches)

    train.freeze(step, folder / "model.gvn", ["logits"])
    train.save_weights(step, folder / "adapter.safetensors")
    train.save_weights(lora.merged(train.weights(step)), folder / "merged.safetensors")
    fresh = random_reviews(random, tokenizer, 64)
    logits = graven.load(folder / "model.gvn").run(as_tensors(fresh))["logits"]
    print(f"{(logits.argmax(1) == fresh['labels']).sum()} of {len(logits)} new reviews are right")

    restored = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    restored.load_state_dict(safetensors.torch.load_file(folder / "merged.safetensors"), strict=False)
    report("logits", logits, restored(**as_tensors(fresh)).logits.detach().numpy(), 1e-4)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

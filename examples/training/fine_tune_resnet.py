"""Fine-tunes a pretrained ResNet-18 beside PyTorch, and takes the weights back into its module.

    pip install . torch timm safetensors scikit-image
    python examples/training/fine_tune_resnet.py FOLDER

It learns to tell which of four photographs a small crop is from. The weights come from Hugging Face.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import skimage.data
import timm
import torch
from beside_pytorch import report, train_both
from numpy.typing import NDArray

import graven
from graven import train

STEPS, BATCH, SIDE = 20, 16, 64
BODY_RATE, HEAD_RATE, MAX_NORM = 1e-5, 1e-2, 1.0
PHOTOS = [skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.coffee(), skimage.data.rocket()]

Batch = dict[str, NDArray[Any]]


def random_crops(random: np.random.Generator, count: int) -> Batch:
    labels = random.integers(len(PHOTOS), size=count)
    crops = []
    for label in labels:
        top, left = random.integers(np.subtract(PHOTOS[label].shape[:2], SIDE))
        crops.append(PHOTOS[label][top : top + SIDE, left : left + SIDE].transpose(2, 0, 1))
    return {"x": np.array(crops, np.float32) / 64 - 2, "labels": labels}


def compile_step(module: torch.nn.Module, path: Path) -> None:
    example, extents = torch.zeros(2, 3, SIDE, SIDE), {"x": {0: "batch"}}
    graph = graven.read(module, example_inputs=example, dynamic_shapes=extents, trainable="*", training=True)
    loss = train.cross_entropy(graph.outputs["output"], graph.input("labels", ["batch"], "int64"))
    gradients = train.clip_by_norm(train.gradients(loss, graph.parameters), MAX_NORM)
    decay = train.cosine_schedule(graph, 1, STEPS)
    train.adamw(gradients, train.select(graph.parameters, exclude="fc.*"), decay * BODY_RATE)
    train.adamw(gradients, train.select(graph.parameters, "fc.*"), decay * HEAD_RATE)
    graph.output("loss", loss)
    graven.compile({"train": graph, "evaluate": train.evaluation(graph, "output")}, path)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    module = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(PHOTOS))
    compile_step(module, folder / "step.gvn")
    step = graven.load(folder / "step.gvn")

    body = [value for name, value in module.named_parameters() if not name.startswith("fc.")]
    optimizer = torch.optim.AdamW(
        [{"params": body}, {"params": module.fc.parameters(), "lr": HEAD_RATE}], BODY_RATE
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)

    def pytorch_step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(
            module(torch.tensor(batch["x"])), torch.tensor(batch["labels"])
        )
        loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), MAX_NORM)
        optimizer.step()
        schedule.step()
        return float(loss.detach())

    batches = [random_crops(random, BATCH) for _ in range(STEPS)]
    train_both(lambda batch: float(step.run(batch)["loss"]), pytorch_step, batches)

    fresh = random_crops(random, 64)
    answers = step.entry_point("evaluate").run({"x": fresh["x"]})["output"].argmax(1)
    print(f"{(answers == fresh['labels']).sum()} of {len(answers)} new crops are right")

    train.freeze(step, folder / "model.gvn", ["output"])
    train.save_weights(step, folder / "model.safetensors")
    restored = timm.create_model("resnet18", num_classes=len(PHOTOS)).eval()
    restored.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
    logits = graven.load(folder / "model.gvn").run({"x": fresh["x"]})["output"]
    report("logits", logits, restored(torch.tensor(fresh["x"])).detach().numpy(), 1e-4)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

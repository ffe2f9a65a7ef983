"""Trains a CNN with BatchNorm on scikit-learn's digits, and freezes it for the C example.

pip install . scikit-learn
python examples/training/train_digits.py digits.gvn [--device cuda]
scripts/build digits && build/bin/digits digits.gvn examples/digits/samples.txt
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

import graven
from graven import ops, train

HELD_OUT = 360
BATCH = 32
EPOCHS = 10


def training_step(random: np.random.Generator) -> graven.Graph:
    graph = graven.Graph()
    parameters: list[graven.Var] = []

    def parameter(name: str, value: NDArray[Any]) -> graven.Var:
        parameters.append(graph.state(name, value.astype(np.float32)))
        return parameters[-1]

    def block(name: str, x: graven.Var, inputs: int, outputs: int) -> graven.Var:
        filters = parameter(
            f"{name}.filters", random.normal(0, (9 * inputs) ** -0.5, (outputs, inputs, 3, 3))
        )
        gamma, beta = (
            parameter(f"{name}.gamma", np.ones(outputs)),
            parameter(f"{name}.beta", np.zeros(outputs)),
        )
        y: graven.Var = ops.relu(
            train.batch_norm(ops.convolution(x, filters, pad_mode="same_upper"), gamma, beta, name)
        )
        return y

    x = block("second", block("first", graph.input("images", ["batch", 1, 8, 8]), 1, 16), 16, 32)
    features = ops.pooling(x, window=[2, 2], strides=[2, 2]).reshape("batch", 512)
    logits = features @ parameter("weights", random.normal(0, 0.02, (512, 10))) + parameter(
        "bias", np.zeros(10)
    )
    loss = train.cross_entropy(logits, graph.input("labels", ["batch"], "int64"))
    train.adam(loss, parameters, 2e-3)
    graph.output("loss", loss)
    graph.output("probabilities", ops.softmax(logits))
    return graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", help="the .gvn file for inference")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    random = np.random.default_rng(0)
    digits = load_digits()
    images, labels = digits.images[:, None].astype(np.float32), digits.target.astype(np.int64)
    held_out, training = np.split(random.permutation(len(labels)), [HELD_OUT])
    with tempfile.TemporaryDirectory() as folder:
        graven.compile(training_step(random), Path(folder) / "step.gvn")
        step = graven.load(Path(folder) / "step.gvn", device=options.device)
    for epoch in range(EPOCHS):
        batches = np.array_split(random.permutation(training), len(training) // BATCH)
        losses = [step.run({"images": images[batch], "labels": labels[batch]})["loss"] for batch in batches]
        print(f"\repoch {epoch + 1} of {EPOCHS}: loss {np.mean(losses):.4f}", end="", file=sys.stderr)
    print(file=sys.stderr)

    train.freeze(step, options.output, ["probabilities"])
    answers = graven.load(options.output, device=options.device).run({"images": images[held_out]})
    right = np.count_nonzero(answers["probabilities"].argmax(1) == labels[held_out])
    print(f"{right} of {HELD_OUT} held-out images are right")


if __name__ == "__main__":
    main()

"""The models that the benchmarks run. They are exported on first use, which needs torch and torchvision."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
FOLDER = Path(os.environ.get("GRAVEN_MODELS", ROOT / "build/models"))
VISION = ["resnet18", "resnet50", "mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "vit_b_16"]
TEXT = "minilm"
TRAINED = "resnet50.a1_in1k"
TOKENS = 128

Feeds = dict[str, NDArray[Any]]


def seeded_network(name: str, device: str = "cpu") -> Any:  # noqa: ANN401
    """Zero weights and fading activations would hide wrong results, and change the speed."""
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.get_model(name).to(device).eval()
    for parameter in network.parameters():
        if parameter.ndim > 1 and not parameter.any():
            torch.nn.init.normal_(parameter, std=0.02)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0  # It takes the statistics of the next batch.
    with torch.no_grad():
        network(torch.randn(16, 3, 224, 224).to(device))
    return network.eval()


def trained_network() -> Any:  # noqa: ANN401
    import timm

    return timm.create_model(TRAINED, pretrained=True).eval()


def export_vision(name: str, path: Path, dynamo: bool) -> None:
    import torch

    network = trained_network() if name == TRAINED else seeded_network(name)
    symbolic: dict[str, Any] = (
        {"dynamic_shapes": ({0: torch.export.Dim("batch")},)}
        if dynamo
        else {"dynamic_axes": {"x": {0: "batch"}}}
    )
    torch.onnx.export(
        network, (torch.randn(2, 3, 224, 224),), path, input_names=["x"], dynamo=dynamo, **symbolic
    )


def onnx_file(name: str, dynamo: bool = False) -> Path:
    """Of all-MiniLM-L6-v2 or timm's resnet50 as published, or of any torchvision classifier, seeded."""
    path = FOLDER / f"{name}{'.dynamo' if dynamo else ''}.onnx"
    if path.exists():
        return path
    FOLDER.mkdir(parents=True, exist_ok=True)
    if name == TEXT:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    else:
        export_vision(name, path, dynamo)
    return path


def made(name: str, make: Callable[[Path], object]) -> Path:
    """The file of this name, which `make` writes on first use."""
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        make(path)
    return path


def exported(name: str) -> Path:
    """One of those in networks.py."""
    script = Path(__file__).with_name("networks.py")
    return made(name, lambda path: subprocess.run([sys.executable, script, name, path], check=True))


def sample_feeds(name: str, batch: int, tokens: int = TOKENS) -> Feeds:
    random = np.random.default_rng(0)
    if name == TRAINED:  # How many activations are zero depends on the image.
        from photos import views_of
        from skimage import data

        return {"x": np.stack(views_of([data.chelsea()], batch))}
    if name != TEXT:
        return {"x": random.standard_normal((batch, 3, 224, 224), dtype=np.float32)}
    ids = random.integers(1000, 20000, (batch, tokens))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

"""Exports pretrained ResNets, compiles them, and names the animal in a photograph.

    pip install . torch timm onnx onnxruntime scikit-image
    python examples/classify_photo.py [PHOTO]

The weights come from Hugging Face. Without PHOTO it takes scikit-image's cat.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import skimage.data
import timm
import timm.data
import torch
from numpy.typing import NDArray
from PIL import Image

import graven

MODELS = ["resnet18.a1_in1k", "resnet50.a1_in1k"]
TOLERANCE = 1e-4


def export(name: str, photo: Image.Image, path: Path) -> NDArray[np.float32]:
    """Writes the model with a symbolic batch, and returns the photo in three orientations as its input."""
    network = timm.create_model(name, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    views = [photo, photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT), photo.rotate(15)]
    batch = torch.stack([prepare(view) for view in views])
    torch.onnx.export(
        network, (batch,), path, input_names=["x"], dynamic_axes={"x": {0: "batch"}}, dynamo=False
    )
    return np.asarray(batch)


def classify(name: str, photo: Image.Image, folder: Path) -> bool:
    source, compiled = folder / f"{name}.onnx", folder / f"{name}.gvn"
    views = export(name, photo, source)
    graven.compile(source, compiled)
    model = graven.load(compiled)
    peer = onnxruntime.InferenceSession(source)
    agrees = True
    for batch in (views[:1], views):
        (logits,) = model.run({"x": batch}).values()
        (expected,) = peer.run(None, {"x": batch})
        error = np.linalg.norm(logits - expected) / np.linalg.norm(expected)
        label = timm.data.ImageNetInfo().index_to_description(int(logits[0].argmax()))
        print(f"{name}, batch {len(batch)}: {label}; {error:.1e} relative L2 from ONNX Runtime")
        agrees &= bool(error < TOLERANCE)
    return agrees


def main() -> int:
    photo = (
        Image.open(sys.argv[1]).convert("RGB")
        if len(sys.argv) > 1
        else Image.fromarray(skimage.data.chelsea())
    )
    with tempfile.TemporaryDirectory() as folder:
        results = [classify(name, photo, Path(folder)) for name in MODELS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

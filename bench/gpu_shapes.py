"""Times what a new length costs BERT-base on an NVIDIA GPU in float16, and prints Markdown tables."""

import argparse
import random
import subprocess
import time
from pathlib import Path
from statistics import median

import torch
from gpu_engines import Context
from language_models import Encoder, export_encoder
from models import FOLDER, ROOT
from tables import print_head, print_row

LENGTHS = range(8, 513)
WARM_UP, REPEATS = 20, 9  # Runs of one length.


class Server:
    """Answers requests of any length, from and into fixed buffers on the device."""

    def __init__(self, path: Path) -> None:
        self.context = Context(path)
        self.ids = torch.randint(1000, 20000, (1, LENGTHS[-1])).cuda()
        self.mask = torch.ones_like(self.ids)
        self.y = torch.empty(1, LENGTHS[-1], 768).cuda()
        self.context.set_output("y", self.y)
        self.seconds(LENGTHS[-1])

    def seconds(self, length: int) -> float:
        self.context.set_input("input_ids", self.ids[:, :length])
        self.context.set_input("attention_mask", self.mask[:, :length])
        start = time.perf_counter()
        self.context.run()
        torch.cuda.synchronize()
        return time.perf_counter() - start


def compiled_encoder() -> Path:
    """Checks the file against PyTorch at one length."""
    source, path = FOLDER / "bert.onnx", FOLDER / "bert.fp16.gvn"
    encoder = Encoder().eval()
    if not source.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        export_encoder(encoder, source)
    command = [ROOT / "build/bin/graven", "compile", source, "-o", path, "--precision=fp16"]
    subprocess.run([str(word) for word in command], check=True, capture_output=True)
    server = Server(path)
    server.seconds(77)
    with torch.no_grad():
        expected = encoder.cuda()(server.ids[:, :77], server.mask[:, :77])
    error = float((server.y[:, :77] - expected).norm() / expected.norm())
    if not error < 1e-2:
        raise SystemExit(f"the result is {error:.1e} relative L2 from PyTorch")
    return path


def report_new_lengths(path: Path) -> None:
    server, rounds = Server(path), []
    for length in random.sample(LENGTHS[:-1], 100):
        first, *later = (server.seconds(length) for _ in range(1 + WARM_UP + REPEATS))
        rounds.append((length, first, median(later[WARM_UP:])))
    title = f"{torch.cuda.get_device_name()}, batch 1, medians over 100 lengths."
    print_head(title, "Lengths", "New, ms", "Repeated, ms", "New / repeated")
    for low, high in ((8, 128), (129, 512), (8, 512)):
        pairs = [(first, again) for length, first, again in rounds if low <= length <= high]
        times = (median(column) * 1e3 for column in zip(*pairs, strict=True))
        ratio = median(first / again for first, again in pairs)
        print_row(f"{low} to {high}", *(f"{figure:.2f}" for figure in (*times, ratio)))


def report_orders(path: Path, count: int) -> None:
    """Each order gets a fresh model, and the two take turns of 100 requests."""
    requests = random.choices(LENGTHS, k=count)
    orders = [(Server(path), requests), (Server(path), sorted(requests))]
    totals = [0.0, 0.0]
    for first in range(0, count, 100):
        for index, (server, lengths) in enumerate(orders):
            totals[index] += sum(map(server.seconds, lengths[first : first + 100]))
    print_head(f"{count} requests of 8 to 512 tokens.", "As they come, s", "Sorted by length, s", "Ratio")
    print_row(*(f"{figure:.2f}" for figure in (*totals, totals[0] / totals[1])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=5000)
    options = parser.parse_args()
    random.seed(0)
    path = compiled_encoder()
    report_new_lengths(path)
    report_orders(path, options.requests)


if __name__ == "__main__":
    main()

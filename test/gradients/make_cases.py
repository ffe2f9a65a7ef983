"""Writes cases.npz: small inputs, with the results and gradients that PyTorch and torchvision give for them.

Only this script needs those two; the tests read the file.
"""

import itertools
import json
from pathlib import Path

import numpy as np
import torch
import torchvision.ops as vision
from torch.nn import functional as F

torch.set_default_dtype(torch.float64)
torch.manual_seed(0)
ARRAYS = {}


def rand(*shape, low=-1.0, high=1.0):
    """Values with few bits, so that float32 holds them exactly."""
    return ((torch.rand(*shape) * (high - low) + low).float().double()).requires_grad_()


def case(operator, oracle, *inputs, dims=(), **param):
    """Inputs that do not require a gradient become constants."""
    outputs = oracle(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    seeds = [rand(*y.shape).detach() for y in outputs if y.requires_grad]
    varying = [x for x in inputs if x.requires_grad]
    gradients = torch.autograd.grad(outputs[: len(seeds)], varying, seeds) if seeds else ()
    groups = {"inputs": inputs, "outputs": outputs, "seeds": seeds, "gradients": gradients}
    shapes = {name: [(list(x.shape), str(x.dtype)[6:]) for x in group] for name, group in groups.items()}
    varies = [x.requires_grad for x in inputs]
    name = f"{operator}-{len(ARRAYS) // 2}"
    ARRAYS[name] = np.concatenate([x.detach().double().numpy().ravel() for g in groups.values() for x in g])
    ARRAYS[f"{name}.json"] = json.dumps(
        {"param": param, "dims": dims, "varies": varies, "shapes": shapes}
    ).encode()


def window(stride, pad, dilation=(1, 1)):
    return {"strides": stride, "pads_begin": pad, "pads_end": pad, "dilations": dilation}


WINDOW, TORCH_WINDOW = window((2, 1), (1, 0)), {"stride": (2, 1), "padding": (1, 0)}


def patches(x):
    n, c, h, w = x.shape
    return F.unfold(x, (3, 2), **TORCH_WINDOW).view(n, c, 3, 2, (h + 1) // 2, w - 1).permute(0, 1, 4, 5, 2, 3)


def local(x, w):
    w, p = w if w.ndim == 7 else w[None], patches(x)
    w = w.repeat_interleave(p.shape[2] // w.shape[1], 1).repeat_interleave(p.shape[3] // w.shape[2], 2)
    return torch.einsum("ngcijab,gijcabo->ngoij", p.unflatten(1, (len(w), -1)), w).flatten(1, 2)


def convolutions():
    x, w = rand(2, 4, 4, 3), rand(2, 4, 3, 2)
    case(
        "Convolution",
        lambda x, w: F.conv2d(x, w.flip(2, 3), groups=2, **TORCH_WINDOW),
        x,
        rand(4, 2, 3, 2),
        groups=2,
        mode="Convolution",
        **WINDOW,
    )
    case(
        "ConvolutionBackwardData",
        lambda w, y: F.conv_transpose2d(y, w, **TORCH_WINDOW),
        w,
        rand(1, 2, 3, 2),
        **WINDOW,
    )
    case(
        "Convolution3D",
        lambda x, w: F.conv3d(x, w, dilation=(2, 1, 1)),
        rand(1, 2, 4, 3, 2),
        rand(2, 2, 2, 2, 2),
        dilations=(2, 1, 1),
    )
    case(
        "ConvBias",
        lambda x, w, b, z: F.hardswish(F.conv2d(x, w) + b + z),
        x,
        w,
        rand(1, 2, 1, 1),
        rand(2, 2, 2, 2),
        activation="HardSwish",
    )
    case(
        "BatchConvBias",
        lambda x, w, b: F.relu(torch.stack([*map(F.conv2d, x, w)]) + b),
        x,
        rand(2, 2, 4, 3, 2),
        rand(1, 2, 1, 1),
        activation="Relu",
    )
    mask = torch.tensor([[1, 0], [0, 3]], dtype=torch.int32)
    case("MaskConvolution", lambda x, w, mask: F.conv2d(x, w) * (mask != 0), x, w, mask)
    sparse = (torch.rand(7, 6) < 0.15).int()
    case(
        "MaskPropagate",
        lambda m: patches(m[None, None].double())[0, 0].amax((2, 3)).int(),
        sparse,
        window=(3, 2),
        **WINDOW,
    )
    case("Local", local, x, rand(2, 2, 4, 3, 2, 2), **WINDOW)
    case("GroupLocal", local, x, rand(2, 2, 2, 2, 3, 2, 2), **WINDOW)
    case("LocalShare", local, rand(1, 2, 8, 5), rand(2, 2, 2, 3, 2, 2), **WINDOW)
    deformed = x, rand(2, 2, 3, 2), rand(2, 24, 2, 2, low=-2, high=2), rand(2, 12, 2, 2)
    case(
        "DeformableConv",
        lambda x, w, o, m: vision.deform_conv2d(x, o, w, mask=m, **TORCH_WINDOW),
        *deformed,
        groups=2,
        **WINDOW,
    )


def correlation(a, b, combine):
    a, b = F.pad(a, [2] * 4), F.pad(b, [2] * 4)
    shifted = [b.roll((-u, -v), (2, 3)) for u, v in itertools.product((-2, 0, 2), repeat=2)]
    return F.avg_pool2d(torch.stack([combine(a, s).mean(1) for s in shifted], 1)[..., 2:-2, 2:-2], 3, 2)


def windows():
    x, tied = rand(1, 2, 5, 4), rand(1, 2, 5, 4).detach().round().requires_grad_()
    pooling = {"window": (3, 2), **WINDOW}
    case("Pooling", lambda x: F.max_pool2d(x, (3, 2), **TORCH_WINDOW), tied, mode="Max", **pooling)
    for mode in ("Average", "AverageExcludePadding"):
        case(
            "Pooling",
            lambda x, m=mode: F.avg_pool2d(x, (3, 2), count_include_pad=m == "Average", **TORCH_WINDOW),
            x,
            mode=mode,
            **pooling,
        )
    for mode, pool in (("Max", F.adaptive_max_pool2d), ("Average", F.adaptive_avg_pool2d)):
        case(
            "AdaptivePooling",
            lambda x, size, pool=pool: pool(x, size.tolist()),
            x,
            torch.tensor([3, 5]),
            mode=mode,
        )
    case("Images2Neibs", patches, x, **pooling)
    fold = lambda p: F.fold(p.permute(0, 1, 4, 5, 2, 3).reshape(1, 12, 9), (5, 4), (3, 2), **TORCH_WINDOW)  # noqa: E731
    case("SlidingWindowTranspose", fold, rand(1, 2, 3, 3, 3, 2), dims=(5, 4), **pooling)
    for multiply, combine in ((True, torch.mul), (False, lambda a, b: (a - b).abs())):
        reach = {"kernel_size": 3, "max_displacement": 2, "stride1": 2, "stride2": 2, "pad_size": 2}
        case(
            "Correlation",
            lambda a, b, c=combine: correlation(a, b, c),
            x,
            rand(1, 2, 5, 4),
            is_multiply=multiply,
            **reach,
        )
    for mode, border in itertools.product(("Linear", "Cubic"), ("Zero", "Clamp", "Reflect")):
        names = {
            "mode": f"bi{mode.lower()}",
            "padding_mode": {"Zero": "zeros", "Clamp": "border", "Reflect": "reflection"}[border],
        }
        grid = rand(1, 2, 3, 2, low=-1.6, high=1.6)
        case(
            "GridSample",
            lambda x, g, n=names: F.grid_sample(x, g, align_corners=False, **n),
            x,
            grid,
            interpolation=mode,
            border=border,
        )


def sample_at(image, rows, columns, padding):
    """Bilinear samples of (C, H, W) at positions that broadcast against each other."""
    size = torch.tensor(image.shape[:0:-1])
    grid = (2 * torch.stack(torch.broadcast_tensors(columns, rows), -1) + 1) / size - 1
    samples = F.grid_sample(image[None], grid.reshape(1, 1, -1, 2), padding_mode=padding, align_corners=False)
    return samples.reshape(len(image), *grid.shape[:-1])


def align_max(x, rois):
    steps = (torch.arange(4) + 0.5) / 4
    boxes = [
        sample_at(x[int(n)], (y0 + (y1 - y0) * steps)[:, None], x0 + (x1 - x0) * steps, "zeros")
        for n, x0, y0, x1, y1 in rois
    ]
    return F.max_pool2d(torch.stack(boxes), 2)


def deformable_pooling(x, rois, trans):
    """Two bins of two samples along each axis."""
    results = []
    for roi, shift in zip(rois, trans.repeat_interleave(2, 2).repeat_interleave(2, 3), strict=True):
        first, extent, steps = (
            roi[1:3].round() - 0.5,
            roi[3:].round() + 1 - roi[1:3].round(),
            torch.arange(4) / 4,
        )
        columns = first[0] + extent[0] * (steps + 0.3 * shift[0])
        rows = first[1] + extent[1] * (steps[:, None] + 0.3 * shift[1])
        kept = (
            (rows >= -0.5) & (rows <= x.shape[2] - 0.5) & (columns >= -0.5) & (columns <= x.shape[3] - 0.5)
        ).double()
        samples = sample_at(x[int(roi[0])], rows, columns, "border")
        results.append(F.avg_pool2d(samples * kept, 2) / F.avg_pool2d(kept[None], 2).clamp(min=0.25))
    return torch.stack(results)


def regions():
    x, rois = rand(2, 2, 5, 6), torch.tensor([[0, 0.25, 1.125, 4.75, 3.875], [1, -1.25, 2.25, 3.25, 6.125]])
    size, pooled = torch.tensor([2, 2]), {"pooled_height": 2, "pooled_width": 2}
    case("ROIPooling", lambda x, r, _: vision.roi_pool(x, r, 2), x, rois, size)
    inner = torch.tensor([[1.0, 1, 0, 4, 2]])
    case(
        "ROIPooling",
        lambda x, *_: F.adaptive_avg_pool2d(x[1:, :, :3, 1:5], 2),
        x,
        inner,
        size,
        mode="Average",
    )
    clamped = {"mode": "Average", "border": "Clamp", "offset": 0.5, "sample_height": 0, "sample_width": 0}
    case("ROIAlign", lambda x, r: vision.roi_align(x, r, 2, aligned=True), x, rois, **clamped, **pooled)
    case("ROIAlign", align_max, x, rois, **pooled)
    parts = {"no_trans": False, "trans_std": 0.3, "part_size": 2, "sample_per_part": 2}
    case("DeformablePSROIPooling", deformable_pooling, x, rois, rand(2, 2, 2, 2), **parts, **pooled)


def batch_norm(x, gamma, beta, mean, variance):
    mean, variance = mean.clone(), variance.clone()
    y = F.batch_norm(x, mean.view(3), variance.view(3), gamma.view(3), beta.view(3), True, 0.3)
    return y, mean, variance


def normalizations():
    x = rand(2, 3, 4)
    running = rand(1, 3, 1).detach(), rand(1, 3, 1, low=1, high=2).detach()
    case("BatchNorm", batch_norm, x, rand(1, 3, 1), rand(1, 3, 1), *running, mode="Training", momentum=0.3)
    case(
        "LayerNorm",
        lambda x, g, b: F.layer_norm(x, (3, 4), g, b),
        x,
        rand(3, 4),
        rand(3, 4),
        normalized_axes=2,
    )
    case("LRN", lambda x: F.local_response_norm(x, 3, 1.5, 0.75, 2), rand(1, 5, 3), n=3, alpha=0.5)
    case("Softmax", lambda x: x.softmax(1), x, axis=1)


def recurrent(module):
    def run(x, *rest):
        names, shapes = zip(*((name, p.shape) for name, p in module.named_parameters()), strict=True)
        pieces = map(torch.reshape, rest[-1].split([shape.numel() for shape in shapes]), shapes)
        state = rest[0] if len(rest) == 2 else rest[:2]
        y, last = torch.func.functional_call(module, dict(zip(names, pieces, strict=True)), (x, state))
        return (y, last) if len(rest) == 2 else (y, *last)

    return run, rand(sum(p.numel() for p in module.parameters()))


def recurrences():
    x, stack = rand(3, 2, 3), {"hidden_size": 2, "num_layers": 2, "bidirectional": True}
    for options in ({"nonlinearity": "tanh"}, {"nonlinearity": "relu", "bias": False}):
        run, w = recurrent(torch.nn.RNN(3, **stack, **options))
        case("RNN", run, x, rand(4, 2, 2), w, **stack, **options)
    run, w = recurrent(torch.nn.LSTM(3, **stack))
    case("LSTM", run, x, rand(4, 2, 2), rand(4, 2, 2), w, **stack)


def rounded(value):
    """With a gradient that passes straight through."""
    return value + (value.round() - value).detach()


def tqt(x, s):
    ratio = x / 2**s
    level = ratio.round().clamp(-3, 4).detach()
    return 2**s * torch.where((ratio >= -3.5) & (ratio <= 4.5), ratio + (level - ratio).detach(), level)


def lsq(x, s, _zero, g):
    s = s * g + (s - s * g).detach()
    return rounded((x / s).clamp(-3, 4)) * s


def quantizers():
    x, levels = rand(2, 20, low=-3, high=3), {"qmin": -3, "qmax": 4}
    halves = (torch.arange(-12, 12) / 4).requires_grad_()
    case(
        "FakeQuant",
        lambda x, *_: torch.fake_quantize_per_tensor_affine(x, 0.5, 1, -3, 4),
        halves,
        torch.tensor(0.5),
        torch.tensor(1.0),
        **levels,
    )
    case("TQT", tqt, x, rand(2, 1, high=-0.5), **levels)
    case("LSQ", lsq, x, rand(2, 1, low=0.3, high=0.6), torch.tensor(0.0), torch.tensor(0.25), **levels)


if __name__ == "__main__":
    for family in (convolutions, windows, regions, normalizations, recurrences, quantizers):
        family()
    np.savez_compressed(Path(__file__).with_name("cases.npz"), **ARRAYS)

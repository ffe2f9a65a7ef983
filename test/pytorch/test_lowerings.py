"""Each test traces many operators at once, since a trace takes far longer than a run."""

import math

import pytest
import torch
from against_eager import Function, check, compiled, randn, run
from torch import nn
from torch.nn import functional as F

import graven

AWKWARD = torch.tensor([0.0, -0.0, 1.5, -2.5, 7.0, math.inf, -math.inf, math.nan])


def test_types_are_promoted_as_in_pytorch():
    def promote(real, whole, byte, truth, half):
        return [
            *(whole + 0.5, whole / 2, whole * real, byte + whole, byte - 7, byte * byte, truth + truth),
            *(truth * 3, truth.sum(), byte.sum(), whole.sqrt(), real + real.double().sum(), 2**real),
            *(whole > 0.5, byte == 200, whole <= real, torch.where(truth, whole, real), whole.clamp(0.5)),
            *(half * 1e-8 * 1e8, half + real, torch.cat([whole, real]), truth.cumsum(0), whole + (2**53 + 1)),
            *(real.long(), real.bool(), torch.add(whole, whole, alpha=3), 3 - whole, ~truth, ~byte),
        ]

    whole, byte = torch.tensor([-3, 0, 5]), torch.tensor([0, 200, 9], dtype=torch.uint8)
    check(promote, (randn(3) * 3, whole, byte, whole > 0, torch.tensor([6e4, -3e4, 0]).half()))


def test_bounds_beyond_an_integer_type_do_not_wrap():
    x = torch.tensor([0, 44, 255], dtype=torch.uint8)
    try:
        x.clamp(-1, 300)
    except RuntimeError:
        pytest.skip("this PyTorch refuses them")
    check(lambda x: x.clamp(-1, 300), x)


def test_division_rounds_as_in_pytorch():
    def divide(a, b):
        pairs = (a, b), (a.float() * 0.7, b.float())
        truncate = lambda x, y: torch.div(x, y, rounding_mode="trunc")  # noqa: E731
        return [
            f(*pair) for pair in pairs for f in (torch.floor_divide, torch.remainder, torch.fmod, truncate)
        ]

    check(divide, (torch.arange(-7, 8)[:, None], torch.tensor([-3, -1, 2, 5])))


def test_infinities_zeros_and_nan():
    def functions(a, b):
        binary = torch.atan2, torch.maximum, torch.fmin, torch.copysign, torch.floor_divide, torch.logical_xor
        unary = (
            torch.sign,
            torch.trunc,
            torch.round,
            torch.isinf,
            torch.nan_to_num,
            torch.log1p,
            F.elu,
            F.softplus,
        )
        extremes = *b.min(0), *b.max(0), b.argmin(), b.median(), b[:7].logsumexp(0), b.sort()[0]
        return [f(a, b) for f in binary], [f(b) for f in unary], extremes

    check(functions, (AWKWARD[:, None], AWKWARD))


def test_slices_and_views_at_any_size():
    def move(x):
        rows, columns = x.shape
        return [
            *(x[1:], x[:, -1], x[-1], x[:, ::2], x[:, : columns // 2], x.flip(1), x.roll((1, -2), (0, 1))),
            *(x.t().reshape(-1), x[None].expand(2, -1, -1), x.repeat(2, 1, 3), x.tril(1), x.unfold(1, 3, 2)),
            *(F.pad(x, (2, -1, 0, 1), value=3), F.pad(x, (2, 1), "reflect"), F.pad(x, (0, 3), "replicate")),
            *(x.split([1, columns - 1], 1), x.diagonal(1), x / columns**0.5, torch.arange(rows * 2 + 1)),
            *(x.new_ones(math.ceil(columns * 0.3)), x.new_full((2,), rows % 3), rows * columns),
        ]

    check(move, randn(4, 6), randn(3, 9), randn(1, 7))


def test_advanced_indexing():
    def pick(x, i, j):
        return [
            *(x[i], x[:, i], x[i, j], x[:, i, j], x[i, :, j], x[..., i[:, None], j], x[:, i, :, j], x[1, i]),
            *(
                x[x > 0],
                x[:, x[0, :, :, 0] > 0],
                x.index_select(-1, i.abs()),
                x.gather(1, (x[:, :2, 1:] > 0).long()),
            ),
        ]

    i, j = torch.tensor([2, -1, 0]), torch.tensor([-2, 1, 1])
    check(pick, (randn(3, 4, 5, 6), i, j), (randn(5, 4, 5, 6), -i, j))


def test_writing_in_place():
    def write(x, i):
        copies = [x.clone() for _ in range(9)]
        copies[0][:, 1:3] = 5
        copies[1][-1, ::2] += x[0, :2]
        copies[2][i, :, i] = x[0, :, 0]
        copies[3][x > 0] = -1
        copies[4][:, i] = x[:, :2] * 2
        copies[5].index_put_((i * 0,), x[:2], accumulate=True)
        copies[6].transpose(1, 2)[:, 1].mul_(3)
        copies[7].index_add_(2, i.abs(), x[..., :2], alpha=2)
        copies[8].diagonal(0, 1, 2).zero_()
        places = (x[:, :3, :2] > 0).long()
        reduced = [
            x.scatter_reduce(1, places, x, how, include_self=False) for how in ("amax", "mean", "prod")
        ]
        return copies, reduced, x.scatter(2, places, 7), x.masked_scatter(x > 0, x * 2)

    check(write, (randn(3, 4, 5), torch.tensor([1, -2 + 1])), (randn(6, 4, 5), torch.tensor([0, 2])))


def test_bags_of_embeddings():
    table = randn(6, 3)

    def bags(ids, offsets):
        modes = "sum", "mean", "max"
        return [F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=2) for mode in modes], ids.cummax(
            0
        )

    check(
        bags, (torch.tensor([5, 2, 0, 5]), torch.tensor([0, 1, 1])), (torch.arange(6), torch.tensor([0, 2]))
    )


def test_reductions_and_sorting():
    def reduce(x):
        return [
            *(
                x.sum(),
                x.mean((0, -1), True),
                x.prod(1),
                x.amax(-1),
                x.var(1),
                x.std(0, correction=0),
                x.norm(dim=1),
            ),
            *(
                (x > 0).any(1),
                (x > -2).all(),
                x.cumsum(1),
                x.logcumsumexp(1),
                x.argmax(),
                x.argmin(1, True),
                x.topk(2),
                x.median(2),
            ),
            *(x.sort(1, descending=True), x.softmax(1), x.log_softmax(0), F.normalize(x), x.sum().sum(0)),
            *(torch.bucketize(x, torch.tensor([-1.0, 0, 0.5])), torch.einsum("abc,abd->cd", x, x)),
        ]

    check(reduce, randn(3, 4, 5), randn(2, 4, 5))


def test_sizes_from_data():
    def select(x, counts):
        total = counts.sum().item()
        torch._check(total >= 0)
        return [
            *(x.nonzero(), x.masked_select(x > 0), x.new_ones(total), x * x.max().item(), x[x > 0].sum()),
            *(
                x[0, :3].repeat_interleave(counts),
                torch.unique(counts, return_counts=True),
                counts.bincount(),
            ),
        ]

    check(select, (randn(2, 5), torch.tensor([1, 0, 3])), (randn(4, 5), torch.tensor([2, 2, 5])))


def test_convolution_and_pooling():
    w, bias = randn(6, 2, 3, 3), randn(6)

    def windows(x):
        return [
            *(F.conv2d(x, w, bias, (2, 1), 1, groups=3), F.conv2d(x, w[..., :2], padding="same", groups=3)),
            *(F.conv_transpose2d(x, w, bias, 2, 1, 1, 3), F.conv1d(x[:, :2, 0], w[..., 0], dilation=2)),
            *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True), F.max_pool1d(x[0], 2)),
            *(F.avg_pool2d(x, 3, 2, 1, True, counts) for counts in (False, True)),
            *(F.avg_pool2d(x, 3, 2, 1, True, divisor_override=2), F.avg_pool2d(x, x.shape[2:])),
            *(F.adaptive_avg_pool2d(x, size) for size in (1, (3, 4), (1, None))),
            *(F.adaptive_max_pool2d(x, 3), F.fold(F.unfold(x, 2, stride=2), x.shape[2:], 2, stride=2)),
        ]

    check(windows, randn(2, 6, 10, 12), randn(3, 6, 10, 12), tolerance=1e-4)


def test_interpolation():
    def resize(x):
        amounts = {"scale_factor": 2}, {"scale_factor": 1.7}, {"size": (22, 5)}, {"size": (1, 46)}
        ways = [{"mode": mode} for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")]
        ways += [{"mode": "bilinear", "align_corners": True}, {"mode": "bicubic", "antialias": True}]
        grid = x[:, :, :3, :2] * 0.7
        return [F.interpolate(x, **amount, **way) for amount in amounts for way in ways], F.grid_sample(
            x, grid, padding_mode="reflection", align_corners=False
        )

    check(resize, randn(2, 2, 26, 14), randn(3, 2, 12, 17), tolerance=1e-4)


def test_a_scale_that_leaves_a_variable_size_as_it_is():
    def resize(x):
        ways = {"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bilinear", "antialias": True}
        return [F.interpolate(x, scale_factor=1.1, **way) for way in ways], F.interpolate(x, scale_factor=2.1)

    check(resize, randn(1, 2, 12, 16), randn(1, 2, 13, 8), randn(1, 2, 5, 150), tolerance=1e-4)


def test_groups_and_pooled_sizes_that_vary():
    weight = randn(1, 3, 3, 2, 2)

    def modulate(x):
        batch, channels, height, width = x.shape
        filters = (weight * x.mean((2, 3))[:, None, :, None, None]).flatten(0, 1)
        joined = x.reshape(1, batch * channels, height, width)
        return [
            F.conv2d(joined, filters, x[..., 0, 0].flatten(), padding=1, groups=batch),
            F.conv_transpose2d(joined, filters, stride=2, groups=batch),
            F.interpolate(x, scale_factor=0.4, mode="area"),
        ]

    check(modulate, randn(2, 3, 10, 12), randn(1, 3, 7, 9), randn(3, 3, 13, 8))


def test_detections_of_any_number():
    vision = pytest.importorskip("torchvision.ops")
    image = randn(1, 2, 8, 9)

    def detect(boxes, scores):
        kept = boxes[vision.nms(boxes, scores, 0.3)]
        return kept, vision.roi_pool(image, F.pad(kept, (1, 0)), (2, 3), 1.5)

    check(detect, *((randn(count, 4).abs().cumsum(1), randn(count)) for count in (9, 1, 0)))


def test_linear_systems():
    def solve(x):
        a, linalg = x @ x.mT + torch.eye(x.shape[1]), torch.linalg
        swapped, lower = a.flip(1), linalg.cholesky(a)
        return [
            *(swapped.inverse(), linalg.slogdet(swapped), linalg.slogdet(a * 0), linalg.inv_ex(a * 0).info),
            *(linalg.solve(swapped, x[..., 0]), linalg.solve(a[0], x.mT, left=False), lower),
            *(torch.cholesky_solve(x, lower), linalg.solve_triangular(a, x, upper=True)),
        ]

    check(solve, randn(2, 4, 6), randn(3, 7, 6), randn(1, 1, 6), tolerance=1e-4)
    with pytest.raises(graven.Error, match="singular"):
        run(compiled(Function(torch.inverse), example_inputs=randn(2, 2)), torch.ones(2, 2))


def test_special_functions():
    def functions(x):
        tail = torch.erfc(x.clamp(max=9)).log()
        return x.lgamma(), x.digamma(), x.erfinv(), x.tanh().erfinv(), tail, torch.special.log_ndtr(x * 3)

    check(functions, torch.cat([AWKWARD, torch.tensor([1, 2, -3, 1e-20, 1e20]), randn(50) * 4]).double())


def test_distinct_elements_and_pairs():
    def distinct(x):
        signs = (x > 0).long()
        runs = [torch.unique_consecutive(signs, True, True, dim) for dim in (None, 1)]
        return runs, torch.unique(signs, True, True, True, dim=1), F.pdist(x)

    check(distinct, randn(3, 9), randn(4, 14))


def test_norms():
    gamma, beta = randn(6), randn(6) + 1

    def normalize(x):
        return [
            *(F.layer_norm(x, (6,), gamma), F.layer_norm(x, (5, 6)), F.rms_norm(x, (6,), gamma)),
            *(F.group_norm(x, 2, gamma, beta), F.instance_norm(x, weight=gamma), F.local_response_norm(x, 3)),
            *(
                F.batch_norm(x, gamma, beta.abs(), None, beta),
                F.batch_norm(x, None, None, gamma, training=True),
            ),
        ]

    check(normalize, randn(2, 6, 5, 6), randn(1, 6, 5, 6), tolerance=1e-4)


def test_attention():
    def attend(q, kv):
        attention, full = F.scaled_dot_product_attention, kv.repeat(1, 2, 1, 1)
        scores = q[:, :1] @ kv[:, :1].mT
        return [
            *(attention(q, full, full, is_causal=True), attention(q, kv, kv[..., :3], enable_gqa=True)),
            *(attention(q, full, full, scores > 1, scale=0.3), attention(q, full, full, scores[0, 0])),
            *(attention(q, full, full, scores[..., :1] > 0), attention(q[0], full[0], full[0])),
            *(attention(q[None], full[None], full[None], scores), attention(q, kv[:1, :1], kv[:1, :1])),
        ]

    check(attend, (randn(2, 4, 5, 8), randn(2, 2, 7, 8)), (randn(3, 4, 9, 8), randn(3, 2, 4, 8)))


def test_attention_without_heads_takes_an_empty_batch():
    def attend(q, kv, mask):
        attention = F.scaled_dot_product_attention
        return attention(q, kv, kv), attention(q, kv, kv, mask), attention(q, kv, kv, mask.sum(0))

    check(attend, *((randn(batch, 5, 8), randn(batch, 7, 8), randn(batch, 5, 7)) for batch in (2, 3, 1, 0)))


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, proj_size=2),
        lambda: nn.GRU(3, 4, batch_first=True),
        lambda: nn.RNN(3, 4, 2, "relu", bias=False, batch_first=True),
    ],
)
def test_recurrent_layers(layer):
    check(layer(), randn(2, 4, 3), randn(5, 7, 3), randn(1, 1, 3))


def test_complex_numbers():
    def transform(x):
        turns = torch.polar(torch.ones(8), torch.arange(8.0))
        rotated = torch.view_as_real(torch.view_as_complex(x.reshape(-1, 8, 2)) * turns).flatten(1)
        spectrum = torch.fft.rfft(x, norm="ortho")
        frames = torch.stft(x, 8, 2, window=torch.hann_window(8), return_complex=True)
        return rotated, torch.fft.irfft(spectrum * spectrum.conj()), torch.fft.fft2(x).real, frames.abs()

    check(transform, randn(2, 16), randn(3, 16), tolerance=1e-4)


def test_writing_to_complex_tensors_and_their_powers():
    weights = torch.view_as_complex(randn(3, 3, 4, 2))

    def mix_modes(x):
        z = torch.fft.rfft(x)
        kept = torch.zeros(z.shape, dtype=z.dtype)
        kept[..., :4] = torch.einsum("bix,iox->box", z[..., :4], weights)
        kept[:, torch.tensor([0, 2]), 1] = 1j
        inner = z[..., 1:4]
        return torch.fft.irfft(kept), *map(
            torch.view_as_real,
            (
                *(torch.where(z.real > 0, z, 2), inner**2, inner**-0.3, inner.sqrt(), inner.log(), 1 / inner),
                F.linear(z[..., :4], weights[0], weights[1, :, 0]) / z.norm(),
            ),
        )

    check(mix_modes, randn(2, 3, 16), randn(1, 3, 22), tolerance=1e-4)


def test_random_numbers_follow_their_distributions():
    def draw(x):
        return torch.rand_like(x), torch.rand_like(x), torch.randn_like(x), F.dropout(x, 0.25, training=True)

    ones = torch.ones(20_000)
    first, second, normal, dropped = run(compiled(Function(draw), example_inputs=ones), ones)
    measured = (
        first.mean(),
        (first * second).mean(),
        normal.std(),
        dropped.mean(),
        (dropped == 0).float().mean(),
    )
    assert measured == pytest.approx((0.5, 0.25, 1, 1, 0.25), abs=0.02)

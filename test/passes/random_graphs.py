"""Seeded random graphs. Their steps are single operators, and the idioms that the passes look for."""

import math
import random

import numpy as np
from recorded_graph import RecordedGraph, evaluated

import graven
from graven import ops

LARGEST = 6000  # Elements of a variable, with a batch of 1.


def size(shape):
    return math.prod(extent for extent in shape if isinstance(extent, int))


class RandomGraph:
    """Every step is continuous in its operands, so rounding cannot flip a choice.

    `extreme_share` of its inputs and constants hold NaN, infinities, zeros, or sizes from 1e-30 to 1e30.
    """

    def __init__(self, seed, dtype, extreme_share=0):
        self.random, self.numbers, self.dtype = random.Random(seed), np.random.default_rng(seed), dtype
        self.graph, self.inputs, self.extreme_share = RecordedGraph(), {}, extreme_share
        shape = [
            self.pick("batch", 1, 2),
            *(self.pick(1, 2, 3, 4, 6, 8) for _ in range(self.pick(1, 2, 2, 3, 3, 3))),
        ]
        self.vars = [self.input(shape)]
        for _ in range(self.random.randint(3, 14)):
            x = self.pick(self.vars[-1], self.vars[-1], self.vars[-1], self.pick(*self.vars))
            try:
                y = self.pick(*STEPS)(self, x)
            except (graven.Error, Unfit):
                continue
            if 2 <= y.ndim <= 5 and 0 < size(y.shape) <= LARGEST:
                self.vars.append(y)
        for index, var in enumerate([self.vars[-1], self.pick(*self.vars)]):
            self.graph.output(f"y{index}", var)

    def feeds(self, batch):
        return {name: self.array(evaluated(x.shape, batch)) for name, x in self.inputs.items()}

    def pick(self, *options):
        return self.random.choice(options)

    def flip(self):
        return self.pick(False, True)

    def each(self, count, *options):
        return [self.pick(*options) for _ in range(count)]

    def array(self, shape, scale=1.0):
        values = np.array(self.numbers.uniform(-scale, scale, [fixed(extent) for extent in shape]))
        if self.extreme_share and self.numbers.random() < self.extreme_share:
            self.make_extreme(values.reshape(-1))
        return values.astype(self.dtype)

    def make_extreme(self, values):
        size = 10 ** self.numbers.uniform(-30, 30)
        factor = self.numbers.choice([np.nan, np.inf, np.inf, 0, size, size, size])
        count = self.numbers.choice([1, 1, 2, values.size])
        values[self.numbers.permutation(values.size)[:count]] *= factor

    def input(self, shape):
        need(all(isinstance(extent, int) or str(extent) == "batch" for extent in shape))
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.graph.input(name, shape, self.dtype)
        return self.inputs[name]

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def broadcast_shape(self, x):
        return [self.pick(1, e) if isinstance(e, int) else 1 for e in x.shape][self.pick(0, self.axis(x)) :]

    def partner(self, x):
        """Something that broadcasts to x."""
        same = [var for var in self.vars if var.shape == x.shape] or [x]
        shape = self.broadcast_shape(x)
        return self.pick(
            self.pick(*same), self.pick(*same), self.array(shape), self.input(shape), self.pick(0, 1, -1, 0.5)
        )

    def indices(self, extent, shape):
        return self.numbers.integers(-fixed(extent), fixed(extent), [fixed(each) for each in shape])

    def window(self, x):
        need(x.ndim >= 3 and all(map(fixed, x.shape[2:])))
        lists = {"strides": (1, 1, 2), "dilations": (1, 1, 1, 2), "pads_begin": (0, 1), "pads_end": (0, 1)}
        return {name: self.each(x.ndim - 2, *options) for name, options in lists.items()}


class Unfit(Exception):
    """The step does not apply to this variable."""


def need(condition):
    if not condition:
        raise Unfit


def fixed(extent):
    need(isinstance(extent, int) and extent > 0)
    return extent


STEPS = []


def step(weight=1):
    return lambda function: STEPS.extend([function] * weight) or function


@step(3)
def activation(g, x):
    return g.pick(
        ops.relu, ops.sigmoid, ops.tanh, ops.gelu, ops.softplus, ops.negate, ops.abs, ops.sin,
        lambda x: ops.clip(x, 0, 0.8),
        lambda x: ops.leaky_relu(x, 0.1),
        lambda x: x * ops.sigmoid(x),
        lambda x: x * 0.5 * (1 + ops.erf(x / math.sqrt(2))),
        lambda x: x * ops.clip(x + 3, 0, 6) / 6,
        lambda x: ops.tanh(x) ** g.pick(1, 2, 3),
        lambda x: x.astype("float64").astype(x.dtype),
    )(x)  # fmt: skip


@step(5)
def arithmetic(g, x):
    operands = g.random.sample([x, g.partner(x)], 2)
    if g.pick(True, False, False, False):
        return g.pick(
            x / (2 + g.array(g.broadcast_shape(x))), ops.where(g.input(g.broadcast_shape(x)) > 0, *operands)
        )
    return g.pick(ops.add, ops.add, ops.subtract, ops.multiply, ops.max, ops.min)(*operands)


@step(2)
def scales_and_shifts(g, x):
    y = g.pick(matmul, convolution, normalization)(g, x)
    for _ in range(g.pick(1, 2, 3)):
        shape = g.pick([], y.shape[-1:], [y.shape[1], *[1] * (y.ndim - 2)])
        y = g.pick(ops.add, ops.subtract, ops.multiply, ops.multiply)(y, g.array(shape))
    return y


@step(3)
def transpose(g, x):
    return x.transpose(*g.random.sample(range(x.ndim), x.ndim))


@step(3)
def reshape(g, x):
    shape, axis = list(x.shape), g.axis(x)
    if g.flip():
        return x.reshape(*shape[:axis], -1, *shape[axis + 2 :])
    return (
        x.reshape(*shape[:axis], *g.random.sample([g.pick(1, 2, 2, 3), -1], 2), *shape[axis + 1 :])
        if fixed(shape[axis]) % 6 == 0
        else x.reshape(*shape[:axis], 1, *shape[axis:])
    )


@step(3)
def matmul(g, x):
    shape = [*g.pick([], [], [], [1]), x.shape[-1], g.pick(1, 4, 6, 17)]
    weight = g.graph.constant(g.array(shape, fixed(x.shape[-1]) ** -0.5))
    return g.pick(
        x @ weight, x @ weight + g.array(shape[-1:]), x @ x.transpose(*range(x.ndim - 2), -1, -2) * 0.2
    )


@step(3)
def convolution(g, x):
    channels, window = fixed(x.shape[1]), g.window(x)
    groups = g.pick(1, 1, channels)
    shape = [groups * g.pick(1, 1, 2, 5), channels // groups, *[g.pick(1, 3)] * (x.ndim - 2)]
    return ops.convolution(x, g.array(shape, size(shape[1:]) ** -0.5), groups=groups, **window)


@step()
def transposed_convolution(g, x):
    weight = g.array([x.shape[1], 2, *g.each(x.ndim - 2, 2, 3, 3, 5)], 0.3)
    return ops.convolution_backward_data(weight, x, **g.window(x))


@step()
def gain(g, x):
    return g.pick(matmul, convolution)(g, activation(g, x) * 1.5)


@step(2)
def grouped_channels(g, x):
    y = convolution(g, x)
    groups = g.pick(1, 2, y.shape[1])
    need(y.shape[1] % groups == 0)
    if g.flip():
        return ops.layer_norm(y.reshape(y.shape[0], groups, -1), epsilon=0.1)[0].reshape(*y.shape)
    branches = y.reshape(y.shape[0], groups, -1, *y.shape[2:])
    return g.pick(arithmetic, normalization, rearrange)(g, branches).sum(g.pick(1, 2))


@step(2)
def pooling(g, x):
    window = g.window(x) | {"dilations": [], "window": g.each(x.ndim - 2, 2, 3), "ceil_mode": g.flip()}
    if g.pick(True, False, False):
        return ops.adaptive_pooling(x, np.array(g.each(x.ndim - 2, 1, 2)), mode="average")
    return ops.pooling(x, mode=g.pick("max", "average", "average_exclude_padding"), **window)


@step(2)
def pad(g, x):
    first = g.pick(1, 2, 2)
    amounts = [g.pick(0, 1) if axis >= first else 0 for axis in [*range(x.ndim)] * 2]
    y = ops.pad(x, g.pick(0, 0, 1), dims=amounts, mode=g.pick("constant", "constant", "edge", "wrap"))
    return g.pick(y, g.pick(convolution, pooling)(g, y))


@step(2)
def normalization(g, x):
    channels = [1, x.shape[1], *[1] * (x.ndim - 2)]
    axis = g.pick(-1, -1, g.axis(x))
    centered = g.pick(x, x - x.mean(axis, keepdims=True))
    return g.pick(
        lambda: ops.batch_norm(x, *(g.array(channels) for _ in range(3)), 2 + g.array(channels)),
        lambda: ops.layer_norm(x, epsilon=0.1)[0],
        lambda: centered / ops.sqrt((centered**2).mean(axis, keepdims=True) + 0.1) * g.array(x.shape[-1:]),
        lambda: ops.softmax(x, axis=axis, log=g.flip()),
        lambda: ops.lrn(x),
    )()


@step(2)
def attention(g, x):
    x = x.reshape(x.shape[0], -1, x.shape[-1])
    (batch, length, width), heads = x.shape, g.pick(1, 2, 3)
    if g.flip():
        parts = [x @ g.array([width, 4 * heads], 0.5) + g.array([4 * heads]) for _ in range(3)]
    else:
        joined = x @ g.array([width, 12 * heads], 0.5)
        starts = g.pick([0, 4, 8], [0, 4, 8], [4, 0, 8], [0, 4, 4])
        parts = [
            ops.slice(joined, steps=[1] * 3, dims=[0, 0, at * heads, batch, length, 4 * heads])
            for at in starts
        ]
    q, k, v = (part.reshape(batch, length, heads, 4).transpose(0, 2, 1, 3) for part in parts)
    if g.flip():
        q, k, v = (part.reshape(-1, length, 4) for part in (q, k, v))
    scores = (q * g.pick(1, 0.5, -1)) @ k.transpose(*range(k.ndim - 2), -1, -2)
    for _ in range(g.pick(0, 1, 2)):
        by_windows = scores.reshape(1, batch, heads, length, length) + g.input([heads, 1, fixed(length)])
        scores = g.pick(
            by_windows.reshape(*scores.shape),
            scores * g.array([heads, 1, 1] if scores.ndim == 4 else []),
            scores / 2,
            scores + g.partner(scores),
            ops.where(g.input([fixed(length)]) < 0.5, scores, -1e35),
        )
    y = (ops.softmax(scores) @ v).reshape(batch, heads, length, 4)
    return y.transpose(0, 2, 1, 3).reshape(batch, length, 4 * heads)


@step()
def reduce(g, x):
    return ops.reduce(
        x, mode=g.pick("sum", "mean", "max", "min"), axes=sorted({g.axis(x), g.axis(x)}), keep_dims=g.flip()
    )


@step(2)
def rearrange(g, x):
    axis = g.axis(x)
    extent, shape, starts, steps = fixed(x.shape[axis]), list(x.shape), [0] * x.ndim, [1] * x.ndim
    starts[axis], steps[axis], shape[axis] = g.pick(
        (extent - 1, -1, extent), (0, 2, (extent + 1) // 2), (extent // 2, 1, 1)
    )
    return g.pick(
        lambda: ops.slice(x, steps=steps, dims=starts + shape),
        lambda: ops.concat(x, activation(g, x), axis=axis),
        lambda: x + ops.broadcast(x.mean(axis, keepdims=True), dims=x.shape),
        lambda: ops.broadcast(x, dims=[2, *x.shape]),
        lambda: arithmetic(g, activation(g, ops.broadcast(x.mean(axis, keepdims=True), dims=x.shape))),
        lambda: ops.gather(x, g.indices(extent, g.pick([], [1], [3])), axis=axis),
    )()


@step(2)
def few_rows(g, x):
    y = g.pick(matmul, arithmetic, normalization)(g, x)
    axis = g.axis(y)
    shape, starts = list(y.shape), [0] * y.ndim
    if not isinstance(shape[axis], int):
        return ops.gather(y, np.array(g.pick([0], [-1])), axis=axis)
    starts[axis], shape[axis] = shape[axis] // 3, (shape[axis] + 1) // 2
    return ops.slice(y, steps=[1] * y.ndim, dims=starts + shape)


@step(2)
def select(g, x):
    axis = g.axis(x)
    extent = fixed(x.shape[axis])
    return g.pick(
        lambda: ops.gather_elements(x, g.indices(extent, x.shape), axis=axis),
        lambda: ops.scatter_elements(x, g.indices(extent, x.shape), x, axis=axis, mode="add"),
        lambda: ops.gather_nd(x, g.indices(x.shape[0], [3, 1])),
        lambda: ops.top_k(x, axis=axis, dims=[(extent + 1) // 2])[0],
        lambda: ops.cumulative(x, axis=axis, reverse=g.flip()),
        lambda: ops.resize(
            x, axis=axis, dims=[g.pick(3, 2 * extent)], interpolation=g.pick("nearest", "linear")
        ),
        lambda: ops.grid_sample(x, g.array([x.shape[0], *[3] * (x.ndim - 2), max(x.ndim - 2, 1)])),
    )()


@step()
def recurrence(g, x):
    need(x.ndim == 3)
    cell, gates, states = g.pick(("simple", 1, 1), ("gru", 3, 1), ("lstm", 4, 2))
    operands = [
        g.array([gates * 5, 5], 0.4),
        g.array([states, x.shape[1], 5]),
        np.full(fixed(x.shape[1]), fixed(x.shape[0])),
    ]
    activations = {"gate": "sigmoid", "candidate": "tanh", "output": "tanh"}
    return ops.recurrence(
        x @ g.array([x.shape[2], gates * 5]), *operands, cell=cell, reverse=g.flip(), **activations
    )[0]

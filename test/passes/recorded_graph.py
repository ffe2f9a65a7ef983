"""A graph that can be built again: with a fixed batch, or in float64 with noise that stands for rounding."""

import numpy as np

import graven
from graven import ops

NOISE = 1e-6  # Relative; a few roundings to float32.


def evaluated(extents, batch):
    return [e if isinstance(e, int) else eval(str(e), {"batch": batch, "floor": int}) for e in extents]


class RecordedVar(graven.Var):
    def reshape(self, *shape):
        return ops.reshape(self, dims=super().reshape(*shape).shape)


class RecordedGraph(graven.Graph):
    def __init__(self):
        super().__init__()
        self.calls = []

    def record(self, variables, *call):
        results = [RecordedVar(self, var._var) for var in variables]
        self.calls.append((results, *call))
        return results

    def input(self, name, shape, dtype):
        return self.record([super().input(name, shape, dtype)], "Input", [], shape, {"name": name})[0]

    def constant(self, value, dtype="float32"):
        var = super().constant(value, dtype)
        return self.record([var], "Constant", [], [], {"value": np.asarray(value, var.dtype)})[0]

    def add(self, operator, /, *operands, dims=(), **param):
        first = len(self.calls)
        results = super().add(operator, *operands, dims=dims, **param)
        constants = (made[0] for made, *_ in self.calls[first:])
        inputs = [each if isinstance(each, graven.Var) else next(constants) for each in operands]
        return self.record(results, operator, inputs, dims, param)

    def live_calls(self):
        needed, live = set(self.outputs.values()), []
        for call in reversed(self.calls):
            results, operator, inputs, *_ = call
            if operator == "Input" or needed.intersection(results):
                needed.update(inputs)
                live.append(call)
        return live[::-1]


class FixedCopy:
    """The same graph for one batch size."""

    def __init__(self, source, batch):
        self.graph, copies = graven.Graph(), {}
        for results, operator, inputs, dims, param in source.live_calls():
            operands = [copies[var] for var in inputs]
            made = self.node(operator, operands, evaluated(dims, batch), param, results[0].dtype)
            copies.update(zip(results, made, strict=True))
        for name, var in source.outputs.items():
            self.graph.output(name, copies[var])

    def node(self, operator, operands, dims, param, dtype):
        if operator == "Input":
            return [self.graph.input(param["name"], dims, dtype)]
        if operator == "Constant":
            return [self.graph.constant(param["value"])]
        return self.graph.add(operator, *operands, dims=dims, **param)


class NoisyCopy(FixedCopy):
    """Shows how far rounding may move each output, and whether float32 holds all that leads to it."""

    def __init__(self, source, batch):
        self.noise_shapes, self.limits, self.padded_filters = {}, {}, []
        super().__init__(source, batch)

    def node(self, operator, operands, dims, param, dtype):
        if operator == "Cast":
            return operands
        if param.get("mode") == "Power":  # A negative number has only whole powers.
            operands = [operands[0], ops.round(operands[1])]
        if operator in ("LayerNorm", "LRN"):  # These square it.
            self.watch(operands[0], 1e18)
        # Engines differ on whether a tap in the padding is left out, or multiplies a zero.
        if operator == "ConvolutionBackwardData":
            self.padded_filters.append(self.watch(operands[0], 1e37))
        elif operator == "Convolution" and any([*param.get("pads_begin", []), *param.get("pads_end", [])]):
            self.padded_filters.append(self.watch(operands[1], 1e37))
        first, *others = super().node(operator, operands, dims, param, dtype)
        if dtype.kind != "f":
            return [first, *others]
        value = first.astype("float64")
        self.watch(value, 1e37)
        name = f"noise{len(self.noise_shapes)}"
        self.noise_shapes[name] = value.shape
        noise = self.graph.input(name, value.shape, "float64")
        # The error of GELU does not shrink along its tail.
        return [value * (1 + noise) + (noise if param.get("mode") == "Gelu" else 0), *others]

    def watch(self, value, limit):
        name = f"value{len(self.limits)}"
        self.limits[name] = limit
        self.graph.output(name, value)
        return name

    def noise(self, numbers, size=NOISE):
        return {name: numbers.uniform(-size, size, shape) for name, shape in self.noise_shapes.items()}

    def stays_in_range(self, outputs):
        for name, limit in self.limits.items():
            sizes = np.abs(outputs[name][np.isfinite(outputs[name]) & (outputs[name] != 0)])
            if np.any(sizes > limit) or np.any(sizes < 1e-37):
                return False
        return all(np.isfinite(outputs[name]).all() for name in self.padded_filters)

import signal
import threading

import numpy as np
import pytest

import graven
from graven import ops
from harness import random


@pytest.fixture
def load(tmp_path):
    def compiled(graph):
        graven.compile(graph, tmp_path / "m.gvn")
        return graven.load(tmp_path / "m.gvn")

    return compiled


def test_bodies_use_the_variables_around_them(load):
    graph = graven.Graph()
    x, count = graph.input("x", ["n"]), graph.input("count", [], "int64")

    def step(iteration, seen):
        item = graven.if_then_else(iteration % 2 < 1, lambda: x * 2, lambda: -x)
        return graven.Iteration(ops.concat(seen, item, axis=0), collected=item.sum(), condition=iteration < 2)

    seen, sums = graven.while_loop(step, x, limit=count)
    graph.output("seen", seen)
    graph.output("sums", sums)
    model, value = load(graph), random(3)
    for limit, factors in ((9, [2, -1, 2]), (1, [2]), (0, [])):
        outputs = model.run({"x": value, "count": limit})
        assert np.array_equal(outputs["seen"], np.outer(np.float32([1, *factors]), value).ravel())
        assert np.allclose(outputs["sums"], np.multiply(factors, value.sum()))


def test_a_variable_stays_in_its_body():
    graph, leaked = graven.Graph(), []
    x = graph.input("x", [2])
    graven.if_then_else(x.sum() > 0, lambda: leaked.append(-x) or x, lambda: x * 2)
    with pytest.raises(graven.Error, match="used outside it"):
        graph.output("y", leaked[0])
    with pytest.raises(graven.Error, match="outside of branches and loops"):
        graven.if_then_else(x.sum() > 0, lambda: graph.input("z", [2]), lambda: x)
    with pytest.raises(graven.Error, match=r"float32\[2\] in one branch and float32\[\] in the other"):
        graven.if_then_else(x.sum() > 0, lambda: x, x.sum)


@pytest.fixture
def counter(load):
    graph = graven.Graph()
    start, count = graph.input("start", [], "int64"), graph.input("count", [], "int64")
    graph.output("y", graven.while_loop(lambda _, y: graven.Iteration(y + 1), start, limit=count))
    return load(graph)


def test_a_signal_ends_an_endless_loop(counter):
    earlier = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        counter.run({"start": 0, "count": 2**62})
    signal.signal(signal.SIGALRM, earlier)
    assert counter.run({"start": 1, "count": 3})["y"] == 4


def test_another_thread_cancels_an_endless_loop(counter):
    is_over = threading.Event()

    def keep_cancelling():
        while not is_over.wait(0.01):
            counter.cancel()

    other = threading.Thread(target=keep_cancelling)
    other.start()
    with pytest.raises(graven.Error, match="cancelled"):
        counter.run({"start": 0, "count": 2**62})
    is_over.set()
    other.join()
    assert counter.run({"start": 1, "count": 3})["y"] == 4

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import graven
from graven import ops
from harness import BUILD, random


def printed_by(script, *arguments):
    """The script runs in a fresh process, which must end cleanly and silently."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script), *arguments],
        env={**os.environ, "PYTHONPATH": str(BUILD / "python")},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.fixture
def doubling(tmp_path):
    graph = graven.Graph()
    graph.output("y", graph.input("x", ["n"]) * 2)
    graven.compile(graph, tmp_path / "m.gvn")
    return tmp_path / "m.gvn"


def test_a_small_output_does_not_keep_a_large_buffer(doubling):
    script = """
        import sys, graven, numpy as np
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        model, large, kept = graven.load(sys.argv[1], threads=1), np.ones(2_000_000, np.float32), []
        before = resident()
        for _ in range(20):
            model.run({"x": large})
            kept.append(model.run({"x": large[:4]})["y"])
        assert np.all(np.array(kept) == 2)
        print(resident() - before)
    """
    assert int(printed_by(script, doubling)) < 30e6


@pytest.mark.parametrize(
    "work", ["model.run({'x': np.ones(n % 999, np.float32)})", "graven.compile(graph, sys.argv[1])"]
)
def test_exiting_with_a_busy_daemon_thread_is_silent(doubling, work):
    script = f"""
        import itertools, sys, threading, graven, numpy as np
        started, graph = threading.Event(), graven.Graph()
        graph.output("y", -graph.input("x", [3]))
        def work(model):
            for n in itertools.count():
                {work}
                started.set()
        threading.Thread(target=work, args=[graven.load(sys.argv[1])], daemon=True).start()
        started.wait()
    """
    for _ in range(2):
        printed_by(script, doubling)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_goes_on_from_the_state_and_memory_of_its_parent(tmp_path):
    graph = graven.Graph()
    total = graph.state("total", np.float32(0))
    graph.output("total", ops.update(total + (graph.input("x", [200_000]) * 2).max(), total))
    graven.compile(graph, tmp_path / "m.gvn")
    model, feeds = graven.load(tmp_path / "m.gvn", threads=2, memory_limit=1e6), {"x": random(200_000)}
    first = model.run(feeds)["total"]
    if (child := os.fork()) == 0:
        status = 1
        try:
            status = int(model.run(feeds)["total"] != 2 * first)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0

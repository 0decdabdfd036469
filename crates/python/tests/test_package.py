"""The installed package as a whole."""

import ast
import graphlib
import json
import logging
import os
import subprocess
import sys
import threading
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import kernwright


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def test_the_command_is_installed():
    command = [Path(kernwright.__file__).parents[1] / "bin", Path(sys.executable).parent]
    command = next(folder / "kernwright" for folder in command if (folder / "kernwright").exists())
    done = subprocess.run([command, "qr", "--random", "2x9x9", "--check", "--json"], capture_output=True)
    assert json.loads(done.stdout)["check"]["passed"]
    assert python("-m", "kernwright", "nonsense").returncode == 2


def test_the_readmes_code():
    names, readme = {}, (Path(__file__).parents[3] / "README.md").read_text()
    exec(readme.split("```python\n")[1].split("```")[0], names)
    assert (names["q"] @ names["r"] - names["a"]).abs().max() < 1e-4
    assert names["c"].shape == (8, 5760)


def test_numpy_users_never_wait_for_torch():
    program = """
import sys, numpy, kernwright
kernwright.geqrf(numpy.eye(2, dtype="f"))
print("torch" in sys.modules)
"""
    assert python("-c", program).stdout == "False\n"


def test_torch_may_be_imported_later_and_first_used_by_the_compiler():
    program = """
import kernwright, torch
factor = torch.compile(lambda a: kernwright.qr(a).R, fullgraph=True, backend="eager")
print(factor(torch.eye(2)).abs().tolist(), kernwright.qr(torch.eye(1)).R.abs().item())
"""
    done = python("-c", program)
    assert done.stdout == "[[1.0, 0.0], [0.0, 1.0]] 1.0\n", done.stderr


def test_no_modules_import_each_other_in_a_circle():
    root = Path(kernwright.__file__).parents[1]
    files = {
        ".".join(path.relative_to(root).with_suffix("").parts): path
        for path in root.glob("kernwright/**/*.py")
    }

    def imported(module):
        for node in ast.walk(ast.parse(files[module].read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
                yield from (source, *(f"{source}.{alias.name}" for alias in node.names))

    graph = {module: files.keys() & imported(module) for module in files}
    assert "kernwright._torch" in graph["kernwright._arrays"]
    graphlib.TopologicalSorter(graph).prepare()


def test_the_chosen_device_is_logged(caplog):
    with caplog.at_level(logging.INFO, "kernwright"):
        kernwright.geqrf(np.eye(2, dtype=np.float32))
    assert "running on host" in caplog.text


def test_other_threads_run_meanwhile():
    a, go, ran = np.random.default_rng(0).random((8, 500, 500), np.float32), threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    # With so long an interval, the other thread runs only if the call lets go of the GIL.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        go.set()
        kernwright.geqrf(a, device="cpu")
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_works_on_the_host_and_is_told_about_gpus():
    program = """
import os, numpy, kernwright
a = numpy.ones((64, 99, 99), "f")
expected = kernwright.geqrf(a, device="cpu").a
if os.fork() == 0:
    print((kernwright.geqrf(a).a == expected).all(), flush=True)
    kernwright.geqrf(a, device="wgpu")
os.wait()
"""
    done = python("-c", program)
    assert done.stdout == "True\n"
    assert "forked process" in done.stderr

"""The installed package as a whole."""

import ast
import graphlib
import json
import logging
import os
import re
import subprocess
import sys
import threading
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest

import kernwright


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True, timeout=120
    )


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


def test_the_tutorials_code():
    names, page = {}, (Path(__file__).parents[3] / "docs/tutorial-python.md").read_text()
    for block in page.split("```python\n")[1:]:
        exec(block.split("```")[0], names)
    assert names["small"].format == "nvfp4"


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


@pytest.mark.skipif(os.name != "posix", reason="it sends a POSIX signal")
@pytest.mark.parametrize(
    "call",
    [
        "kernwright.geqrf(random((6000, 6000), 'f'), device='cpu')",
        "kernwright.qr(random((100, 600, 600), 'f'), device='cpu')",
        "mxfp4.matmul(np.ones((8000, 8192), 'bfloat16'), weights, activations='bf16', device='cpu')",
    ],
    ids=["one matrix", "a batch", "a product"],
)
def test_ctrl_c_ends_a_host_call_and_its_work(call):
    # Both are told in processor time, which other programs cannot stretch. Each call takes over 10 s of it.
    program = f"""
import os, signal, threading, time, numpy as np, kernwright
from kernwright import mxfp4
signal.signal(signal.SIGINT, signal.default_int_handler)
random = np.random.default_rng(0).random
weights = mxfp4.Weights(np.ones((8192, 4096), np.uint8), np.full((8192, 256), 127, np.uint8))
def press():
    global pressed
    while len(workers := [thread for thread in threading.enumerate() if thread.name == "kernwright"]) < 1:
        time.sleep(0.01)
    start = time.process_time()
    while time.process_time() < start + 0.5:
        time.sleep(0.01)
    pressed = time.process_time(), workers[0]
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=press).start()
try:
    {call}
except KeyboardInterrupt:
    seen = time.process_time() - pressed[0]
    pressed[1].join()
    print(seen, time.process_time() - pressed[0], kernwright.qr(4 * np.eye(200), device="cpu").R[-1, -1])
"""
    done = python("-c", program, RAYON_NUM_THREADS="2")
    seen, stopped, later = map(float, done.stdout.split())
    assert seen < 1 and stopped < 3 and later == 4, done.stderr


def test_the_choice_of_kernels_can_be_seen():
    program = "import numpy, kernwright; kernwright.geqrf(numpy.eye(9, dtype='f'), device='wgpu')"
    assert re.search(r"kernwright: .*qr", python("-c", program, KERNWRIGHT_DEBUG="choices").stderr)


def test_verify_reports_its_cases():
    report = kernwright.verify("wgpu", quick=True, filter="qr/shape/2x33x33")
    assert report["passed"] > 0 and not report["failed"] and "wgpu" in report["device"]
    with pytest.raises(RuntimeError, match="ended with status"):
        kernwright.verify("wgpu", filter="no such case")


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

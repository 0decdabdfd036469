"""Streams, threads and graphs on a CUDA GPU."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import needs_gpu

import kernwright
from kernwright import _cuda, mxfp4
from kernwright._ops.geqrf import GeqrfOp

pytestmark = needs_gpu

# One launch, a chain of them and a branching graph; then each kind of multiplication.
QR = [(20, 32, 32, "full"), (300, 200, 200, "full"), (3, 1100, 1100, "full"), (24, 1536, 1536, "fast")]
MATMUL = [(4, 2880, 512), (16, 2112, 7168), (256, 3072, 1536), (2000, 4096, 2048)]


class Operation:
    def __init__(self, sizes):
        self.sizes = sizes
        if sizes in MATMUL:
            self.weights = mxfp4.Weights(*mxfp4.quantize(torch.randn(sizes[1:], device="cuda")))

    def input(self):
        if self.sizes in MATMUL:
            return torch.randn(self.sizes[::2], device="cuda", dtype=torch.bfloat16)
        return torch.randn(self.sizes[:3], device="cuda")

    def __call__(self, x):
        if self.sizes in MATMUL:
            return (mxfp4.matmul(x, self.weights),)
        return tuple(kernwright.geqrf(x, accuracy=self.sizes[3]))


@pytest.fixture(params=QR + MATMUL, ids=str)
def operation(request):
    return Operation(request.param)


def assert_same(found, expected):
    assert all(torch.equal(x, y) for x, y in zip(found, expected, strict=True))


def test_work_is_ordered_on_the_current_stream(operation):
    source = operation.input()
    expected, x, side = operation(source), torch.zeros_like(source), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
        assert_same(operation(x.copy_(source)), expected)


def test_a_refilled_tensor_gives_a_new_result_and_leaves_the_old(operation):
    sources, x = [operation.input() for _ in range(3)], operation.input()
    results = [operation(x.copy_(source)) for source in sources]
    for result, source in zip(results, sources, strict=True):
        assert_same(result, operation(source))
    assert not torch.equal(results[0][0], results[1][0])


def test_two_threads_on_their_own_streams(operation):
    inputs = [operation.input(), operation.input()]
    expected = [operation(x) for x in inputs]
    torch.cuda.synchronize()

    def repeat(x, right):
        with torch.cuda.stream(torch.cuda.Stream()):
            for result in [operation(x) for _ in range(20)]:
                assert_same(result, right)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(repeat, inputs, expected))


def test_a_thousand_repeats_give_the_same_bits_beside_other_work(operation):
    x, busy, side = operation.input(), torch.randn(1500, 1500, device="cuda"), torch.cuda.Stream()
    expected, differences = operation(x), torch.zeros((), device="cuda")
    torch.cuda.synchronize()
    for repeat in range(1000):
        if repeat >= 500:
            with torch.cuda.stream(side):
                busy @ busy
        for found, right in zip(operation(x), expected, strict=True):
            differences += (found != right).any()
    assert differences.item() == 0


def test_a_captured_graph_follows_its_input(operation):
    x, graph = operation.input(), torch.cuda.CUDAGraph()
    operation(x)
    with torch.cuda.graph(graph):
        result = operation(2 * x)
    for _ in range(2):
        x.copy_(operation.input())
        graph.replay()
        assert_same(result, operation(2 * x))


def test_plans_may_be_made_and_dropped_during_capture():
    a, graph = torch.randn(GeqrfOp.plans_kept + 9, 130, 130, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = [kernwright.geqrf(a[: batch + 1], reproducible=True).tau[-1] for batch in range(len(a))]
        with pytest.raises(ValueError, match="full or fast"):
            kernwright.geqrf(a, accuracy="exact")
    graph.replay()
    assert torch.equal(torch.stack(results), kernwright.geqrf(a, reproducible=True).tau)
    assert _cuda.PLANS[GeqrfOp].cache_info().currsize == GeqrfOp.plans_kept


def test_plans_may_be_made_while_another_thread_waits_for_the_device():
    a = torch.randn(50, 140, 140, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        made = pool.submit(
            lambda: [kernwright.geqrf(a[: batch + 1], reproducible=True).tau[-1] for batch in range(50)]
        )
        while not made.done():
            torch.cuda.synchronize()
    assert torch.equal(torch.stack(made.result()), kernwright.geqrf(a, reproducible=True).tau)


def test_capsules_serve_where_torch_has_no_exchange_functions(monkeypatch):
    a = torch.randn(2, 3, 77, 55, device="cuda")
    expected = kernwright.geqrf(a)
    monkeypatch.setattr(_cuda, "Tensor", object)
    assert_same(kernwright.geqrf(a[None]), [x[None] for x in expected])


@pytest.mark.parametrize("mode", ["frozen", "tune"])
def test_the_very_first_call_may_be_captured(mode):
    program = """
import torch, kernwright
a, graph = torch.randn(5, 300, 300, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    h, _ = kernwright.geqrf(a)
graph.replay()
assert torch.equal(h, kernwright.geqrf(a).a)
"""
    subprocess.run(
        [sys.executable, "-c", program], env=os.environ | {"KERNWRIGHT_TUNING": mode}, check=True, timeout=120
    )


def test_all_memory_is_torchs_and_the_input_is_not_copied():
    a = torch.randn(4000, 64, 64, device="cuda")[:, ::2, 1:33].mT
    kernwright.geqrf(a)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    h, tau = kernwright.geqrf(a)
    assert h.nbytes + tau.nbytes <= torch.cuda.max_memory_allocated() - before < 1.5 * h.nbytes


def test_a_product_beyond_2_gib_is_right_to_its_last_row():
    a = torch.randint(-4, 5, (33001, 64), device="cuda").bfloat16()
    b = torch.randint(-4, 5, (33000, 64), device="cuda").bfloat16()
    c = mxfp4.matmul(a, mxfp4.Weights(*mxfp4.quantize(b)))
    for rows, found in zip(a.split(4096), c.split(4096), strict=True):
        assert torch.equal(found, (rows.float() @ b.float().T).bfloat16())


def test_a_batch_beyond_2_gib_is_right_to_its_last_matrix():
    a = torch.randn(1_500_000, 20, 20, device="cuda")
    assert_same(
        [x[-9:] for x in kernwright.geqrf(a, reproducible=True)], kernwright.geqrf(a[-9:], reproducible=True)
    )


def test_tensors_on_two_devices_are_refused():
    x = torch.ones(4, 32, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="must be on cpu with the weights, not on cuda:0"):
        mxfp4.matmul(x.cuda(), mxfp4.Weights(*mxfp4.quantize(x)))
    with pytest.raises(ValueError, match="`device` is for host data"):
        mxfp4.quantize(x.cuda(), device="cpu")


def test_a_warmed_cache_serves_when_moved_and_is_not_written(tmp_path):
    def run(folder, *arguments):
        environment = os.environ | {"KERNWRIGHT_CACHE_DIR": str(folder)}
        return subprocess.run(
            [sys.executable, *arguments], env=environment, check=True, stdout=subprocess.PIPE
        )

    def listing():
        return {path: path.stat().st_mtime_ns for path in moved.rglob("*")}

    warmed = run(tmp_path / "made", "-m", "kernwright", "warm", "qr", "--shape", "7x200x200", "--json")
    assert json.loads(warmed.stdout)["backend"] == "cuda"
    moved = shutil.move(tmp_path / "made", tmp_path / "moved")
    for path in listing():
        path.chmod(0o555)
    before = listing()
    run(moved, "-c", "import torch, kernwright; kernwright.geqrf(torch.ones(7, 200, 200).cuda()).a.cpu()")
    assert len(before) > 1
    assert listing() == before

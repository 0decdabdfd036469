"""Q, products with it and least squares, against PyTorch and SciPy."""

import json
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import torch
from torch.testing import assert_close

import kernwright

TYPES = [(torch.float32, 2e-4), (torch.float64, 1e-12)]


@pytest.mark.parametrize("shape", [(5, 5), (3, 70, 33), (2, 3, 20, 50), (0, 4, 3), (2, 0, 3), (2, 3, 0)])
@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
def test_qr_is_torchs(normal, shape, mode, dtype, tolerance):
    a = normal(*shape, dtype=dtype)
    found, expected = kernwright.qr(a, mode), torch.linalg.qr(a.double(), mode)
    for name in "QR":
        assert_close(getattr(found, name), getattr(expected, name).to(dtype), rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_numpy_arrays_of_each_type(device, dtype):
    a = np.random.default_rng(0).standard_normal((2, 70, 40)).astype(dtype)
    (q, r), real = kernwright.qr(a, nonnegative=True, device=device), np.promote_types(dtype, "f")
    assert q.dtype == r.dtype == real and (np.diagonal(r, 0, 1, 2) > 0).all()
    np.testing.assert_allclose(q @ r, a.astype(real), rtol=0, atol=100 * np.finfo(real).eps)
    h, tau = kernwright.geqrf(a, device=device)
    np.testing.assert_allclose(abs(kernwright.orgqr(h, tau, device=device)), abs(q), rtol=0, atol=1e-6)


def test_lapacks_own_factors_are_taken(device):
    a = np.random.default_rng(0).standard_normal((90, 50))
    (h, tau), _ = scipy.linalg.qr(a, mode="raw")
    product = kernwright.ormqr(h, tau, a, transpose=True, device=device)
    np.testing.assert_allclose(product, np.triu(h), rtol=0, atol=1e-13)


@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
def test_torchs_own_factors_are_taken(normal, dtype, tolerance):
    h, tau = torch.geqrf(normal(2, 3, 70, 40, dtype=dtype))
    for some in (tau, tau[..., :7]):
        assert_close(kernwright.orgqr(h, some), torch.orgqr(h, some), rtol=0, atol=tolerance)
    c = normal(2, 3, 70, 5, dtype=dtype)
    for how in [(c, True, False), (c, True, True), (c.mT, False, False), (c.mT, False, True)]:
        assert_close(kernwright.ormqr(h, tau, *how), torch.ormqr(h, tau, *how), rtol=0, atol=tolerance)


def test_a_list_gives_what_each_matrix_does(normal):
    sizes = [(9, 4), (40, 40), (9, 4), (2, 3, 5), (40, 40)]
    matrices = [normal(*size) for size in sizes] + [normal(9, 4, dtype=torch.float64)]
    for mode in ("reduced", "r"):
        assert_close(kernwright.qr(matrices, mode), [kernwright.qr(a, mode) for a in matrices])
    assert kernwright.qr([]) == []


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((50, 7), (50,)),
        ((3, 50, 7), (3, 50)),
        ((3, 7, 50), (3, 7, 2)),
        ((50, 7), (2, 50, 4)),
        ((2, 9, 4), (9,)),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
def test_lstsq_is_the_pseudoinverse(normal, a, b, dtype, tolerance):
    a, b = normal(*a, dtype=dtype), normal(*b, dtype=dtype)
    x, residuals, status = kernwright.lstsq(a, b)
    sides = b if x.ndim > status.ndim + 1 else b[..., None]
    expected = torch.linalg.pinv(a.double()) @ sides.double()
    norms = (a.double() @ expected - sides).norm(dim=-2)
    assert_close(x.double(), expected.reshape(x.shape), rtol=0, atol=tolerance)
    assert_close(residuals.double(), norms.reshape(residuals.shape), rtol=0, atol=tolerance)
    assert status.dtype == torch.int32 and status.device == a.device and not status.any()


def test_a_singular_matrix_is_flagged_unless_there_is_a_ridge(device):
    a, b = np.ones((3, 2)), np.ones(3)
    x, residual, status = kernwright.lstsq(a, b, device=device)
    assert status == kernwright.Status.ILL_CONDITIONED and np.isnan([*x, residual]).all()
    np.testing.assert_allclose(kernwright.lstsq(a, b, ridge=6, device=device).solution, [0.25, 0.25])


@pytest.mark.filterwarnings("ignore")
def test_the_routines_compile(normal):
    def program(a, b):
        h, tau = kernwright.geqrf(a)
        q, r = kernwright.qr(2 * a, "complete")
        return q + 1, r, kernwright.orgqr(h, tau), kernwright.ormqr(h, tau, b), *kernwright.lstsq(a, b)

    inputs = normal(2, 9, 5, dtype=torch.float64), normal(2, 9, 3, dtype=torch.float64)
    for dynamic in (False, True):
        torch.compiler.reset()
        compiled = torch.compile(program, fullgraph=True, dynamic=dynamic, backend="aot_eager")
        assert_close(compiled(*inputs), program(*inputs), rtol=0, atol=0)
    ops, (a, b), (h, tau) = torch.ops.kernwright, inputs, kernwright.geqrf(inputs[0])
    torch.library.opcheck(ops.geqrf, (a, "full", False, None))
    torch.library.opcheck(ops.qr, (a, "r", True, "full", False, None))
    torch.library.opcheck(ops.orgqr, (h, tau, None))
    torch.library.opcheck(ops.ormqr, (h, tau, b, True, False, None))
    torch.library.opcheck(ops.lstsq, (a, b, 0.5, None, False, None))
    for name, some, settings in [("qr", inputs[:1], [0.0, 1.0]), ("lstsq", inputs, [0.5])]:
        torch.library.opcheck(torch.ops.kernwright.routine, (name, list(some), settings, "full", False, None))


def test_bad_input_is_named(normal):
    a = normal(2, 6, 4)
    h, tau = kernwright.geqrf(a)
    for call, error, message in [
        (lambda: kernwright.qr(a, "economic"), ValueError, "one of reduced, complete, r"),
        (lambda: kernwright.qr(a.int()), TypeError, "not int32"),
        (lambda: kernwright.qr([[1.0]]), TypeError, r"a\[0\] must be"),
        (lambda: kernwright.qr([a[0, 0], a[0, 0]]), ValueError, r"not \(4,\)"),
        (lambda: kernwright.qr(a.clone().requires_grad_()), RuntimeError, "needs a gradient"),
        (lambda: kernwright.orgqr(h.half(), tau.half()), TypeError, "not float16"),
        (lambda: kernwright.orgqr(h, tau[:1]), ValueError, "does not go with"),
        (lambda: kernwright.orgqr(h, normal(2, 5)), ValueError, "at most 4 reflectors"),
        (lambda: kernwright.ormqr(h, tau, a, left=False), ValueError, "must have 6 columns"),
        (lambda: kernwright.lstsq(a, a.double()), TypeError, "like a, b must be float32"),
        (lambda: kernwright.lstsq(a, a.mT), ValueError, "must have 6 rows"),
        (lambda: kernwright.lstsq(a, a.cpu().numpy()), TypeError, "all be torch tensors"),
        (lambda: kernwright.lstsq(a, a, ridge=-1), ValueError, "not negative"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_soap_example_learns_as_with_torch_on_two_ranks():
    script = Path(__file__).parents[1] / "examples/soap.py"
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    command = [sys.executable, *launcher, script, "--width=48", "--steps=60"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    ours, torchs = (json.loads(ran.stdout)[name]["losses"] for name in ("kernwright", "torch"))
    assert ours[-1] < ours[0] / 10
    np.testing.assert_allclose(ours, torchs, rtol=0.01)

"""Q, products with it and least squares, against PyTorch and SciPy."""

import json
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import torch
from processes import torchrun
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


def test_each_matrix_may_have_its_own_ridge(normal):
    a, b = normal(9, 4, dtype=torch.float64), normal(3, 9, 2, dtype=torch.float64)
    ridges = a.new_tensor([0, 0.1, 5])
    expected = torch.linalg.solve(a.T @ a + ridges[:, None, None] * torch.eye(4, device=a.device), a.T @ b)
    assert_close(kernwright.lstsq(a, b, ridge=ridges).solution, expected)
    assert_close(kernwright.lstsq(a, b, ridge=5).solution[2], expected[2])
    assert_close(kernwright.lstsq(a, b[1], ridge=0.1).solution, expected[1])
    assert kernwright.lstsq(a, b, ridge=ridges - 1).status.tolist() == [2, 2, 0]


def test_one_matrix_for_many_sides_is_not_copied(device):
    a, b = np.random.default_rng(0).standard_normal((2, 200, 30))
    many = np.stack([b[:, :1]] * 200)
    tracemalloc.start()
    x = kernwright.lstsq(a, many, device=device).solution
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(x[-1], np.linalg.lstsq(a, b[:, :1])[0], rtol=0, atol=1e-13)
    assert peak < 20 * a.nbytes


def test_a_solution_that_overflows_is_flagged():
    status = kernwright.lstsq(np.float32([[1e-30]]), np.float32([1e30])).status
    assert status == kernwright.Status.OVERFLOW


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("unitriangular", [False, True])
def test_solve_triangular_is_torchs(normal, upper, left, unitriangular):
    a, b = normal(3, 1, 20, 20, dtype=torch.float64) / 5, normal(2, 20, 7, dtype=torch.float64)
    a.diagonal(0, -2, -1).add_(2)
    b, how = b if left else b.mT, {"upper": upper, "left": left, "unitriangular": unitriangular}
    assert_close(kernwright.solve_triangular(a, b, **how), torch.linalg.solve_triangular(a, b, **how))


def test_pivoting_reveals_the_rank_and_gives_the_least_solution(normal):
    a = normal(2, 30, 4, dtype=torch.float64) @ normal(2, 4, 9, dtype=torch.float64)
    q, r, permutation, rank = kernwright.pivoted_qr(a, rcond=1e-10)
    assert rank.tolist() == [4, 4] and permutation.dtype == rank.dtype == torch.int32
    assert_close(q @ r, a.take_along_dim(permutation[:, None].long(), -1))
    assert (r.diagonal(0, -2, -1)[:, :5].abs().diff() <= 0).all()
    b = normal(2, 30, dtype=torch.float64)
    x, residuals, status, rank = kernwright.least_norm(a, b, rcond=1e-10)
    expected = (torch.linalg.pinv(a, rtol=1e-10) @ b[..., None])[..., 0]
    assert_close((x, residuals), (expected, ((a @ x[..., None])[..., 0] - b).norm(dim=-1)))
    assert rank.tolist() == [4, 4] and not status.any()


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
        return (
            q + 1,
            r,
            kernwright.orgqr(h, tau),
            kernwright.ormqr(h, tau, b),
            *kernwright.lstsq(a, b, ridge=0.5),
        )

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
    torch.library.opcheck(ops.lstsq, (a, b, None, 0.5, None, False, None))
    torch.library.opcheck(ops.least_norm, (a, b, None, False, None))
    torch.library.opcheck(ops.pivoted_qr, (a, "reduced", False, None, False, None))
    torch.library.opcheck(ops.solve_triangular, (h[:, :5], b[:, :5], True, True, False, None))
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
        (lambda: kernwright.pivoted_qr(a.clone().requires_grad_()), RuntimeError, "needs a gradient"),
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
    runs = json.loads(torchrun(2, script, "--width=48", "--steps=60"))
    ours, torchs = runs["kernwright"]["losses"], runs["torch"]["losses"]
    assert ours[-1] < ours[0] / 10
    np.testing.assert_allclose(ours, torchs, rtol=0.01)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_least_squares_with_real_ridges_and_a_conjugated_view(normal, dtype):
    a, b = ((normal(*shape) + 1j * normal(*shape)).to(dtype) for shape in [(2, 9, 4), (2, 9, 3)])
    ridges, a = a.real.new_tensor([0.5, 2]), a.conj()
    for ridge in (ridges, 0.5):
        damping = (ridge * torch.ones_like(ridges))[:, None, None] * torch.eye(4, device=a.device)
        expected = torch.linalg.solve(a.mH @ a + damping, a.mH @ b)
        x, residuals, _ = kernwright.lstsq(a, b, ridge=ridge)
        torch.testing.assert_close((x, residuals), (expected, (a @ expected - b).norm(dim=-2)))


def test_complex_numpy_arrays(device):
    a = np.random.default_rng(0).standard_normal((2, 6, 8), np.float32).view(np.complex64)
    for found, expected in zip(kernwright.qr(a, device=device), np.linalg.qr(a), strict=True):
        assert found.dtype == a.dtype
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)

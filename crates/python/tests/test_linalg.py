"""What PyTorch's samples leave out: conventions, further derivatives, transforms and compilation."""

import json
import runpy
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck
from torch.autograd.gradcheck import gradgradcheck
from torch.func import grad, jacfwd, jacrev, vmap
from torch.testing import assert_close

import kernwright
from kernwright import _lists, linalg

pytestmark = pytest.mark.filterwarnings("ignore:.*(torch.jit|performance drop|deprecated)")
TALL_SQUARE_AND_WIDE = [(6, 3), (4, 4), (3, 6)]


@pytest.fixture
def real(normal):
    return partial(normal, dtype=torch.float64)


def assert_derivatives(function, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, inputs, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("driver", [None, "gels", "gelsy"])
@pytest.mark.parametrize(
    ("a", "b"),
    [((7, 3), (7,)), ((2, 7, 3), (2, 7)), ((3, 7), (3,)), ((1, 7, 3), (2, 7, 4)), ((2, 7, 3), (1, 7, 4))],
)
def test_lstsq_has_torchs_fields(real, driver, a, b):
    a, b = real(*a), real(*b)
    expected = torch.linalg.lstsq(a.cpu(), b.cpu(), driver=driver or ("gels" if a.is_cuda else "gelsy"))
    assert_close(linalg.lstsq(a, b, driver=driver), expected, check_device=False)
    assert_close(linalg.lstsq(a.requires_grad_(), b, driver=driver), expected, check_device=False)


def test_gelsy_finds_the_rank_by_rcond(real):
    a, b = real(9, 2) @ real(2, 5) + 1e-9 * real(9, 5), real(9, 1)
    assert linalg.lstsq(a, b, driver="gelsy").rank == 5
    fit = linalg.lstsq(a, b, 1e-6, driver="gelsy")
    assert fit.rank == 2
    assert_close(fit.solution, torch.linalg.pinv(a, rtol=1e-6) @ b)


def test_out_follows_torchs_rules(normal):
    a = normal(5, 3)
    q, r = normal(3, 5, dtype=torch.float64).mT, normal(2)
    with pytest.warns(UserWarning, match="resized"):
        assert linalg.qr(a, out=(q, r)).Q is q
    assert_close((q.float(), r), tuple(linalg.qr(a)))
    arrays = np.empty((5, 3)), np.empty((3, 3))
    assert kernwright.qr(a.cpu().numpy(), out=arrays).R is arrays[1]
    assert_close(arrays[1], r.double().cpu().numpy(), rtol=0, atol=1e-5)


def test_bad_input_is_named(normal):
    a, needy = normal(5, 3), normal(5, 3).requires_grad_()
    for call, error, message in [
        (lambda: linalg.lstsq(a, a, driver="gelsd"), NotImplementedError, '"gelsd" needs an SVD'),
        (lambda: linalg.lstsq(a, a, driver="gelss"), NotImplementedError, '"gelss" needs an SVD'),
        (lambda: linalg.lstsq(a, a, driver="qr"), ValueError, "driver must be"),
        (lambda: kernwright.lstsq(a, a, driver="gelsy"), ValueError, "least_norm"),
        (lambda: linalg.qr(a.cpu().numpy()), TypeError, "must be a torch.Tensor"),
        (lambda: linalg.qr(a.half()), TypeError, "not float16"),
        (lambda: linalg.householder_product(a.mT, a[0]), ValueError, "no more columns than rows"),
        (lambda: linalg.qr(a, out=a), TypeError, "a tuple of 2"),
        (lambda: linalg.qr(a, out=(a.int(), a)), TypeError, "cannot hold float32"),
        (lambda: linalg.qr(a, out=(a.to("meta"), a)), ValueError, "not on meta"),
        (lambda: linalg.qr(needy, out=(a, a)), RuntimeError, "out= has no gradient"),
        (lambda: kernwright.qr([a], out=(a, a)), TypeError, "takes no out="),
        (lambda: linalg.qr(needy, "complete").R.sum().backward(), RuntimeError, "not unique"),
        (lambda: vmap(linalg.qr)(a), ValueError, r"shape \(..., m, n\)"),
        (lambda: vmap(kernwright.geqrf)(a), ValueError, r"shape \(..., m, n\)"),
        (
            lambda: grad(lambda x: vmap(kernwright.geqrf)(x).a.sum())(a[None]),
            RuntimeError,
            "needs a gradient",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("shape", TALL_SQUARE_AND_WIDE)
def test_the_derivatives_of_each_form_of_qr(real, shape):
    assert_derivatives(lambda a: kernwright.qr(a, "r").R, real(2, *shape))
    mode = "complete" if shape[0] <= shape[1] else "reduced"
    assert_derivatives(lambda a: tuple(kernwright.qr(a, mode, nonnegative=True)), real(2, *shape))


@pytest.mark.parametrize(("m", "n"), TALL_SQUARE_AND_WIDE)
def test_the_derivatives_of_least_squares(real, m, n):
    a, b = real(2, m, n), real(2, m, 2)
    assert_derivatives(lambda a, b: kernwright.lstsq(a, b)[:2], a, b)
    assert_derivatives(lambda a, b: kernwright.lstsq(a, b, ridge=0.3)[:2], a[0], b)
    for ridge in [a.new_tensor(0.3), a.new_tensor([0.2, 3])]:
        assert_derivatives(lambda a, b, ridge: kernwright.lstsq(a, b, ridge=ridge)[:2], a, b[..., 0], ridge)
    assert_derivatives(
        lambda u, v, b: kernwright.least_norm(u @ v, b, rcond=1e-10)[:2], real(m, 2), real(2, n), b
    )


@pytest.mark.parametrize(("m", "n"), [(5, 3), (3, 5)])
def test_the_derivatives_of_complex_least_squares_with_a_ridge(real, m, n):
    a, b = (torch.complex(real(*shape), real(*shape)) for shape in [(2, m, n), (2, m, 2)])
    assert_derivatives(lambda a, b, ridge: kernwright.lstsq(a, b, ridge=ridge)[:2], a, b, real(2).exp())


def test_squared_residuals_have_their_curvature_at_an_exact_fit(real):
    a = real(5, 2)
    found = torch.func.hessian(lambda b: linalg.lstsq(a, b, driver="gels").residuals.sum())(a @ real(2))
    assert_close(found, 2 * (torch.eye(5, device=a.device) - a @ torch.linalg.pinv(a)))


@pytest.mark.parametrize(("m", "n"), TALL_SQUARE_AND_WIDE)
def test_the_derivatives_of_any_reflectors(real, m, n):
    h, tau = real(2, m, n), real(2, 3)
    tau[0, :2] = tau.new_tensor([0, 1])
    assert_derivatives(kernwright.orgqr, h, tau)
    assert_derivatives(partial(kernwright.ormqr, left=False, transpose=True), h, tau, real(2, 5, m))


def test_a_shared_triangle_gets_the_sum_and_only_where_it_is_read(real):
    a = real(4, 4) + 4 * torch.eye(4).to(real(1))
    assert_derivatives(partial(linalg.solve_triangular, upper=False), a, real(3, 4, 2))


@pytest.mark.parametrize("outer", [jacfwd, jacrev])
@pytest.mark.parametrize("inner", [jacfwd, jacrev])
def test_transforms_nest(real, outer, inner):
    a, b = real(2, 4, 3), real(4, 1)

    def program(module, a):
        q, r = module.qr(a)
        return (module.solve_triangular(r, q.mT @ b, upper=True) ** 3).sum()

    expected = vmap(jacrev(jacrev(partial(program, torch.linalg))))(a)
    assert_close(vmap(outer(inner(partial(program, linalg))))(a), expected)
    found = outer(inner(lambda a: vmap(partial(program, linalg))(a).sum()))(a)
    assert_close(found[1, :, :, 1], expected[1])


def test_narrow_input_and_autocast_get_float32s_gradient(normal):
    a, b = normal(9, 4, dtype=torch.bfloat16), normal(9, 2, dtype=torch.bfloat16)

    def loss(a):
        return kernwright.qr(a).R.sum() + kernwright.lstsq(a, b.to(a.dtype), ridge=0.5).solution.sum()

    expected = grad(loss)(a.float())
    assert_close(grad(loss)(a), expected.bfloat16(), rtol=0, atol=2**-7 * expected.abs().max().item())
    with torch.autocast(a.device.type, torch.bfloat16):
        assert_close(grad(loss)(a.float()), expected, rtol=0, atol=0)


def test_a_list_that_needs_gradients_is_not_padded(real, monkeypatch):
    monkeypatch.setattr(_lists, "pads", lambda _: True)
    assert_derivatives(lambda *a: tuple(r for _, r in kernwright.qr(a)), real(5, 4), real(4, 3), real(5, 4))


def with_gradients(program, *inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = program(*inputs)
    return results, torch.autograd.grad(sum(x.sin().sum() for x in results), inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_forward_and_backward_compile_whole(real, dynamic):
    def program(a, b, tau):
        q, r = linalg.qr(a)
        return (
            linalg.solve_triangular(r, q.mT @ b, upper=True),
            *linalg.lstsq(a, b, driver="gels")[:2],
            linalg.lstsq(a, b, 1e-9, driver="gelsy").solution,
            linalg.householder_product(a, tau),
            kernwright.ormqr(a, tau, b),
        )

    inputs = real(2, 6, 4), real(2, 6, 3), real(2, 4)
    torch.compiler.reset()
    compiled = torch.compile(program, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    assert_close(with_gradients(compiled, *inputs), with_gradients(program, *inputs))


def test_transforms_and_out_compile_whole(real):
    def program(a, out):
        linalg.qr(a, out=out)
        return vmap(grad(lambda a: linalg.qr(a).R.sum()))(a)

    a, out = real(2, 4, 3), (real(2, 4, 3), real(2, 3, 3))
    found = torch.compile(program, fullgraph=True, backend="aot_eager")(a, out)
    assert_close(out, tuple(linalg.qr(a)))
    assert_close(found, program(a, out))


def test_lists_compile_whole(real, monkeypatch):
    def program(*matrices):
        fits = kernwright.lstsq(matrices, [a[:, 0] + 1 for a in matrices])
        return [r for _, r in kernwright.qr(matrices)] + [fit.solution for fit in fits]

    monkeypatch.setattr(_lists, "pads", lambda _: True)
    matrices = real(6, 4), real(5, 3), real(6, 4)
    compiled = torch.compile(program, fullgraph=True, backend="aot_eager")
    assert_close(compiled(*matrices), program(*matrices))
    assert_close(with_gradients(compiled, *matrices), with_gradients(program, *matrices))


@pytest.mark.parametrize("kind", [float, torch.tensor])
@pytest.mark.parametrize("batch", [(), (2,)], ids=["shared", "own"])
def test_a_changing_ridge_is_not_compiled_for_each_value(real, kind, batch):
    def program(a, b, ridge):
        return kernwright.lstsq(a, b, ridge=ridge).solution

    a, b = real(*batch, 6, 4), real(2, 6, 3)
    torch.compiler.reset()
    compiled = torch.compile(program, fullgraph=True, backend="aot_eager")
    with torch._dynamo.config.patch(recompile_limit=2):
        for ridge in (0.5, 0.25, 2.0, 3.0):
            assert_close(compiled(a, b, kind(ridge)), program(a, b, ridge))


def test_the_kalman_example_learns_its_noise_as_with_torch(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kalman.py", "--tracks=32", "--length=12", "--steps=30"])
    runpy.run_path(Path(__file__).parents[1] / "examples/kalman.py", run_name="__main__")
    report = json.loads(capsys.readouterr().out)
    ours, torchs = report["kernwright"], report["torch"]
    assert ours["losses"] == pytest.approx(torchs["losses"], abs=1e-4)
    assert ours["sensor_noise"] == pytest.approx(report["true"]["sensor_noise"], rel=0.3)

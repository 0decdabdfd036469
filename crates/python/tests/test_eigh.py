"""Symmetric eigenproblems, against PyTorch and NumPy."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck
from torch.autograd.gradcheck import gradgradcheck
from torch.testing import assert_close

import kernwright
from kernwright import linalg

TYPES = [(torch.float32, 1e-4), (torch.float64, 1e-12)]


@pytest.mark.parametrize("shape", [(5, 5), (2, 3, 70, 70), (0, 4, 4), (2, 0, 0), (3, 1, 1)])
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.parametrize(("dtype", "tolerance"), TYPES)
def test_it_is_torchs_but_for_signs(normal, shape, uplo, dtype, tolerance):
    a = normal(*shape, dtype=dtype)
    found, expected = linalg.eigh(a, uplo), torch.linalg.eigh(a.double(), uplo)
    assert type(found) is type(expected) and found.eigenvectors.mT.is_contiguous()
    for values in found.eigenvalues, linalg.eigvalsh(a, UPLO=uplo):
        assert_close(values, expected.eigenvalues.to(dtype), rtol=0, atol=tolerance)
    overlaps = (found.eigenvectors * expected.eigenvectors.to(dtype)).sum(-2).abs()
    assert_close(overlaps, torch.ones_like(overlaps), rtol=0, atol=tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_numpy_arrays_of_each_type(device, dtype):
    a = np.random.default_rng(0).standard_normal((2, 20, 20)).astype(dtype)
    a += a.swapaxes(1, 2)
    (values, q), real = kernwright.eigh(np.tril(a), device=device), np.promote_types(dtype, "f")
    assert values.dtype == q.dtype == real
    margin = 200 * np.finfo(real).eps
    np.testing.assert_allclose(q * values[:, None] @ q.swapaxes(1, 2), a, rtol=0, atol=margin)
    np.testing.assert_allclose(kernwright.eigvalsh(a, "U", device=device), values, rtol=0, atol=margin)


def test_a_list_gives_what_each_matrix_gives(normal):
    matrices = [normal(n, n) for n in (6, 3, 6, 0)] + [normal(2, 3, 3)]
    for a, found, values in zip(
        matrices, kernwright.eigh(matrices), kernwright.eigvalsh(matrices), strict=True
    ):
        assert_close(found, kernwright.eigh(a))
        assert_close(values, found.eigenvalues)


def test_nan_spoils_only_its_own_matrix(normal):
    a = normal(3, 4, 4)
    a[0, 1, 2] = a[1, 2, 1] = torch.nan
    for result in kernwright.eigh(a):
        assert result[1].isnan().all() and result[::2].isfinite().all()


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match=r"\(..., n, n\), not \(2, 3\)"):
        kernwright.eigh(np.ones((2, 3)))
    with pytest.raises(ValueError, match="UPLO"):
        kernwright.eigvalsh(np.eye(2), "lower")
    with pytest.raises(TypeError, match="complex64"):
        linalg.eigh(torch.eye(2, dtype=torch.complex64))


def invariants(module):
    """What does not depend on the vectors' signs, of the symmetric part of a matrix."""

    def of(a):
        values, q = module.eigh(a + a.mT)
        return values, q.square(), module.eigvalsh(a + a.mT, "U")

    return of


@pytest.mark.filterwarnings("ignore")
def test_first_and_second_derivatives(normal):
    a = normal(2, 4, 4, dtype=torch.float64).requires_grad_()
    assert gradcheck(invariants(linalg), a, check_forward_ad=True)
    assert gradgradcheck(invariants(linalg), a, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_own_samples_with_their_gradients(normal):
    from torch.testing._internal.common_methods_invocations import op_db

    for info in (info for info in op_db if info.name in ("linalg.eigh", "linalg.eigvalsh")):
        samples = list(info.sample_inputs(normal(1).device.type, torch.float64, requires_grad=True))
        assert len(samples) >= 8
        for sample in samples:
            outcomes = []
            for function in getattr(linalg, info.name.removeprefix("linalg.")), info.op:
                found = function(sample.input, **sample.kwargs)
                parts = [found[0], found[1].abs()] if isinstance(found, tuple) else [found]
                outcomes.append((parts, torch.autograd.grad(sum(x.exp().sum() for x in parts), sample.input)))
            assert_close(*outcomes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.jacfwd])
def test_it_works_under_vmap_and_jacobians(normal, transform):
    a = normal(3, 3, 2, dtype=torch.float64)
    found, expected = (torch.vmap(transform(invariants(module)), 2)(a) for module in (linalg, torch.linalg))
    assert_close(found, expected)


def test_equal_eigenvalues_have_a_gradient(normal):
    a = torch.eye(3, device=normal(1).device, requires_grad=True)
    assert_close(torch.autograd.grad(kernwright.eigh(a).eigenvalues.sum(), a)[0], a.detach())


def test_out_is_written(normal):
    a = normal(2, 3, 3)
    out = (a.new_empty(0), a.new_empty(0))
    assert linalg.eigh(a, out=out).eigenvectors is out[1]
    assert_close(out, tuple(linalg.eigh(a)), rtol=0, atol=0)
    assert linalg.eigvalsh(2 * a, out=out[0]) is out[0]
    assert_close(out[0], 2 * linalg.eigvalsh(a))


def test_the_shampoo_example_learns_as_with_torch():
    script = Path(__file__).parents[1] / "examples/shampoo.py"
    runs = json.loads(subprocess.check_output([sys.executable, script, "--width=32", "--steps=40"]))
    ours, torchs = runs["kernwright"]["losses"], runs["torch"]["losses"]
    assert ours[-1] < ours[0] / 4
    np.testing.assert_allclose(ours, torchs, rtol=1e-3)

"""QR of NumPy arrays, against SciPy's LAPACK in f64."""

import numpy as np
import pytest
from scipy.linalg import lapack

import kernwright


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("shape", [(1, 1), (40, 40), (70, 33), (33, 70), (3, 20, 9), (2, 1, 3, 9, 20)])
@pytest.mark.parametrize("accuracy", ["full", "fast"])
def test_factors_are_lapacks(device, shape, accuracy):
    a = normal(*shape)
    factors = kernwright.geqrf(a, accuracy=accuracy, device=device)
    assert (factors.a.shape, factors.tau.shape) == (shape, (*shape[:-2], min(shape[-2:])))
    assert factors.a.dtype == factors.tau.dtype == np.float32
    np.testing.assert_array_equal(a, normal(*shape))
    for index in np.ndindex(shape[:-2]):
        h, tau, *_ = lapack.dgeqrf(a[index].astype(np.float64))
        np.testing.assert_allclose(factors.a[index], h, atol=1e-4)
        np.testing.assert_allclose(factors.tau[index], tau, atol=1e-4)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.transpose(2, 0, 1),
        lambda a: a[::-1, ::2, 1:],
        lambda a: np.broadcast_to(a[0], (3, 12, 10)),
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(b"x" + a.tobytes(), np.float32, offset=1).reshape(a.shape),
    ],
    ids=["permuted", "sliced", "broadcast", "big-endian", "unaligned"],
)
def test_a_view_gives_the_bits_of_its_copy(device, view):
    a = view(normal(4, 12, 10))
    copy = np.array(a, np.float32, order="C")
    for found, expected in zip(*(kernwright.geqrf(x, device=device) for x in (a, copy)), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3), (2, 4, 0), (0, 0)])
def test_nothing_gives_nothing_of_the_right_shape(device, shape):
    h, tau = kernwright.geqrf(np.zeros(shape, np.float32), device=device)
    assert (h.shape, tau.shape) == (shape, (*shape[:-2], min(shape[-2:])))


def test_reproducible_ignores_the_batch(device):
    a = normal(40, 50, 50)
    alone, together = (kernwright.geqrf(x, reproducible=True, device=device).a for x in (a[:1], a))
    np.testing.assert_array_equal(alone[0], together[0])


@pytest.mark.parametrize(
    ("a", "options", "error", "message"),
    [
        ([[1.0]], {}, TypeError, "torch.Tensor or a numpy.ndarray, not list"),
        (np.ma.masked_less(normal(2, 2), 0), {}, TypeError, "not MaskedArray"),
        (np.eye(2, dtype=bool), {}, TypeError, "not bool"),
        (normal(3), {}, ValueError, r"shape \(..., m, n\), not \(3,\)"),
        (normal(2, 2), {"accuracy": "exact"}, ValueError, "full or fast, not `exact`"),
        (normal(2, 2), {"device": "tpu"}, ValueError, "`tpu` is no backend"),
        (normal(2, 2), {"device": "cuda:one"}, ValueError, "like cuda:1"),
        (normal(2, 2), {"device": "wgpu:99"}, RuntimeError, "99"),
    ],
)
def test_bad_input_is_named(a, options, error, message):
    with pytest.raises(error, match=message):
        kernwright.geqrf(a, **options)

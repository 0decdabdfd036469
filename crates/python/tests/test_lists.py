"""Lists of matrices of many sizes, padded into shared batches as on a GPU."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import kernwright
from kernwright import _lists

SHAPES = [(40, 40), (33, 21), (21, 33), (37, 37), (33, 21), (30, 38), (39, 25), (0, 3), (2, 6, 5)]


@pytest.fixture(autouse=True)
def padding_everywhere(monkeypatch):
    monkeypatch.setattr(_lists, "pads", torch.is_tensor)


@pytest.fixture
def matrices(normal):
    return [normal(*shape, dtype=torch.float64) for shape in SHAPES]


def batches(results):
    return len({x.untyped_storage().data_ptr() for x in results if x.numel()})


@pytest.mark.parametrize("mode", ["reduced", "complete", "r"])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_qr_gives_what_each_matrix_does(matrices, mode, nonnegative):
    found = kernwright.qr(matrices, mode, nonnegative=nonnegative)
    assert_close(found, [kernwright.qr(a, mode, nonnegative=nonnegative) for a in matrices])
    assert batches(r for _, r in found) == 2


def test_geqrf_gives_what_each_matrix_does_and_a_nan_spoils_no_other(matrices):
    matrices = [a.float() for a in matrices]
    matrices[1][0, 0] = torch.nan
    found, expected = kernwright.geqrf(matrices), [kernwright.geqrf(a) for a in matrices]
    assert found.pop(1).a.isnan().any() and expected.pop(1).a.isnan().any()
    assert_close(found, expected, rtol=0, atol=2e-4)
    assert batches(h for h, _ in found) == 2


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_smaller_matrices_start_later_and_keep_their_factors(normal, mode):
    sizes = [(110, 104), (70, 70), (40, 66), (45, 33)]
    matrices = [normal(*size, dtype=torch.float64) for size in sizes]
    assert _lists.late_starts(sizes, sizes[0]) == [0, 32, 32, 64]
    found = kernwright.qr(matrices, mode)
    assert batches(r for _, r in found) == 1
    assert_close(found, [kernwright.qr(a, mode) for a in matrices])
    assert_close(kernwright.geqrf(matrices), [kernwright.geqrf(a) for a in matrices])
    singles = [a.float() for a in matrices]
    assert_close(kernwright.qr(singles, mode), [kernwright.qr(a, mode) for a in singles], rtol=0, atol=5e-4)


def test_a_long_list_of_views_is_padded_like_any_other(normal):
    whole = normal(60, 60)
    views = [whole[:n, 3 : n + 1].T if n % 2 else whole[1 : n + 1, ::2] for n in range(30, 55)]
    found = _lists.gather(views, (54, 54))
    for padded, a in zip(found, views, strict=True):
        assert torch.equal(padded, torch.nn.functional.pad(a, (0, 54 - a.shape[1], 0, 54 - len(a))))


def test_a_reproducible_matrix_is_never_padded(matrices):
    found = kernwright.geqrf(matrices, reproducible=True)
    assert_close(found, [kernwright.geqrf(a, reproducible=True) for a in matrices], rtol=0, atol=0)
    assert batches(h for h, _ in found) == 7


@pytest.mark.parametrize("ridge", [0, 0.3])
def test_lstsq_gives_what_each_system_does(normal, matrices, ridge):
    matrices[4][:, 0] = matrices[4][:, 1]
    sides = [normal(*a.shape[:-1], *[(), (1,), (3,)][at % 3], dtype=a.dtype) for at, a in enumerate(matrices)]
    found = kernwright.lstsq(matrices, sides, ridge=ridge)
    expected = [kernwright.lstsq(a, b, ridge=ridge) for a, b in zip(matrices, sides, strict=True)]
    assert_close(found, expected, equal_nan=True)
    assert found[4].status == (ridge == 0) and batches(x for x, _, _ in found[:7]) == 2
    with pytest.raises(ValueError, match="must have 33 rows"):
        kernwright.lstsq(matrices[:2], [sides[0], sides[0]])
    with pytest.raises(ValueError, match="list of as many"):
        kernwright.lstsq(matrices, sides[1:])


def test_numpy_systems_of_one_size_may_have_sides_of_different_widths():
    generator = np.random.default_rng(0)
    arrays = list(generator.standard_normal((3, 5, 3)))
    sides = [generator.standard_normal(shape) for shape in [(5, 1), (5, 2), (5,)]]
    expected = [kernwright.lstsq(a, b, device="cpu") for a, b in zip(arrays, sides, strict=True)]
    assert_close(kernwright.lstsq(arrays, sides, device="cpu"), expected)


def test_numpy_arrays_are_taken_too(matrices):
    arrays = [a.cpu().numpy() for a in matrices[:7]]
    found = kernwright.lstsq(arrays, [a[:, 0] for a in arrays])
    assert_close(found, [kernwright.lstsq(a, a[:, 0]) for a in arrays])


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [
        ([(n, n) for n in range(64, 433, 16)], [24]),
        ([(4096, 4096), (64, 64), (60, 60)], [1, 2]),
        ([(432, 432)] * 100 + [(64, 64)] * 100, [100, 100]),
        ([(100_000, 4), (4, 100_000)], [1, 1]),
    ],
)
def test_padding_is_bounded(sizes, counts):
    groups = _lists.groups([torch.empty(size, device="meta") for size in sizes], may_pad=True)
    assert [len(group.indices) for group in groups] == counts

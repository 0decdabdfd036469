"""PyTorch's own samples for the operations that we stand in for, from its OpInfo database."""

import functools
import os
import random

import pytest
import torch
from torch.autograd import gradcheck
from torch.autograd.gradcheck import gradgradcheck
from torch.testing import assert_close

import kernwright
from kernwright import linalg

OURS = {
    "linalg.qr": linalg.qr,
    "linalg.lstsq": linalg.lstsq,
    "linalg.householder_product": linalg.householder_product,
    "linalg.solve_triangular": linalg.solve_triangular,
    "geqrf": kernwright.geqrf,
    "ormqr": kernwright.ormqr,
}
TYPES = {torch.float32: 1e-4, torch.float64: 1e-12, torch.complex64: 1e-4, torch.complex128: 1e-12}
NEEDS_SVD = ("gelsd", "gelss")
# For each operation and type, with a quarter as many empty ones beside them. 2000 takes them all.
DERIVATIVE_SAMPLES = int(os.environ.get("KERNWRIGHT_TEST_DERIVATIVE_SAMPLES", 12))


@functools.cache
def database():
    from torch.testing._internal.common_methods_invocations import op_db

    return {info.name: info for info in op_db if info.name in OURS and not info.variant_test_name}


def samples(name, device, dtype, requires_grad=False):
    """Each one's operands and settings."""
    found = database()[name].sample_inputs(device, dtype, requires_grad=requires_grad)
    found = [((sample.input, *sample.args), sample.kwargs) for sample in found]
    assert len(found) >= 8
    return [(operands, settings) for operands, settings in found if settings.get("driver") not in NEEDS_SVD]


def drawn(found):
    """So many of the samples that have entries, and a quarter as many of the others."""
    random.Random(0).shuffle(found)
    full = [sample for sample in found if all(x.numel() for x in sample[0])]
    empty = [sample for sample in found if not all(x.numel() for x in sample[0])]
    return full[:DERIVATIVE_SAMPLES] + empty[: DERIVATIVE_SAMPLES // 4]


def listed(results):
    return list(results) if isinstance(results, tuple) else [results]


def assert_near(found, expected, tolerance):
    for x, y in zip(listed(found), listed(expected), strict=True):
        largest = y.abs().max().item() if y.numel() else 0
        assert_close(x, y, rtol=0, atol=tolerance * max(largest, 1))


@pytest.fixture
def where(normal):
    return normal(1).device.type


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("name", OURS)
def test_results_out_and_vmap(name, dtype, where):
    for operands, settings in samples(name, where, dtype):
        ours = functools.partial(OURS[name], **settings)
        found, expected = ours(*operands), database()[name].op(*operands, **settings)
        assert_near(found, expected, TYPES[dtype])
        assert type(found) is type(expected) or name == "geqrf"

        out = tuple(x.new_empty(0) for x in listed(found))
        returned = ours(*operands, out=out if isinstance(found, tuple) else out[0])
        assert all(x is y for x, y in zip(listed(returned), out, strict=True))
        assert_near(returned, found, 0)

        # The first operand is mapped along its last axis, and any other is shared.
        first, *rest = operands
        axes = (-1, *[None] * len(rest))
        mapped = torch.vmap(ours, axes)(torch.stack([first, first / 2], -1), *rest)
        for at, alone in enumerate([found, ours(first / 2, *rest)]):
            assert_near(tuple(x[at] for x in listed(mapped)), alone, TYPES[dtype])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in OURS if name != "geqrf"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_first_and_second_derivatives(name, dtype, where):
    for operands, settings in drawn(samples(name, where, dtype, requires_grad=True)):

        def ours(*operands, settings=settings):
            return tuple(listed(OURS[name](*operands, **settings))[:2])

        assert gradcheck(ours, operands, fast_mode=True, check_forward_ad=True)
        assert gradgradcheck(ours, operands, fast_mode=True, check_fwd_over_rev=True)

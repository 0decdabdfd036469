"""The arrays of other libraries: a least one that is made here, and CuPy's and JAX's on a GPU."""

import sys

import numpy as np
import pytest
import torch
from conftest import needs_gpu
from torch.testing import assert_close

import kernwright
from kernwright import _torch, mxfp4


class Foreign:
    """This module is its namespace."""

    def __init__(self, array):
        self._array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype
        self.strides = array.strides
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    def __array_namespace__(self):
        return sys.modules[__name__]

    def __getitem__(self, index):
        return Foreign(self._array[index])

    def copy(self):
        return Foreign(self._array.copy())

    def view(self, dtype):
        return Foreign(self._array.view(dtype))


def from_dlpack(x):
    return Foreign(np.from_dlpack(x))


def stack(arrays):
    return Foreign(np.stack([x._array for x in arrays]))


def pad(x, margins):
    return Foreign(np.pad(x._array, margins))


@pytest.fixture(params=[__name__, *(pytest.param(name, marks=needs_gpu) for name in ("cupy", "jax.numpy"))])
def foreign(request, monkeypatch):
    """Makes an array of the library from a CPU tensor."""
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    namespace = pytest.importorskip(request.param)
    return lambda x: namespace.from_dlpack(x if request.param == __name__ else x.cuda())


def test_results_are_of_the_operands_kind(foreign):
    torch.manual_seed(0)
    tensors = torch.randn(3, 32, 5), torch.randn(3, 32, 2), torch.randn(4, 64)

    def program(a, b, x):
        h, tau = kernwright.geqrf(a)
        yield from (h, tau, kernwright.ormqr(h, tau, b), *kernwright.qr(a[:, ::2]))
        yield from (*kernwright.lstsq(a, b[..., 0], ridge=0.5), *kernwright.lstsq(a[0], b))
        yield from kernwright.qr([a[0], a[1]])[1]
        yield mxfp4.dequantize(*mxfp4.quantize(x), dtype="float16")

    arrays = [foreign(x) for x in tensors]
    for found, expected in zip(program(*arrays), program(*tensors), strict=True):
        assert type(found) is type(arrays[0])
        assert_close(torch.from_dlpack(found).cpu(), expected, rtol=0, atol=1e-5)
    reversed_rows = torch.from_dlpack(kernwright.qr(arrays[0][:, ::-1]).R).cpu()
    assert_close(reversed_rows, kernwright.qr(tensors[0].flip(1)).R, rtol=0, atol=1e-5)


def test_an_operand_is_shared(foreign, monkeypatch):
    a, call, seen = foreign(torch.randn(8, 8)), _torch.call, []
    monkeypatch.setattr(_torch, "call", lambda *given: seen.append(given[2].data_ptr()) or call(*given))
    kernwright.geqrf(a)
    assert seen == [torch.from_dlpack(a).data_ptr()]


def test_bad_input_is_named(foreign):
    a = foreign(torch.randn(8, 8))
    for other in (np.eye(8, dtype="f"), torch.eye(8)):
        with pytest.raises(TypeError, match="b must be an array of"):
            kernwright.lstsq(a, other)
    with pytest.raises(TypeError, match="out= is for torch"):
        kernwright.qr(a, out=(a, a))


def test_systems_of_one_size_may_have_sides_of_different_widths(foreign):
    arrays, sides = [torch.randn(9, 3), torch.randn(9, 3)], [torch.randn(9, 1), torch.randn(9, 2)]
    found = kernwright.lstsq(list(map(foreign, arrays)), list(map(foreign, sides)))
    for fit, a, b in zip(found, arrays, sides, strict=True):
        assert_close(torch.from_dlpack(fit.solution.copy()).cpu(), kernwright.lstsq(a, b).solution)

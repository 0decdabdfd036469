"""Run by test_hip.py: takes CPU tensors down the path of GPU ones, to the stand-in for the HIP runtime.

Its device memory is the host's, so a tensor can pose as a ROCm one by a change to its capsule.
"""

import ctypes
import os

import numpy as np
import pytest
import torch

import kernwright
from kernwright import _cuda, _native, _torch, experts, mxfp4
from kernwright._dense import batch
from kernwright._operation import Gpu
from kernwright._ops.mxfp4_convert import ConvertOp
from kernwright.torch import Linear

ROCM, CUDA = 10, 2
hip, stream = ctypes.CDLL(os.environ["KERNWRIGHT_ROCM"]), ctypes.c_void_p()
assert hip.hipSetDevice(1) == hip.hipStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
pointer = ctypes.pythonapi.PyCapsule_GetPointer
pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]


def on_device(x, kind=ROCM, index=1):
    capsule = torch._C._to_dlpack(x)
    (ctypes.c_int * 2).from_address(pointer(capsule, b"dltensor") + 8)[:] = kind, index
    return capsule


def test_a_run_is_queued_on_the_callers_stream():
    a, h, tau = torch.randn(70, 100), torch.zeros(100, 70).mT, torch.zeros(70)
    plan = _native.geqrf(batch(a), "full", False).plan(Gpu("hip", 1, is_capturing=False), operands=1)
    scratch = [torch.zeros(plan.scratch_bytes, dtype=torch.uint8)] if plan.scratch_bytes else []
    tensors = [a, h, tau, *scratch]
    assert plan.run(stream.value, *map(on_device, tensors))
    assert not tau.any(), "the call waited"
    assert hip.hipStreamSynchronize(stream) == 0
    torch.testing.assert_close(h, torch.geqrf(a).a, rtol=0, atol=2e-4)
    for kind, index in [(CUDA, 1), (ROCM, 0)]:
        with pytest.raises(ValueError, match="every tensor must be on cuda:1"):
            plan.run(stream.value, *(on_device(x, kind, index) for x in tensors))


def waiting(run):
    def posed(handle, *tensors):
        queued = run(handle, *(x if x is None else on_device(x) for x in tensors))
        return hip.hipStreamSynchronize(stream) == 0 and queued

    return posed


def everything():
    torch.manual_seed(0)
    a, b, x = (
        torch.randn(2, 3, 40, 9).transpose(0, 1),
        torch.randn(3, 2, 40, 2),
        torch.randn(5, 65).bfloat16()[:, 1:],
    )
    h, tau = kernwright.geqrf(a)
    yield from (h, tau, kernwright.ormqr(h, tau, b), *kernwright.qr(a.double()), *kernwright.lstsq(a, b))
    yield from kernwright.lstsq(a, b, ridge=0.5)
    yield kernwright.solve_triangular(h[0, 0, :9], b[..., :9, :], upper=True)
    yield kernwright.orgqr(h, tau[..., :4])
    yield _torch.padded(
        [a[0, 0, :m, 1:] if m % 2 else a[2, 1, :m].T for m in range(1, 15)], (14, 15), [0, 1] * 7
    ).contiguous()
    up, down = mxfp4.quantize(torch.randn(3, 64, 65)[..., 1:]), mxfp4.quantize(torch.randn(3, 64, 32))
    yield from (
        *up,
        mxfp4.dequantize(*up),
        *_torch.call(ConvertOp, None, *down, 192, 32, "plain", "prepacked"),
    )
    layer = Linear.from_linear(torch.nn.Linear(64, 50))
    yield layer(x)
    # The sums are positive, so that the host's second rounding is small beside each.
    layer.bias += 8
    yield layer.bfloat16()(x)
    up, down = experts.Weights(*up, torch.randn(3, 64).bfloat16()), experts.Weights(*down)
    yield experts.grouped_matmul(x, torch.tensor([2, 0, 3]), up, swiglu=experts.SwiGlu(), dtype=torch.float32)
    gates, ids = torch.rand(5, 3).bfloat16().topk(2)
    yield experts.layer(x, ids, gates, up, down, dtype=torch.float32)


def test_every_operation_agrees_with_the_host(monkeypatch):
    expected = list(everything())
    replacements = {
        "BACKEND": "hip",
        "_stream": lambda _: stream.value,
        "_capturing": lambda _: False,
        "_runner": waiting,
        "_current_device": lambda: 1,
        "_empty_here": lambda shape, strides, dtype: torch.empty_strided(shape, strides, dtype=dtype),
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(_cuda, name, replacement)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda _: 1)
    monkeypatch.setattr(_torch, "_is_direct", lambda *_: True)
    monkeypatch.setattr(_torch, "_OPS", None)
    for found, right in zip(everything(), expected, strict=True):
        within = {"rtol": 1e-4, "atol": 1e-4} if found.dtype == torch.float32 else {}
        torch.testing.assert_close(found, right, check_stride=True, **within)
    weights = mxfp4.Weights(*mxfp4.quantize(np.ones((4, 32), np.float32)))
    with pytest.raises(TypeError, match="codes must be too"):
        mxfp4.matmul(torch.ones(1, 32).bfloat16(), weights)

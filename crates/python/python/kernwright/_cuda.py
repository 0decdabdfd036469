"""Launches on CUDA tensors: on their device's current stream, with results and scratch from torch.

A call of a few microseconds spends most of its time here, so whatever follows from types and
shapes is checked and worked out once, with the plan.
"""

import math
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _checks, _native
from ._checks import BLOCK

Format: TypeAlias = tuple[int, int, str]
Sizes: TypeAlias = tuple[int, ...]
Layout: TypeAlias = tuple[Sizes, Sizes, torch.dtype]
Run: TypeAlias = Callable[..., bool]

# PyTorch for ROCm calls its tensors cuda too, and brings its own runtime.
BACKEND = "hip" if torch.version.hip else "cuda"
if torch.version.hip:
    _native.prefer_rocm(os.path.join(os.path.dirname(torch.__file__), "lib"))

# A QR plan may own a CUDA graph; the others are a few hundred bytes.
QR_PLANS = 256
OTHER_PLANS = 4096

# The code that torch.compile generates uses these, since the public ones take several times as long.
_C: Any = torch._C
_stream = getattr(_C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream)
_current_device = getattr(_C, "_cuda_getDevice", torch.cuda.current_device)
_empty_here = getattr(_C._dynamo.guards, "_empty_strided_cuda", None)


def _empty(device: int, layout: Layout) -> Tensor:
    if _empty_here and device == _current_device():
        result: Tensor = _empty_here(*layout)
        return result
    return torch.empty_strided(layout[0], layout[1], dtype=layout[2], device=f"cuda:{device}")


def _meta(shape: Sizes, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="meta")


def _layout(shape: Sizes, dtype: torch.dtype = torch.uint8) -> Layout:
    return shape, _meta(shape, dtype).stride(), dtype


def _scratch(size: int) -> Layout | None:
    return _layout((size,)) if size else None


def _runner(run: Run) -> Run:
    """`run`, taking tensors. Before version 2.11, torch shares them only through capsules."""
    if hasattr(Tensor, "__dlpack_c_exchange_api__"):
        return run
    return lambda stream, *tensors: run(stream, *(x if x is None else _C._to_dlpack(x) for x in tensors))


def _packed(*tensors: Tensor) -> list[Tensor]:
    """The tensors, or copies of those that have gaps or are not aligned for vector loads."""
    return [
        x if x.is_contiguous() and x.data_ptr() % 16 == 0 else x.clone(memory_format=torch.contiguous_format)
        for x in tensors
    ]


def _capturing(device: int) -> bool:
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def _batch_stride(extents: list[int], strides: Sizes) -> int | None:
    """The one stride that walks all the leading axes, if there is one."""
    step, count = 0, 1
    for extent, stride in zip(reversed(extents), reversed(strides), strict=True):
        if count == 1:
            step = stride
        elif extent > 1 and stride != step * count:
            return None
        count *= extent
    return step


@lru_cache(QR_PLANS)
def _geqrf_plan(
    device: int, dtype: torch.dtype, shape: Sizes, strides: Sizes, accuracy: str, reproducible: bool
) -> tuple[Run, Layout, Layout, Layout | None] | None:
    _checks.geqrf(_meta(shape, dtype))
    *leading, m, n = shape
    step = _batch_stride(leading, strides[:-2]) if math.prod(shape) else 0
    if step is None:
        return None
    batch, how = (math.prod(leading), m, n), (reproducible, _capturing(device))
    plan = _native.plan_geqrf((BACKEND, device), batch, (step, strides[-2], strides[-1]), accuracy, how)
    h = (tuple(shape), _meta((*leading, n, m), dtype).mT.stride(), dtype)
    return _runner(plan.run), h, _layout((*leading, min(m, n)), dtype), _scratch(plan.scratch_bytes)


def geqrf(a: Tensor, accuracy: str, reproducible: bool) -> tuple[Tensor, Tensor]:
    device = a.get_device()
    plan = _geqrf_plan(device, a.dtype, a.shape, a.stride(), accuracy, reproducible)
    if plan is None:
        return geqrf(a.contiguous(), accuracy, reproducible)
    run, h_layout, tau_layout, scratch = plan
    h, tau = _empty(device, h_layout), _empty(device, tau_layout)
    run(_stream(device), a, h, tau, scratch and _empty(device, scratch))
    return h, tau


@lru_cache(OTHER_PLANS)
def _quantize_plan(device: int, dtype: torch.dtype, shape: Sizes, rule: str) -> tuple[Run, Layout, Layout]:
    name = _checks.quantize(_meta(shape, dtype))
    *leading, k = shape
    plan = _native.plan_quantize((BACKEND, device), math.prod(shape) // BLOCK, name, rule)
    return _runner(plan.run), _layout((*leading, k // 2)), _layout((*leading, k // BLOCK))


def quantize(x: Tensor, rule: str) -> tuple[Tensor, Tensor]:
    device = x.get_device()
    run, codes_layout, scales_layout = _quantize_plan(device, x.dtype, x.shape, rule)
    codes, scales = _empty(device, codes_layout), _empty(device, scales_layout)
    if not run(_stream(device), x, codes, scales):
        run(_stream(device), *_packed(x), codes, scales)
    return codes, scales


@lru_cache(OTHER_PLANS)
def _dequantize_plan(device: int, scales: Sizes, dtype: torch.dtype) -> tuple[Run, Layout]:
    plan = _native.plan_dequantize(
        (BACKEND, device), math.prod(scales), _checks.dtype(dtype, _checks.FLOATS, "dtype")
    )
    return _runner(plan.run), _layout((*scales[:-1], scales[-1] * BLOCK), dtype)


def dequantize(codes: Tensor, scales: Tensor, dtype: torch.dtype) -> Tensor:
    device = codes.get_device()
    run, layout = _dequantize_plan(device, scales.shape, dtype)
    values = _empty(device, layout)
    if not run(_stream(device), codes, scales, values):
        run(_stream(device), *_packed(codes, scales), values)
    return values


def convert(codes: Tensor, scales: Tensor, matrix: Format, layout: str) -> tuple[Tensor, Tensor]:
    device = codes.get_device()
    run = _runner(_native.plan_convert((BACKEND, device), matrix, layout).run)
    new_codes, new_scales = map(codes.new_empty, _native.sizes((matrix[0], matrix[1], layout)))
    run(_stream(device), *_packed(codes, scales), new_codes, new_scales)
    return new_codes, new_scales


@lru_cache(OTHER_PLANS)
def _matmul_plan(
    device: int,
    dtype: torch.dtype,
    shape: Sizes,
    weights: Format,
    activations: str,
    rule: str,
    reproducible: bool,
) -> tuple[Run, Layout, Layout | None]:
    _checks.matmul(_meta(shape, dtype), weights[1], activations)
    how = (reproducible, _capturing(device))
    plan = _native.plan_matmul((BACKEND, device), math.prod(shape[:-1]), weights, activations, rule, how)
    return _runner(plan.run), _layout((*shape[:-1], weights[0]), dtype), _scratch(plan.scratch_bytes)


def matmul(
    a: Tensor, codes: Tensor, scales: Tensor, weights: Format, activations: str, rule: str, reproducible: bool
) -> Tensor:
    device = a.get_device()
    run, layout, scratch = _matmul_plan(device, a.dtype, a.shape, weights, activations, rule, reproducible)
    c, room = _empty(device, layout), scratch and _empty(device, scratch)
    if not run(_stream(device), a, codes, scales, c, room):
        run(_stream(device), *_packed(a, codes, scales), c, room)
    return c

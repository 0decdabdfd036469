"""Launches on CUDA tensors: on their device's current stream, with results and scratch from torch.

A call of a few microseconds spends most of its time here, so whatever follows from types and
shapes is checked and worked out once, with the plan.
"""

import math
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _checks, _native, _routines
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


def result_layouts(name: str, inputs: list[Tensor], settings: Sequence[float]) -> list[Layout]:
    """The results of a routine. Matrices are column-major, as torch's own are."""
    real = torch.float64 if _routines.check(name, inputs) == "float64" else torch.float32
    leading, layouts = inputs[0].shape[:-2], []
    for last in _routines.results(name, [x.shape for x in inputs], settings, torch.sym_min):
        like = _meta((*leading, *last[::-1]), real if last else torch.int32)
        like = like.mT if len(last) == 2 else like
        layouts.append((tuple(like.shape), like.stride(), like.dtype))
    return layouts


@lru_cache(QR_PLANS)
def _routine_plan(
    device: int,
    name: str,
    layouts: tuple[Layout, ...],
    settings: tuple[float, ...],
    accuracy: str,
    reproducible: bool,
) -> tuple[Run, list[Layout], Layout] | None:
    inputs = [_meta(shape, dtype) for shape, _, dtype in layouts]
    dtype = _routines.check(name, inputs)
    batches = [
        _routines.operand(x[0], x[1], _routines.is_tau(name, index)) for index, x in enumerate(layouts)
    ]
    operands = [batch for batch in batches if batch]
    if len(operands) < len(layouts):
        return None
    how = (reproducible, _capturing(device))
    plan = _native.plan_routine((BACKEND, device), (name, dtype, operands, settings), accuracy, how)
    return _runner(plan.run), result_layouts(name, inputs, settings), _layout((plan.scratch_bytes,))


def routine(
    name: str, inputs: list[Tensor], settings: tuple[float, ...], accuracy: str, reproducible: bool
) -> list[Tensor]:
    device, layouts = inputs[0].get_device(), tuple((x.shape, x.stride(), x.dtype) for x in inputs)
    plan = _routine_plan(device, name, layouts, settings, accuracy, reproducible)
    if plan is None:
        return routine(name, [x.contiguous() for x in inputs], settings, accuracy, reproducible)
    results = [_empty(device, layout) for layout in plan[1]]
    plan[0](_stream(device), *[*inputs, None, None][:3], *[*results, None, None][:3], _empty(device, plan[2]))
    return results


@lru_cache(QR_PLANS)
def _geqrf_plan(
    device: int, dtype: torch.dtype, shape: Sizes, strides: Sizes, accuracy: str, reproducible: bool
) -> tuple[Run, Layout, Layout, Layout | None] | None:
    layouts, operand = (
        result_layouts("geqrf", [_meta(shape, dtype)], ()),
        _routines.operand(shape, strides, False),
    )
    if operand is None:
        return None
    plan = _native.plan_geqrf((BACKEND, device), *operand, accuracy, (reproducible, _capturing(device)))
    return _runner(plan.run), layouts[0], layouts[1], _scratch(plan.scratch_bytes)


def geqrf(a: Tensor, accuracy: str, reproducible: bool) -> Sequence[Tensor]:
    """In float32 this is `routine` with less work for each call."""
    if a.dtype is not torch.float32:
        return routine("geqrf", [a], (), accuracy, reproducible)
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

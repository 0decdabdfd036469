"""Runs operations on CUDA tensors: on their device's current stream, with results and scratch from torch.

A call of a few microseconds spends most of its time here, so whatever follows from types, shapes and
settings is checked and worked out once, with the plan. Nothing else goes into a plan, so a model's layers
share theirs.
"""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any, TypeAlias

import torch
from torch import Tensor

from . import _native
from ._checks import type_name
from ._operation import Batch, Gpu, NeedsCopy, Operation, Result

Sizes: TypeAlias = tuple[int, ...]
# A tensor's shape, strides and type.
Layout: TypeAlias = tuple[Sizes, Sizes, torch.dtype]
Arguments: TypeAlias = tuple[Any, ...]
Run: TypeAlias = Callable[..., bool]
# What runs it, and the layouts of its results and of any scratch.
Plan: TypeAlias = tuple[Run, list[Layout], Layout | None]

# Each operation's cache of plans.
PLANS: dict[type[Operation], Callable[..., Plan | None]] = {}

# PyTorch for ROCm calls its tensors cuda too, and brings its own runtime.
BACKEND = "hip" if torch.version.hip else "cuda"
if torch.version.hip:
    _native.prefer_rocm(os.path.join(os.path.dirname(torch.__file__), "lib"))

# What vector loads need of an address.
_ALIGNMENT = 16
# `MOST_TENSORS` in lend.rs, less one output and the scratch.
_PADDED_TOGETHER = 11
_PADDINGS_KEPT = 256

# The code that torch.compile generates uses these, since the public ones take several times as long.
_C: Any = torch._C
_stream = getattr(_C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream)
_current_device = getattr(_C, "_cuda_getDevice", torch.cuda.current_device)
_empty_here: Any = getattr(_C._dynamo.guards, "_empty_strided_cuda", None)


def launcher(operation: type[Operation]) -> Callable[[Arguments], list[Tensor]]:
    """A function that queues `operation` and returns its results. It keeps the latest plans."""
    plans = PLANS[operation] = lru_cache(operation.plans_kept)(partial(_plan, operation))
    tensors_of, settings_of = _picker(operation.tensors), _picker(operation.settings)
    further, walks_strides = operation.further_operands, operation.walks_strides

    # Each comprehension or further call in here would add a twentieth to the time of a call.
    def launch(arguments: Arguments) -> list[Tensor]:
        first = arguments[0]
        device = first.get_device()
        plan = plans(
            device,
            first.shape,
            first.stride() if walks_strides else None,
            first.dtype,
            further and _layouts(arguments, further),
            settings_of(arguments),
        )
        if plan is None:
            return launch(tuple(map(_contiguous, arguments)))
        run, layouts, scratch = plan
        empty = _empty_here if _empty_here and device == _current_device() else partial(_empty_on, device)
        tensors, results = tensors_of(arguments), []
        for like in layouts:
            results.append(empty(*like))
        written = [*results, empty(*scratch)] if scratch else results
        if not run(_stream(device), *tensors, *written):
            run(_stream(device), *map(_contiguous, tensors), *written)
        return results

    return launch


def padded(matrices: Sequence[Tensor], starts: Sequence[int], rows: int, columns: int) -> Tensor:
    """A column-major batch of `matrices`, which have one real type and one device, with zeros round each."""
    device, dtype = matrices[0].get_device(), matrices[0].dtype
    batch = matrices[0].new_empty_strided((len(matrices), rows, columns), (rows * columns, 1, rows))
    batch.zero_()
    for first in range(0, len(matrices), _PADDED_TOGETHER):
        some = slice(first, first + _PADDED_TOGETHER)
        layouts = tuple([(x.shape, x.stride()) for x in matrices[some]])
        run = _padding(device, dtype, layouts, tuple(starts[some]), rows, columns)
        run(_stream(device), *matrices[some], batch[some])
    return batch


@lru_cache(_PADDINGS_KEPT)
def _padding(
    device: int,
    dtype: torch.dtype,
    layouts: Sequence[tuple[Sizes, Sizes]],
    starts: Sizes,
    rows: int,
    columns: int,
) -> Run:
    name = type_name(dtype)
    first, *others = [Batch(name, (1, m, n), (0, row, column)) for (m, n), (row, column) in layouts]
    native = _native.pad(first, others, starts, rows, columns)
    return _runner(native.plan(Gpu(BACKEND, device, _capturing(device)), len(layouts)).run)


def layout(result: Result) -> Layout:
    """How a tensor holds `result`."""
    shape, dtype = result.shape, getattr(torch, result.dtype)
    if result.column_major:
        *leading, columns, rows = _contiguous_strides((*shape[:-2], shape[-1], shape[-2]))
        return shape, (*leading, rows, columns), dtype
    return shape, _contiguous_strides(shape), dtype


def _contiguous_strides(shape: Sizes) -> Sizes:
    return torch.empty(shape, device="meta").stride()


def _plan(
    operation: type[Operation],
    device: int,
    shape: Sizes,
    strides: Sizes | None,
    dtype: torch.dtype,
    further: Sequence[Layout | None],
    settings: Arguments,
) -> Plan | None:
    """The plan for a first operand of that layout, unless it needs contiguous copies."""
    values = dict(zip(operation.settings, settings, strict=True))
    first = (shape, _contiguous_strides(shape) if strides is None else strides, dtype)
    for at, like in zip((0, *operation.further_operands), (first, *further), strict=True):
        values[at] = like and torch.empty_strided(like[0], like[1], dtype=like[2], device="meta")
    work = operation(*map(values.get, range(len(operation.fields))))
    results = work.results()
    try:
        plan = work.plan(Gpu(BACKEND, device, _capturing(device)))
    except NeedsCopy:
        return None
    scratch = layout(Result((plan.scratch_bytes,), "uint8")) if plan.scratch_bytes else None
    return _runner(plan.run), [layout(x) for x in results], scratch


def _picker(positions: Sequence[int]) -> Callable[[Arguments], Arguments]:
    """A function in C that takes these of a tuple's items."""
    start = min(positions, default=0)
    stop = start + len(positions)
    return itemgetter(slice(start, stop)) if max(positions, default=-1) < stop else itemgetter(*positions)


def _layouts(arguments: Arguments, positions: Sequence[int]) -> tuple[Layout | None, ...]:
    layouts: tuple[Layout | None, ...] = ()
    for at in positions:
        x = arguments[at]
        layouts += (None if x is None else (x.shape, x.stride(), x.dtype),)
    return layouts


def _empty_on(device: int, shape: Sizes, strides: Sizes, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=f"cuda:{device}")


def _contiguous(x: Any) -> Any:
    """An argument, or a copy of a tensor that has gaps or is not aligned."""
    if not isinstance(x, torch.Tensor) or (x.is_contiguous() and x.data_ptr() % _ALIGNMENT == 0):
        return x
    return x.clone(memory_format=torch.contiguous_format)


def _runner(run: Run) -> Run:
    """`run`, taking tensors. Before version 2.11, torch shares them only through capsules."""
    if hasattr(Tensor, "__dlpack_c_exchange_api__"):
        return run
    return lambda stream, *tensors: run(stream, *(x if x is None else _C._to_dlpack(x) for x in tensors))


def _capturing(device: int) -> bool:
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()

"""The operations on torch tensors.

Ordinary CUDA tensors go straight to `_cuda`, since the dispatcher would triple the cost of a call.
Everything else, and anything that a compiler or tracer may be watching, goes through `_ops`.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _arrays, _checks, _cuda, _cuda_experts, _ops, _routines
from ._checks import How, Stack
from ._cuda import Format

_arrays._torch = sys.modules[__name__]


def _is_direct(x: Tensor, device: str | None) -> bool:
    return (
        not torch.compiler.is_compiling()
        and device is None
        and type(x) is Tensor
        and x.is_cuda
        and x.layout is torch.strided
        and not (x.requires_grad or x.is_neg() or x.is_nested)
        and forward_ad._current_level < 0
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._get_tracing_state()
    )


def _is_plain(x: Tensor) -> bool:
    """What `_is_direct` asks of a tensor itself, for further operands."""
    return (
        type(x) is Tensor and x.layout is torch.strided and not (x.requires_grad or x.is_neg() or x.is_nested)
    )


def _check(x: Tensor, name: str, device: str | None, *, differentiable: bool) -> None:
    if x.layout is not torch.strided or x.is_nested:
        raise TypeError(f"{name} must be a dense tensor")
    if x.device.type not in ("cpu", "cuda", "meta"):
        raise ValueError(f"{name} must be on a cuda or cpu device, not {x.device}")
    if device is not None and x.is_cuda:
        raise ValueError(f"`device` is for host data, but {name} is on {x.device}")
    unpack: Any = forward_ad.unpack_dual
    has_tangent = forward_ad._current_level >= 0 and unpack(x).tangent is not None
    if differentiable and ((x.requires_grad and torch.is_grad_enabled()) or has_tangent):
        raise RuntimeError(
            f"{name} needs a gradient, which this operation does not have; "
            f"pass {name}.detach(), or call it under torch.no_grad()"
        )


def as_bytes(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    if codes.device != scales.device:
        raise ValueError(f"scales must be on {codes.device} with the codes, not on {scales.device}")
    # torch.jit cannot trace a change of type, even to the same one.
    codes, scales = (x if x.dtype is torch.uint8 else x.view(torch.uint8) for x in (codes, scales))
    return codes, scales


stack, broadcast = torch.stack, torch.broadcast_to


def routine(
    name: str,
    inputs: list[Tensor],
    settings: tuple[float, ...],
    accuracy: str,
    reproducible: bool,
    device: str | None,
) -> list[Tensor]:
    if all(_is_direct(x, device) for x in inputs):
        return _cuda.routine(name, inputs, settings, accuracy, reproducible)
    for x in inputs:
        _check(x, "a" if x is inputs[0] else "operand", device, differentiable=True)
        if x.device != inputs[0].device:
            raise ValueError(f"every operand must be on {inputs[0].device} with a, not on {x.device}")
    _routines.check(name, inputs)
    results: list[Tensor] = _ops.routine(name, inputs, list(settings), accuracy, reproducible, device)
    return results


def geqrf(a: Tensor, accuracy: str, reproducible: bool, device: str | None) -> Sequence[Tensor]:
    if _is_direct(a, device):
        return _cuda.geqrf(a, accuracy, reproducible)
    return routine("geqrf", [a], (), accuracy, reproducible, device)


def quantize(x: Tensor, rule: str, device: str | None) -> tuple[Tensor, Tensor]:
    if _is_direct(x, device):
        return _cuda.quantize(x, rule)
    # Integer results never carry a gradient, so a model's parameters can be passed as they are.
    _check(x, "x", device, differentiable=False)
    _checks.quantize(x)
    quantized: tuple[Tensor, Tensor] = _ops.quantize(x.detach(), rule, device)
    return quantized


def dequantize(codes: Tensor, scales: Tensor, dtype: Any, device: str | None) -> Tensor:
    dtype = getattr(torch, _checks.dtype(torch.float32 if dtype is None else dtype, _checks.FLOATS, "dtype"))
    if _is_direct(codes, device):
        return _cuda.dequantize(codes, scales, dtype)
    _check(codes, "codes", device, differentiable=False)
    values: Tensor = _ops.dequantize(codes, scales, dtype, device)
    return values


def convert(codes: Tensor, scales: Tensor, matrix: Format, layout: str) -> tuple[Tensor, Tensor]:
    _check(codes, "codes", None, differentiable=False)
    converted: tuple[Tensor, Tensor] = _ops.convert(codes, scales, *matrix, layout)
    return converted


def matmul(
    a: Tensor,
    codes: object,
    scales: Tensor,
    weights: Format,
    activations: str,
    rule: str,
    reproducible: bool,
    device: str | None,
) -> Tensor:
    if not isinstance(codes, Tensor):
        raise TypeError("a is a torch tensor, so the weights must be made from torch tensors too")
    if _is_direct(a, device) and codes.get_device() == a.get_device():
        return _cuda.matmul(a, codes, scales, weights, activations, rule, reproducible)
    _check(a, "a", device, differentiable=True)
    if a.device != codes.device:
        raise ValueError(f"a must be on {codes.device} with the weights, not on {a.device}")
    _checks.matmul(a, weights[1], activations)
    c: Tensor = _ops.matmul(a, codes, scales, *weights, activations, rule, reproducible, device)
    return c


type_name = _checks.type_name


def pad_rows(x: Tensor, rows: int) -> Tensor:
    return torch.nn.functional.pad(x, (0, 0, 0, rows)) if rows else x


def _check_together(device: str | None, **operands: object) -> bool:
    """Checks the operands of a mixture of experts, and says whether they can go straight to the GPU."""
    tensors = {name: x for name, x in operands.items() if isinstance(x, Tensor)}
    if len(tensors) < sum(x is not None for x in operands.values()):
        raise TypeError("the input is a torch tensor, so the routing and the weights must be too")
    first = next(iter(tensors.values()))
    if _is_direct(first, device) and all(
        _is_plain(x) and x.get_device() == first.get_device() for x in tensors.values()
    ):
        return True
    for name, x in tensors.items():
        _check(x, name, device, differentiable=True)
        if x.device != first.device:
            raise ValueError(f"{name} must be on {first.device} with the input, not on {x.device}")
    return False


def grouped(a: Tensor, counts: Tensor | None, stack: Stack, how: How, device: str | None) -> Tensor:
    if _check_together(device, a=a, counts=counts, weights=stack.codes, bias=stack.bias):
        return _cuda_experts.grouped(a, counts, stack, how)
    _checks.grouped(a, counts, stack, how)
    c: Tensor = _ops.grouped(a, counts, *stack, *how, device)
    return c


def expert_layer(
    x: Tensor, ids: Tensor, gates: Tensor, up: Stack, down: Stack, how: How, device: str | None
) -> Tensor:
    if _check_together(
        device, x=x, ids=ids, gates=gates, up=up.codes, up_bias=up.bias, down=down.codes, down_bias=down.bias
    ):
        return _cuda_experts.layer(x, ids, gates, up, down, how)
    _checks.layer(x, ids, gates, up, down, how)
    y: Tensor = _ops.expert_layer(x, ids, gates, *up, *down, *how, device)
    return y

"""The operations as custom ops, `torch.ops.kernwright.*`, which is how compilers and tracers see them.

Each has a kernel for CUDA tensors, one that hands CPU tensors to the NumPy path, and one that only
gives the shapes of the results.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.library import custom_op

from . import _checks, _cuda, _cuda_experts, _native, _numpy
from ._checks import BLOCK, How, Stack

DEVICES = ("cpu", "cuda")


def _array(x: Tensor) -> NDArray[Any]:
    x = x.detach()
    return x.view(torch.int16).numpy().view("bfloat16") if x.dtype == torch.bfloat16 else x.numpy()


def _tensor(x: NDArray[Any]) -> Tensor:
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16).detach()
    return torch.from_numpy(x)


@custom_op("kernwright::routine", mutates_args=(), device_types=DEVICES)
def routine(
    name: str,
    inputs: list[Tensor],
    settings: list[float],
    accuracy: str,
    reproducible: bool,
    where: str | None,
) -> list[Tensor]:
    if inputs[0].is_cuda:
        return _cuda.routine(name, inputs, tuple(settings), accuracy, reproducible)
    results = _numpy.routine(
        name, [_array(x) for x in inputs], tuple(settings), accuracy, reproducible, where
    )
    return [
        to.copy_(_tensor(x)) for to, x in zip(_empty_results(name, inputs, settings), results, strict=True)
    ]


@routine.register_fake
def _empty_results(name: str, inputs: list[Tensor], settings: list[float], *_: object) -> list[Tensor]:
    layouts = _cuda.result_layouts(name, inputs, settings)
    return [inputs[0].new_empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in layouts]


@custom_op("kernwright::mxfp4_quantize", mutates_args=(), device_types=DEVICES)
def quantize(x: Tensor, rule: str, where: str | None) -> tuple[Tensor, Tensor]:
    if x.is_cuda:
        return _cuda.quantize(x, rule)
    codes, scales = map(_tensor, _numpy.quantize(_array(x), rule, where))
    return codes, scales


@quantize.register_fake
def _(x: Tensor, rule: str, where: str | None) -> tuple[Tensor, Tensor]:
    _checks.quantize(x)
    *leading, k = x.shape
    codes = x.new_empty((*leading, k // 2), dtype=torch.uint8)
    return codes, codes.new_empty((*leading, k // BLOCK))


@custom_op("kernwright::mxfp4_dequantize", mutates_args=(), device_types=DEVICES)
def dequantize(codes: Tensor, scales: Tensor, dtype: torch.dtype, where: str | None) -> Tensor:
    if codes.is_cuda:
        return _cuda.dequantize(codes, scales, dtype)
    name = _checks.dtype(dtype, _checks.FLOATS, "dtype")
    return _tensor(_numpy.dequantize(_array(codes), _array(scales), name, where))


@dequantize.register_fake
def _(codes: Tensor, scales: Tensor, dtype: torch.dtype, where: str | None) -> Tensor:
    *leading, blocks = scales.shape
    return codes.new_empty((*leading, blocks * BLOCK), dtype=dtype)


@custom_op("kernwright::mxfp4_convert", mutates_args=(), device_types=DEVICES)
def convert(codes: Tensor, scales: Tensor, n: int, k: int, layout: str, to: str) -> tuple[Tensor, Tensor]:
    if codes.is_cuda:
        return _cuda.convert(codes, scales, (n, k, layout), to)
    codes, scales = map(_tensor, _numpy.convert(_array(codes), _array(scales), (n, k, layout), to))
    return codes, scales


@convert.register_fake
def _(codes: Tensor, scales: Tensor, n: int, k: int, layout: str, to: str) -> tuple[Tensor, Tensor]:
    codes, scales = map(codes.new_empty, _native.sizes((int(n), int(k), to)))
    return codes, scales


@custom_op("kernwright::mxfp4_matmul", mutates_args=(), device_types=DEVICES)
def matmul(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    n: int,
    k: int,
    layout: str,
    activations: str,
    rule: str,
    reproducible: bool,
    where: str | None,
) -> Tensor:
    how = ((n, k, layout), activations, rule, reproducible)
    if a.is_cuda:
        return _cuda.matmul(a, codes, scales, *how)
    return _tensor(_numpy.matmul(_array(a), _array(codes), _array(scales), *how, where))


@matmul.register_fake
def _(
    a: Tensor, codes: Tensor, scales: Tensor, n: int, k: int, layout: str, activations: str, *_: object
) -> Tensor:
    _checks.matmul(a, k, activations)
    return a.new_empty((*a.shape[:-1], n))


def _stack(shape: Sequence[int], *parts: Tensor | None) -> Stack:
    """The weights of an op's arguments: as tensors on a GPU, and as arrays on the host."""
    return Stack((shape[0], shape[1], shape[2]), *(x if x is None or x.is_cuda else _array(x) for x in parts))


def _how(activations: str, rule: str, swiglu: Sequence[float] | None, dtype: str) -> How:
    return activations, rule, None if swiglu is None else (swiglu[0], swiglu[1]), dtype


@custom_op("kernwright::grouped_matmul", mutates_args=(), device_types=DEVICES)
def grouped(
    a: Tensor,
    counts: Tensor | None,
    shape: Sequence[int],
    codes: Tensor,
    scales: Tensor,
    bias: Tensor | None,
    activations: str,
    rule: str,
    swiglu: Sequence[float] | None,
    dtype: str,
    where: str | None,
) -> Tensor:
    stack, how = _stack(shape, codes, scales, bias), _how(activations, rule, swiglu, dtype)
    if a.is_cuda:
        return _cuda_experts.grouped(a, counts, stack, how)
    return _tensor(_numpy.grouped(_array(a), None if counts is None else _array(counts), stack, how, where))


@grouped.register_fake
def _(a: Tensor, counts: Tensor | None, shape: Sequence[int], *rest: Any) -> Tensor:
    how = _how(*rest[-5:-1])
    return a.new_empty(_checks.grouped(a, counts, _stack(shape), how), dtype=getattr(torch, how[3]))


@custom_op("kernwright::expert_layer", mutates_args=(), device_types=DEVICES)
def expert_layer(
    x: Tensor,
    ids: Tensor,
    gates: Tensor,
    up_shape: Sequence[int],
    up_codes: Tensor,
    up_scales: Tensor,
    up_bias: Tensor | None,
    down_shape: Sequence[int],
    down_codes: Tensor,
    down_scales: Tensor,
    down_bias: Tensor | None,
    activations: str,
    rule: str,
    swiglu: Sequence[float] | None,
    dtype: str,
    where: str | None,
) -> Tensor:
    up, down = (
        _stack(up_shape, up_codes, up_scales, up_bias),
        _stack(down_shape, down_codes, down_scales, down_bias),
    )
    how = _how(activations, rule, swiglu, dtype)
    if x.is_cuda:
        return _cuda_experts.layer(x, ids, gates, up, down, how)
    return _tensor(_numpy.expert_layer(_array(x), _array(ids), _array(gates), up, down, how, where))


@expert_layer.register_fake
def _(x: Tensor, ids: Tensor, gates: Tensor, *rest: Any) -> Tensor:
    how = _how(*rest[-5:-1])
    shape = _checks.layer(x, ids, gates, _stack(rest[0]), _stack(rest[4]), how)
    return x.new_empty(shape, dtype=getattr(torch, how[3]))

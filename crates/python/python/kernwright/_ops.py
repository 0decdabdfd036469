"""The operations as custom ops, `torch.ops.kernwright.*`, which is how compilers and tracers see them.

Each has a kernel for CUDA tensors, one that hands CPU tensors to the NumPy path, and one that only
gives the shapes of the results.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.library import custom_op

from . import _checks, _cuda, _native, _numpy
from ._checks import BLOCK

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

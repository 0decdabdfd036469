"""MXFP4: blocks of 32 four-bit values that share a power-of-two scale.

The `device` of each function says where host data is to be worked on: "cuda", "hip", "wgpu" or "cpu",
with an optional ":N". CUDA tensors stay where they are.
"""

import math
from typing import Any, Generic, Literal, NamedTuple, Self, TypeAlias

from . import _checks, _native
from ._arrays import Array, as_bytes, library
from ._checks import BLOCK
from ._ops.mxfp4_convert import ConvertOp
from ._ops.mxfp4_dequantize import DequantizeOp
from ._ops.mxfp4_matmul import MatmulOp
from ._ops.mxfp4_quantize import QuantizeOp

__all__ = ["Quantized", "Rule", "Weights", "dequantize", "matmul", "quantize"]

Rule: TypeAlias = Literal["even", "floor", "rceil", "ceil"]


class Quantized(NamedTuple, Generic[Array]):
    """Plain MXFP4, as files hold it."""

    codes: Array
    """uint8 (..., K/2). An even element is in the low half of its byte."""
    scales: Array
    """uint8 (..., K/32). Byte s means 2^(s - 127), and 255 is NaN."""


def quantize(x: Array, *, rule: Rule = "even", device: str | None = None) -> Quantized[Array]:
    """Quantises bfloat16, float16 or float32 values along their last axis, a multiple of 32 long."""
    codes, scales = library(x, "x").call(QuantizeOp, device, x, rule)
    return Quantized(codes, scales)


def dequantize(codes: Array, scales: Array, *, dtype: Any = None, device: str | None = None) -> Array:
    """Decodes plain MXFP4 to float32, or to the `dtype` bfloat16 or float16."""
    module, codes, scales = as_bytes(codes, scales)
    scalar = module.float_type("float32" if dtype is None else dtype)
    values: Array = module.call(DequantizeOp, device, codes, scales, scalar)[0]
    return values


class Weights(Generic[Array]):
    """An MXFP4 matrix [N, K] for `matmul`. A pickle of it holds plain MXFP4."""

    __slots__ = ("_codes", "_format", "_scales")
    _codes: Array
    _scales: Array
    _format: tuple[int, int, str]

    def __init__(self, codes: Array, scales: Array) -> None:
        """Copies plain codes (N, K/2) and scales (N, K/32) into the order that the kernels read fastest."""
        module, codes, scales = as_bytes(codes, scales)
        _checks.plain(codes, scales)
        if scales.ndim != 2:
            raise ValueError(f"scales must have shape (N, K/32), not {tuple(scales.shape)}")
        n, k = scales.shape[0], scales.shape[1] * BLOCK
        self._codes, self._scales = module.call(ConvertOp, None, codes, scales, n, k, "plain", "prepacked")
        self._format = (n, k, "prepacked")

    @classmethod
    def from_aiter(cls, b_shuffle: Array, b_scale_sh: Array) -> Self:
        """Shares the results of aiter's `shuffle_weight(layout=(16, 16))` and `e8m0_shuffle`."""
        return cls._shared(b_shuffle, b_scale_sh, "aiter")

    @classmethod
    def from_nvidia(cls, codes: Array, scales: Array) -> Self:
        """Shares plain codes (N, K/2), and scales in the 128 x 4 tiles of cuBLASLt."""
        return cls._shared(codes, scales, "nvidia")

    @classmethod
    def _shared(cls, codes: Array, scales: Array, layout: str) -> Self:
        _, codes, scales = as_bytes(codes, scales)
        if codes.ndim != 2:
            raise ValueError(f"codes must have shape (N, K/2), not {tuple(codes.shape)}")
        weights = cls.__new__(cls)
        weights._codes, weights._scales = codes, scales
        weights._format = (codes.shape[0], 2 * codes.shape[1], layout)
        needed, given = _native.sizes(weights._format)[1], math.prod(scales.shape)
        if given != needed:
            raise ValueError(f"{weights} need {needed} scales, padding included, not {given}")
        return weights

    @property
    def shape(self) -> tuple[int, int]:
        """N and K."""
        return self._format[:2]

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum(_native.sizes(self._format))

    def unpack(self) -> Quantized[Array]:
        """A copy as plain MXFP4."""
        n, k, _ = self._format
        module = library(self._codes, "codes")
        codes, scales = module.call(ConvertOp, None, self._codes, self._scales, *self._format, "plain")
        return Quantized(codes.reshape(n, k // 2), scales.reshape(n, k // BLOCK))

    def __reduce__(self) -> tuple[type[Self], tuple[Array, Array]]:
        codes, scales = self.unpack()
        return type(self), (codes, scales)

    def __repr__(self) -> str:
        return "Weights({} x {}, {})".format(*self._format)


def matmul(
    a: Array,
    weights: Weights[Array],
    *,
    activations: Literal["mxfp4", "bf16", "f16", "fp8"] = "mxfp4",
    rule: Rule = "even",
    reproducible: bool = False,
    device: str | None = None,
) -> Array:
    """Multiplies `a` (..., K) by the transpose of `weights`, giving (..., N) of the same type.

    With `activations` "mxfp4", bfloat16 `a` is first quantised by `rule`, and with "fp8" to E4M3 under a
    power of two for each row. With "bf16" or "f16", `a` is of that type and is used as it is.
    With `reproducible`, a row gives the same bits whatever rows come with it.
    """
    if not isinstance(weights, Weights):
        raise TypeError(f"weights must be a kernwright.mxfp4.Weights, not {type(weights).__name__}")
    n, k, layout = weights._format
    c: Array = library(a, "a").call(
        MatmulOp, device, a, weights._codes, weights._scales, n, k, layout, activations, rule, reproducible
    )[0]
    return c

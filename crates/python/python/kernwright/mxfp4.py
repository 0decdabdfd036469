"""4-bit matrices: MXFP4, where 32 values share a power of two, and NVFP4, where 16 share an FP8 scale.

NVFP4 also has a `tensor_scale`, and is told by it.

The `device` of each function says where host data is to be worked on: "cuda", "hip", "wgpu" or "cpu",
with an optional ":N". CUDA tensors stay where they are.
"""

import math
from typing import Any, Generic, Literal, Self, TypeAlias, overload

from . import _checks, _native, _plain
from ._arrays import Array, library
from ._checks import SPANS
from ._ops.mxfp4_convert import CONVERT
from ._ops.mxfp4_dequantize import decode
from ._ops.mxfp4_linear import Nvfp4LinearOp
from ._ops.mxfp4_matmul import MatmulOp
from ._ops.mxfp4_quantize import Nvfp4QuantizeOp, QuantizeOp
from ._plain import Format, Nvfp4, Parts, Quantized

__all__ = ["Format", "Nvfp4", "Quantized", "Rule", "Weights", "dequantize", "matmul", "quantize"]

Rule: TypeAlias = Literal["even", "floor", "rceil", "ceil"]

# Pickles name them by this module.
Quantized.__module__ = Nvfp4.__module__ = __name__


@overload
def quantize(
    x: Array, *, rule: Rule = ..., device: str | None = ..., format: Literal["mxfp4"] = ...
) -> Quantized[Array]: ...
@overload
def quantize(
    x: Array, *, device: str | None = ..., format: Literal["nvfp4"], tensor_scale: float | None = ...
) -> Nvfp4[Array]: ...
@overload
def quantize(x: Array, *, rule: Rule = ..., device: str | None = ..., format: Format) -> Any: ...
def quantize(
    x: Array,
    *,
    rule: Rule = "even",
    device: str | None = None,
    format: Format = "mxfp4",
    tensor_scale: float | None = None,
) -> Any:
    """Quantises bfloat16, float16 or float32 values along their last axis, a multiple of 32 long.

    In "nvfp4" it may be a multiple of 16. That format has no `rule`. It gives ModelOpt's bytes, under a given
    `tensor_scale` or else one that is measured on all of `x`.
    """
    if format == "mxfp4" and tensor_scale is None:
        return Quantized(*library(x, "x").call(QuantizeOp, device, x, rule))
    _checks.known_format(format)
    if format == "mxfp4" or rule != "even":
        raise ValueError("`rule` is for mxfp4, and `tensor_scale` for nvfp4")
    given = None if tensor_scale is None else float(tensor_scale)
    return Nvfp4(*library(x, "x").call(Nvfp4QuantizeOp, device, x, given))


def dequantize(
    codes: Array, scales: Array, tensor_scale: Any = None, *, dtype: Any = None, device: str | None = None
) -> Array:
    """Decodes plain MXFP4 or NVFP4 to float32, or to the `dtype` bfloat16 or float16."""
    module, _, parts = _plain.checked(codes, scales, tensor_scale)
    values: Array = decode(module, device, parts, module.float_type("float32" if dtype is None else dtype))
    return values


class Weights(Generic[Array]):
    """A 4-bit matrix [N, K] for `matmul`. A pickle of it holds the plain layout."""

    __slots__ = ("_codes", "_format", "_scales", "_tensor_scales")
    _codes: Array
    _scales: Array
    # One array, or none.
    _tensor_scales: Parts
    _format: tuple[int, int, str, Format]

    def __init__(self, codes: Array, scales: Array, tensor_scale: Any = None) -> None:
        """Copies plain codes (N, K/2) and their scales into the order that the kernels read fastest."""
        module, shape, parts = _plain.checked(codes, scales, tensor_scale)
        format = _plain.format_of(parts)
        if len(shape) != 2:
            raise ValueError(f"scales must have shape (N, K/{SPANS[format]}), not {tuple(scales.shape)}")
        self._codes, self._scales = module.call(
            CONVERT[format], None, *parts[:2], *shape, "plain", "prepacked"
        )
        self._tensor_scales, self._format = parts[2:], (shape[0], shape[1], "prepacked", format)

    @classmethod
    def from_aiter(cls, b_shuffle: Array, b_scale_sh: Array) -> Self:
        """Shares the results of aiter's `shuffle_weight(layout=(16, 16))` and `e8m0_shuffle`."""
        return cls._shared(b_shuffle, b_scale_sh, None, "aiter")

    @classmethod
    def from_nvidia(cls, codes: Array, scales: Array, tensor_scale: Any = None) -> Self:
        """Shares plain codes (N, K/2), and scales in the 128 x 4 tiles of cuBLASLt."""
        return cls._shared(codes, scales, tensor_scale, "nvidia")

    @classmethod
    def _shared(cls, codes: Array, scales: Array, tensor_scale: Any, layout: str) -> Self:
        format: Format = "mxfp4" if tensor_scale is None else "nvfp4"
        module, codes, scales = _plain.as_bytes(codes, scales, format)
        if codes.ndim != 2:
            raise ValueError(f"codes must have shape (N, K/2), not {tuple(codes.shape)}")
        weights = cls.__new__(cls)
        weights._codes, weights._scales = codes, scales
        weights._tensor_scales = _plain.row_scales(module, tensor_scale, (codes.shape[0],), codes)
        weights._format = (codes.shape[0], 2 * codes.shape[1], layout, format)
        needed, given = _native.sizes(weights._format)[1], math.prod(scales.shape)
        if given != needed:
            raise ValueError(f"{weights} need {needed} scales, padding included, not {given}")
        return weights

    @property
    def shape(self) -> tuple[int, int]:
        """N and K."""
        return self._format[:2]

    @property
    def format(self) -> Format:
        """Its 4-bit format."""
        return self._format[3]

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return sum([*_native.sizes(self._format), *(int(x.nbytes) for x in self._tensor_scales)])

    def unpack(self) -> Any:
        """A plain copy: a `Quantized`, or an `Nvfp4`."""
        n, k, layout, format = self._format
        module = library(self._codes, "codes")
        codes, scales = module.call(CONVERT[format], None, self._codes, self._scales, n, k, layout, "plain")
        copies: list[Array] = [module.float32_beside(x, (n,), x) for x in self._tensor_scales]
        return _plain.named((codes.reshape(n, k // 2), scales.reshape(n, k // SPANS[format]), *copies))

    def __reduce__(self) -> tuple[type[Self], Parts]:
        return type(self), tuple(self.unpack())

    def __repr__(self) -> str:
        n, k, layout, format = self._format
        return f"Weights({n} x {k}, {layout}{'' if format == 'mxfp4' else ', ' + format})"


def matmul(
    a: Array,
    weights: Weights[Array],
    *,
    activations: _plain.Activations = "mxfp4",
    rule: Rule = "even",
    reproducible: bool = False,
    device: str | None = None,
    input_scale: float | None = None,
) -> Array:
    """Multiplies `a` (..., K) by the transpose of `weights`, giving (..., N) of the same type.

    With `activations` "mxfp4", bfloat16 `a` is first quantised by `rule`, and with "fp8" to E4M3 under a
    power of two for each row. With "bf16" or "f16", `a` is of that type and is used as it is. "nvfp4" is for
    weights in that format, and quantises `a` under `input_scale`, or else under a measured one for each row.
    With `reproducible`, a row gives the same bits whatever rows come with it.
    """
    if not isinstance(weights, Weights):
        raise TypeError(f"weights must be a kernwright.mxfp4.Weights, not {type(weights).__name__}")
    n, k, layout, format = weights._format
    operands = (a, weights._codes, weights._scales, n, k, layout, activations, rule, reproducible)
    if input_scale is not None:
        input_scale = _checks.input_scale(input_scale, activations)
    if format == "mxfp4":
        results = library(a, "a").call(MatmulOp, device, *operands)
    else:
        further = (None, *weights._tensor_scales, input_scale)
        results = library(a, "a").call(Nvfp4LinearOp, device, *operands, *further)
    c: Array = results[0]
    return c

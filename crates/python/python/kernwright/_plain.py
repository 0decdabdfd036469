"""A 4-bit matrix in the plain layout, as its *parts*: codes, scales and, in NVFP4, tensor scales."""

from typing import Any, Generic, Literal, NamedTuple, TypeAlias

from . import _checks
from ._arrays import Array, library

Format: TypeAlias = Literal["mxfp4", "nvfp4"]
Activations: TypeAlias = Literal["bf16", "f16", "fp8", "mxfp4", "nvfp4"]
Parts: TypeAlias = tuple[Any, ...]

_SCALE_TYPES = {"mxfp4": "float8_e8m0fnu", "nvfp4": "float8_e4m3fn"}


class Quantized(NamedTuple, Generic[Array]):
    """Plain MXFP4, as files hold it."""

    codes: Array
    """uint8 (..., K/2). An even element is in the low half of its byte."""
    scales: Array
    """uint8 (..., K/32). Byte s means 2^(s - 127), and 255 is NaN."""


class Nvfp4(NamedTuple, Generic[Array]):
    """Plain NVFP4. A value is its code times its scale times its row's tensor scale."""

    codes: Array
    """uint8 (..., K/2), as in MXFP4."""
    scales: Array
    """uint8 (..., K/16), the bytes of float8_e4m3fn."""
    tensor_scale: Array
    """float32 (...), one for each row. What takes it also takes a number, or any shape that broadcasts."""


def format_of(parts: Parts) -> Format:
    return "mxfp4" if len(parts) == len(Quantized._fields) else "nvfp4"


def named(parts: Parts) -> Any:
    """A `Quantized` or an `Nvfp4`."""
    return Quantized(*parts) if format_of(parts) == "mxfp4" else Nvfp4(*parts)


def as_bytes(codes: Any, scales: Any, format: Format) -> tuple[Any, Any, Any]:
    """Their module, and both as uint8."""
    module = library(codes, "codes")
    if library(scales, "scales") is not module:
        raise TypeError("codes and scales must both be torch tensors, or both NumPy arrays")
    _checks.dtype(codes.dtype, ["uint8", "float4_e2m1fn_x2"], "codes")
    name = "scales" if format == "nvfp4" else "unless there is a `tensor_scale`, as in NVFP4, scales"
    _checks.dtype(scales.dtype, ["uint8", _SCALE_TYPES[format]], name)
    return module, *module.as_bytes(codes, scales)


def checked(codes: Any, scales: Any, tensor_scale: Any = None) -> tuple[Any, tuple[int, ...], Parts]:
    """Their module, the shape of their values, and the parts as the ops take them."""
    format: Format = "mxfp4" if tensor_scale is None else "nvfp4"
    module, codes, scales = as_bytes(codes, scales, format)
    shape = _checks.plain(codes, scales, format)
    return module, shape, (codes, scales, *row_scales(module, tensor_scale, shape[:-1], codes))


def row_scales(module: Any, tensor_scale: Any, rows: tuple[int, ...], beside: Any) -> Parts:
    """The part that has a tensor scale for each of the `rows`, if there is any."""
    if tensor_scale is None:
        return ()
    given = tuple(getattr(tensor_scale, "shape", ()))
    if len(given) > len(rows) or any(
        own not in (1, row) for own, row in zip(given[::-1], rows[::-1], strict=False)
    ):
        raise ValueError(f"tensor_scale must broadcast to the rows {rows}, but it has shape {given}")
    return (module.float32_beside(beside, rows, tensor_scale),)

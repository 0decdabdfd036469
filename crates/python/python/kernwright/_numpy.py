"""The operations on NumPy arrays."""

import math
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401 (it gives NumPy the name "bfloat16")
import numpy as np
from numpy.typing import NDArray

from . import _checks, _native
from ._checks import BLOCK

Array: TypeAlias = NDArray[Any]
Format: TypeAlias = tuple[int, int, str]


def _flat(array: Array) -> Array:
    """Its elements in C order, aligned, and in this machine's byte order."""
    flat: Array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"]).reshape(-1)
    return flat


def as_bytes(codes: Array, scales: Array) -> tuple[Array, Array]:
    return codes.view(np.uint8), scales.view(np.uint8)


def geqrf(a: Array, accuracy: str, reproducible: bool, device: str | None) -> tuple[Array, Array]:
    _checks.geqrf(a)
    *leading, m, n = a.shape
    h, tau = _native.geqrf(_flat(a), (math.prod(leading), m, n), accuracy, reproducible, device)
    return h.reshape(a.shape), tau.reshape(*leading, min(m, n))


def quantize(x: Array, rule: str, device: str | None) -> tuple[Array, Array]:
    dtype = _checks.quantize(x)
    *leading, k = x.shape
    codes, scales = _native.quantize(_flat(x).view(np.uint8), dtype, rule, device)
    return codes.reshape(*leading, k // 2), scales.reshape(*leading, k // BLOCK)


def dequantize(codes: Array, scales: Array, dtype: Any, device: str | None) -> Array:
    name = _checks.dtype(np.dtype(np.float32 if dtype is None else dtype), _checks.FLOATS, "dtype")
    *leading, blocks = scales.shape
    bits = _native.dequantize(_flat(codes), _flat(scales), name, device)
    return bits.view(name).reshape(*leading, blocks * BLOCK)


def convert(codes: Array, scales: Array, matrix: Format, layout: str) -> tuple[Array, Array]:
    return _native.convert(_flat(codes), _flat(scales), matrix, layout)


def matmul(
    a: Array,
    codes: object,
    scales: Array,
    weights: Format,
    activations: str,
    rule: str,
    reproducible: bool,
    device: str | None,
) -> Array:
    if not isinstance(codes, np.ndarray):
        raise TypeError("a is a NumPy array, so the weights must be made from NumPy arrays too")
    _checks.matmul(a, weights[1], activations)
    leading, how = a.shape[:-1], (activations, rule, reproducible)
    bits = _flat(a).view(np.uint16)
    c = _native.matmul(bits, math.prod(leading), _flat(codes), _flat(scales), weights, how, device)
    return c.view(a.dtype.name).reshape(*leading, weights[0])

"""The operations on NumPy arrays."""

import math
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401 (it gives NumPy the name "bfloat16")
import numpy as np
from numpy.typing import NDArray

from . import _checks, _native, _routines
from ._checks import BLOCK

Array: TypeAlias = NDArray[Any]
Format: TypeAlias = tuple[int, int, str]


def _flat(array: Array) -> Array:
    """Its elements in C order, aligned, and in this machine's byte order."""
    flat: Array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"]).reshape(-1)
    return flat


def as_bytes(codes: Array, scales: Array) -> tuple[Array, Array]:
    return codes.view(np.uint8), scales.view(np.uint8)


stack, broadcast = np.stack, np.broadcast_to


def routine(
    name: str,
    inputs: list[Array],
    settings: tuple[float, ...],
    accuracy: str,
    reproducible: bool,
    device: str | None,
) -> list[Array]:
    dtype, leading = _routines.check(name, inputs), inputs[0].shape[:-2]
    sizes = [(1, *x.shape[len(leading) :])[-2:] for x in inputs]
    operands = [((math.prod(leading), m, n), (m * n, n, 1)) for m, n in sizes]
    flat = [_flat(x).view(np.uint8) for x in inputs]
    results = _native.routine((name, dtype, operands, settings), flat, (accuracy, reproducible), device)
    shapes = _routines.results(name, [x.shape for x in inputs], settings)
    return [x.reshape((*leading, *shape)) for x, shape in zip(results, shapes, strict=True)]


def geqrf(a: Array, accuracy: str, reproducible: bool, device: str | None) -> list[Array]:
    return routine("geqrf", [a], (), accuracy, reproducible, device)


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

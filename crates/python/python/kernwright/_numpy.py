"""The operations on NumPy arrays."""

import math
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401 (it gives NumPy the name "bfloat16")
import numpy as np
from numpy.typing import NDArray

from . import _checks, _native, _routines
from ._checks import BLOCK, How, Stack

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


def type_name(dtype: Any) -> str:
    return str(np.dtype(dtype).name)


def pad_rows(x: Array, rows: int) -> Array:
    return np.pad(x, ((0, 0), (0, rows), (0, 0))) if rows else x


def _expect_arrays(*operands: object) -> None:
    if not all(x is None or isinstance(x, np.ndarray) for x in operands):
        raise TypeError("the input is a NumPy array, so the routing and the weights must be too")


def _stack(stack: Stack) -> tuple[tuple[int, int, int], Array, Array, Array | None]:
    bias = None if stack.bias is None else _flat(stack.bias.astype(np.float32, copy=False))
    return stack.shape, _flat(stack.codes), _flat(stack.scales), bias


def grouped(a: Array, counts: Array | None, stack: Stack, how: How, device: str | None) -> Array:
    _expect_arrays(counts, stack.codes)
    shape, rows = _checks.grouped(a, counts, stack, how), math.prod(a.shape[:-1])
    each = [rows] if counts is None else counts.tolist()
    if sum(each) != rows or min(each, default=0) < 0:
        raise ValueError(f"counts must share the {rows} rows of a among the experts")
    return (
        _native.grouped(_flat(a).view(np.uint16), each, _stack(stack), how, device)
        .view(how[3])
        .reshape(shape)
    )


def expert_layer(
    x: Array, ids: Array, gates: Array, up: Stack, down: Stack, how: How, device: str | None
) -> Array:
    _expect_arrays(ids, gates, up.codes, down.codes)
    shape = _checks.layer(x, ids, gates, up, down, how)
    ids = ids.clip(-1, up.shape[0]).astype(np.int32)
    routed = (
        _flat(x).view(np.uint16),
        _flat(ids),
        _flat(gates.astype(np.float32, copy=False)),
        ids.shape[-1],
    )
    return _native.expert_layer(routed, (_stack(up), _stack(down)), how, device).view(how[3]).reshape(shape)

"""Runs operations on NumPy arrays."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import ml_dtypes  # noqa: F401 (it gives NumPy the name "bfloat16")
import numpy as np
from numpy.typing import NDArray

from . import _checks
from ._interrupt import interruptibly
from ._operation import Operation

Array: TypeAlias = NDArray[Any]

# Work on fewer stays on the host and ends in milliseconds, so a thread for it would only add to its time.
_BRIEF_ENTRIES = 1 << 15


def call(operation: type[Operation], device: str | None, *arguments: Any) -> list[Array]:
    """The results of `operation`, whose fields are `arguments`."""
    for at in operation.tensors[1:]:
        x = arguments[at]
        is_array = isinstance(x, np.ndarray) and not isinstance(x, np.ma.MaskedArray)
        if not is_array and not (x is None and at in operation.optional):
            raise _checks.mixed_libraries(operation.fields[0], "a NumPy array", operation.fields[at])
    work = operation(*arguments)
    results = work.results()
    entries = sum(math.prod(like.shape) for like in results)
    entries += sum(x.size for x in arguments if isinstance(x, np.ndarray))
    is_brief = entries < _BRIEF_ENTRIES and device in (None, "cpu")
    arrays = work.on_host(device) if is_brief else interruptibly(partial(work.on_host, device))
    return [x.view(like.dtype).reshape(like.shape) for x, like in zip(arrays, results, strict=True)]


def flat(array: Array) -> Array:
    """Its elements in C order, aligned, and in this machine's byte order."""
    elements: Array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "E"]).reshape(-1)
    return elements


def as_bytes(codes: Array, scales: Array) -> tuple[Array, Array]:
    return codes.view(np.uint8), scales.view(np.uint8)


stack, broadcast = np.stack, np.broadcast_to


def float_type(given: Any) -> np.dtype[Any]:
    return np.dtype(_checks.dtype(np.dtype(given), _checks.FLOATS, "dtype"))


def type_name(dtype: Any) -> str:
    return str(np.dtype(dtype).name)


def full_beside(array: Array, shape: tuple[int, ...], value: float) -> Array:
    return np.full(shape, value, array.dtype)


def float32_beside(array: Array, shape: tuple[int, ...], values: Any) -> Array:
    """A new array of `values`, broadcast to `shape`."""
    return np.full(shape, values, np.float32)


def corner(at: int, size: Sequence[int], start: int) -> Any:
    """The index of member `at` of a batch, cut to `size` from `start` in its last axes."""
    return (at, ..., *[slice(start, start + length) for length in size])


def corners(batch: Array, sizes: Sequence[Sequence[int]], starts: Sequence[int]) -> list[Array]:
    """A view of each member of `batch`, cut to its own size from its own start in its last axes."""
    return [batch[corner(at, size, starts[at])] for at, size in enumerate(sizes)]


def padded(matrices: Sequence[Array], shape: Sequence[int], starts: Sequence[int]) -> Array:
    """One batch of `matrices`, which have one type, each padded to `shape` with zeros round it."""
    batch = np.zeros((len(matrices), *shape), matrices[0].dtype)
    for at, matrix in enumerate(matrices):
        batch[corner(at, matrix.shape, starts[at])] = matrix
    return batch


def fill_diagonal(matrix: Array, value: float) -> None:
    np.fill_diagonal(matrix, value)


def strides(array: Array) -> tuple[int, ...]:
    return array.strides


def needs_gradient(*operands: object) -> bool:
    return False


are_differentiated = needs_gradient


def is_dynamo_compiling() -> bool:
    return False


def scalar_operand(value: Any, beside: Array) -> None:
    return None


def write(results: Sequence[Array], out: Sequence[Any]) -> None:
    for x, target in zip(results, out, strict=True):
        if not isinstance(target, np.ndarray):
            raise _checks.mixed_libraries("the input", "a NumPy array", "out")
        if target.shape != x.shape:
            raise ValueError(f"out must have shape {x.shape}, not {target.shape}")
    for x, target in zip(results, out, strict=True):
        np.copyto(target, x)


def pad_rows(x: Array, rows: int) -> Array:
    return np.pad(x, ((0, 0), (0, rows), (0, 0))) if rows else x

"""The shapes of each QR routine's operands, whichever library holds the data.

A routine has a name, inputs with the same leading axes, and numbers for its settings:

    geqrf   a          -> h, tau
    qr      a          -> q, r                  the index of the mode, nonnegative
    orgqr   h, tau     -> q
    ormqr   h, tau, c  -> product               left, transpose
    lstsq   a, b       -> x, residuals, status  ridge, and rcond if there is one
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from . import _checks

Sizes: TypeAlias = tuple[int, ...]
# The shape and strides of a batch.
Operand: TypeAlias = tuple[tuple[int, int, int], tuple[int, int, int]]

MODES = ("reduced", "complete", "r")
_NAMES = {"orgqr": ("a", "tau"), "ormqr": ("a", "tau", "other"), "lstsq": ("a", "b")}


def is_tau(name: str, index: int) -> bool:
    return index == 1 and name in ("orgqr", "ormqr")


def check(name: str, inputs: Sequence[Any]) -> str:
    """Checks the types and the leading axes, and returns the name of the type."""
    a, names = inputs[0], _NAMES.get(name, ("a",))
    narrow = () if is_tau(name, 1) else ("bfloat16", "float16")
    dtype = _checks.dtype(a.dtype, ("float32", "float64", *narrow), "a")
    if a.ndim < 2:
        raise ValueError(f"a must have shape (..., m, n), not {tuple(a.shape)}")
    for index, x in enumerate(inputs[1:], 1):
        _checks.dtype(x.dtype, [dtype], f"like a, {names[index]}")
        if x.ndim != a.ndim - is_tau(name, index) or x.shape[: a.ndim - 2] != a.shape[:-2]:
            shape = tuple(x.shape)
            raise ValueError(f"{names[index]} of shape {shape} does not go with a of shape {tuple(a.shape)}")
    return dtype


def results(
    name: str, shapes: Sequence[Sizes], settings: Sequence[float], least: Callable[[Any, Any], Any] = min
) -> list[Sizes]:
    """The last axes of each result: two for a matrix, one for a vector and none for a status."""
    (m, n), last = shapes[0][-2:], tuple(shapes[-1][-2:])
    k = least(m, n)
    if name == "qr":
        columns, rows = [(k, k), (m, m), (0, k)][int(settings[0])]
        return [(m, columns), (rows, n)]
    if name == "lstsq":
        return [(n, last[-1]), (last[-1],), ()]
    if name == "geqrf":
        return [(m, n), (k,)]
    return [(m, k) if name == "orgqr" else last]


def operand(shape: Sizes, strides: Sizes, vector: bool) -> Operand | None:
    """The batch, unless no one stride walks its leading axes, or it is a vector with gaps."""
    if vector:
        shape, strides = (*shape[:-1], 1, shape[-1]), (*strides[:-1], shape[-1], strides[-1])
    *leading, m, n = shape
    step, count = 0, 1
    for extent, stride in zip(reversed(leading), reversed(strides[:-2]), strict=True):
        if count == 1:
            step = stride
        elif extent > 1 and stride != step * count and all(shape):
            return None
        count *= extent
    if vector and all(shape) and ((n > 1 and strides[-1] != 1) or (count > 1 and step != n)):
        return None
    return (count, m, n), (step, strides[-2], strides[-1])

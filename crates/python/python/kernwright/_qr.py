"""Batched Householder QR, and least squares.

Matrices have shape (..., m, n), and are float32 or float64; `geqrf`, `qr` and `lstsq` also take bfloat16
and float16, and give float32 for them. No input is changed.

`accuracy` is "full" for LAPACK's, or "fast" for about three digits. With `reproducible`, a matrix gives
the same bits in any batch. `device` says where host data is to be worked on: "cuda", "hip", "wgpu" or
"cpu", with an optional ":N".
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, overload

import numpy as np

from ._arrays import Array, library
from ._routines import MODES

Accuracy: TypeAlias = Literal["full", "fast"]
Mode: TypeAlias = Literal["reduced", "complete", "r"]


class Geqrf(NamedTuple, Generic[Array]):
    """A factorisation in LAPACK's compact form, with the field names of `torch.geqrf`."""

    a: Array
    """R on and above the diagonal, and the reflectors below it: (..., m, n)."""
    tau: Array
    """The reflectors' scalars: (..., min(m, n))."""


class QR(NamedTuple, Generic[Array]):
    """A factorisation with the field names of `torch.linalg.qr`."""

    Q: Array
    """Orthonormal columns; in mode "r" it is empty."""
    R: Array
    """Upper triangular."""


class Status(IntEnum):
    """The values of `Lstsq.status`."""

    SOLVED = 0
    ILL_CONDITIONED = 1
    NOT_FINITE = 2


class Lstsq(NamedTuple, Generic[Array]):
    """The result of `lstsq`. A matrix that was not solved has NaN for its solution and residuals."""

    solution: Array
    """(..., n, k), or (..., n)."""
    residuals: Array
    """The 2-norm of A x - b, not squared: (..., k), or (...)."""
    status: Array
    """An int32 `Status` for each matrix: (...)."""


def geqrf(
    a: Array, *, accuracy: Accuracy = "full", reproducible: bool = False, device: str | None = None
) -> Geqrf[Array]:
    """Factors `a`, as `torch.geqrf` does."""
    return Geqrf(*library(a, "a").geqrf(a, accuracy, reproducible, device))


@overload
def qr(
    a: Array,
    mode: Mode = ...,
    *,
    nonnegative: bool = ...,
    accuracy: Accuracy = ...,
    reproducible: bool = ...,
    device: str | None = ...,
) -> QR[Array]: ...
@overload
def qr(
    a: list[Array] | tuple[Array, ...],
    mode: Mode = ...,
    *,
    nonnegative: bool = ...,
    accuracy: Accuracy = ...,
    reproducible: bool = ...,
    device: str | None = ...,
) -> list[QR[Array]]: ...
def qr(
    a: Any,
    mode: Mode = "reduced",
    *,
    nonnegative: bool = False,
    accuracy: Accuracy = "full",
    reproducible: bool = False,
    device: str | None = None,
) -> Any:
    """Factors `a` into Q and R, as `torch.linalg.qr` does. With `nonnegative`, R's diagonal is.

    A list of matrices, of any sizes, gives a list. Those that are alike are factored as one batch.
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")

    def factor(x: Any) -> Any:
        settings = (float(MODES.index(mode)), float(nonnegative))
        q, r = _run("qr", [x], settings, device, accuracy, reproducible)
        return QR(q.reshape(0) if mode == "r" else q, r)

    if not isinstance(a, list | tuple):
        return factor(a)
    batches: dict[object, list[int]] = {}
    for index, x in enumerate(a):
        kind = (library(x, f"a[{index}]"), tuple(x.shape), x.dtype, getattr(x, "device", None))
        batches.setdefault(kind, []).append(index)
    results: dict[int, QR[Any]] = {}
    for indices in batches.values():
        first = a[indices[0]]
        if len(indices) == 1 or first.ndim < 2:
            results[indices[0]] = factor(first)
            continue
        q, r = factor(library(first, "a").stack([a[index] for index in indices]))
        results |= {index: QR(q if mode == "r" else q[at], r[at]) for at, index in enumerate(indices)}
    return [results[index] for index in range(len(a))]


def orgqr(a: Array, tau: Array, *, device: str | None = None) -> Array:
    """The first min(m, n) columns of Q, from the factors of any `geqrf`, as `torch.orgqr`."""
    q: Array = _run("orgqr", [a, tau], (), device)[0]
    return q


def ormqr(
    a: Array,
    tau: Array,
    other: Array,
    left: bool = True,
    transpose: bool = False,
    *,
    device: str | None = None,
) -> Array:
    """Multiplies `other` by the m x m Q of any `geqrf`, or by its transpose, as `torch.ormqr`."""
    product: Array = _run("ormqr", [a, tau, other], (float(left), float(transpose)), device)[0]
    return product


def lstsq(
    a: Array,
    b: Array,
    *,
    ridge: float = 0.0,
    rcond: float | None = None,
    reproducible: bool = False,
    device: str | None = None,
) -> Lstsq[Array]:
    """Minimises |A x - b|^2 + ridge |x|^2, or finds the least x that solves a wide system.

    `b` is (..., m, k), or a vector (m) or one for each matrix (..., m); leading axes broadcast.
    A matrix whose columns, scaled to unit length, are dependent to within `rcond` is flagged in
    `status`, which stays on the device. The default is 12 sqrt(min(max(m, n), 4096)) epsilon.
    """
    module = library(a, "a")
    if library(b, "b") is not module or a.ndim < 2 or b.ndim < 1:
        _run("lstsq", [a, b], (), device)  # It names the fault.
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    sides: Any = b[..., None] if is_vector else b
    leading: tuple[int, ...] = a.shape[:-2]
    if leading != sides.shape[:-2]:
        leading = np.broadcast_shapes(leading, sides.shape[:-2])
    inputs = [
        module.broadcast(a, (*leading, *a.shape[-2:])),
        module.broadcast(sides, (*leading, *sides.shape[-2:])),
    ]
    settings = (float(ridge),) if rcond is None else (float(ridge), float(rcond))
    x, residuals, status = _run("lstsq", inputs, settings, device, "full", reproducible)
    return Lstsq(x[..., 0], residuals[..., 0], status) if is_vector else Lstsq(x, residuals, status)


def _run(
    name: str,
    inputs: list[Any],
    settings: tuple[float, ...],
    device: str | None,
    accuracy: str = "full",
    reproducible: bool = False,
) -> Sequence[Any]:
    module = library(inputs[0], "a")
    if any(library(x, "every operand") is not module for x in inputs[1:]):
        raise TypeError("the operands must all be torch tensors, or all NumPy arrays")
    results: Sequence[Any] = module.routine(name, inputs, settings, accuracy, reproducible, device)
    return results

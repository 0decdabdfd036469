"""The settings and results of the QR routines. Users' pickles name this module, so its classes stay here."""

from enum import IntEnum
from typing import Generic, Literal, NamedTuple, TypeAlias

from ._arrays import Array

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


class PivotedQR(NamedTuple, Generic[Array]):
    """The result of `pivoted_qr`: for one matrix, Q R is `a[:, permutation]`."""

    Q: Array
    R: Array
    permutation: Array
    """int32 (..., n)."""
    rank: Array
    """int32 (...)."""


class Status(IntEnum):
    """The values of `Lstsq.status`."""

    SOLVED = 0
    ILL_CONDITIONED = 1
    NOT_FINITE = 2
    OVERFLOW = 3


class Lstsq(NamedTuple, Generic[Array]):
    """The result of `lstsq`. A matrix that was not solved has NaN for its solution and residuals."""

    solution: Array
    """(..., n, k), or (..., n)."""
    residuals: Array
    """The 2-norm of A x - b, not squared: (..., k), or (...)."""
    status: Array
    """An int32 `Status` for each matrix: (...)."""


class LeastNorm(NamedTuple, Generic[Array]):
    """The result of `least_norm`. Its first three fields are those of `Lstsq`."""

    solution: Array
    residuals: Array
    status: Array
    rank: Array
    """int32 (...)."""

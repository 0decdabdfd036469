"""Stand-ins for functions of `torch.linalg`, with their signatures, result types and conventions.

    from kernwright import linalg  # in place of: from torch import linalg

They have reverse, forward and higher derivatives, and work under `torch.func` and `torch.compile`.
"""

from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from . import _dense
from ._arrays import library, torch_library, written
from ._ops.eigh import Uplo
from ._ops.eigh import eigh as _eigh
from ._ops.eigh import eigvalsh as _eigvalsh
from ._ops.least_norm import least_norm as _least_norm
from ._ops.lstsq import is_vector
from ._ops.lstsq import lstsq as _lstsq
from ._ops.orgqr import orgqr as _orgqr
from ._ops.qr import qr as _qr
from ._ops.solve_triangular import solve_triangular as _solve_triangular
from ._qr import Mode

__all__ = ["eigh", "eigvalsh", "householder_product", "lstsq", "qr", "solve_triangular"]

torch_library()

_Pair: TypeAlias = tuple[Tensor, Tensor]
# Its classes are made in C, and have no stubs.
_RETURN_TYPES: Any = torch.return_types


def qr(A: Tensor, mode: Mode = "reduced", *, out: _Pair | None = None) -> Any:
    """`(Q, R)`, as from `torch.linalg.qr`. Mode "r" has derivatives too."""
    _check(A, "A")
    factors = _RETURN_TYPES.linalg_qr(tuple(_qr(A, mode)))
    return factors if out is None else written(factors, out)


def householder_product(input: Tensor, tau: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The first n columns of the product of the reflectors in `input` (..., m, n), where m >= n."""
    _check(input, "input")
    if input.shape[-2] < input.shape[-1]:
        raise ValueError(f"input must have no more columns than rows, not shape {tuple(input.shape)}")
    return _orgqr(input, tau, out=out)


def solve_triangular(
    input: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The X for which `input` X = B, or X `input` = B unless `left`."""
    _check(input, "input")
    return _solve_triangular(input, B, upper=upper, left=left, unitriangular=unitriangular, out=out)


def lstsq(
    input: Tensor,
    b: Tensor,
    rcond: float | None = None,
    *,
    driver: Literal["gels", "gelsy"] | None = None,
    out: tuple[Tensor, Tensor, Tensor, Tensor] | None = None,
) -> Any:
    """`(solution, residuals, rank, singular_values)`, as from `torch.linalg.lstsq`.

    "gelsy", the default on the CPU, finds the rank by `rcond`. "gels", the default on a GPU, takes it to be
    full, and gives the squared residuals of a tall matrix. Fields that a driver does not give are empty.
    """
    _check(input, "input")
    name = ("gels" if input.is_cuda else "gelsy") if driver is None else driver.lower()
    if name in ("gelsd", "gelss"):
        raise NotImplementedError(f'the driver "{name}" needs an SVD; "gelsy" takes any rank too')
    if name not in ("gels", "gelsy"):
        raise ValueError(f'driver must be "gels" or "gelsy", not {driver!r}')
    (m, n), has_one_side = input.shape[-2:], is_vector(input, b)
    residuals, rank = input.real.new_empty(0), input.new_empty(0, dtype=torch.int64)
    if name == "gelsy":
        x, _, _, rank = _least_norm(input, b, rcond=_rcond(rcond, input))
        # A matrix that serves many systems has one rank.
        own = input.shape[:-2]
        if rank.shape != own:
            first: tuple[int | slice, ...] = (0,) * (rank.ndim - len(own)) + tuple(map(slice, own))
            rank = rank[first]
    else:
        x, norms, _ = _lstsq(input, b, rcond=0.0)
        if m > n and library(input, "input").are_differentiated(input, b):
            # A norm has no second derivative at an exact fit, where its square has.
            r = input @ x[..., None] - b[..., None] if has_one_side else input @ x - b
            residuals = (r.conj() * r).real.sum(-2)
        elif m > n:
            residuals = (norms[..., None] if has_one_side else norms).square()
    fit = _RETURN_TYPES.linalg_lstsq((x, residuals, rank.long(), input.real.new_empty(0)))
    return fit if out is None else written(fit, out)


def eigh(input: Tensor, UPLO: Uplo = "L", *, out: _Pair | None = None) -> Any:
    """`(eigenvalues, eigenvectors)` of a real symmetric matrix, as from `torch.linalg.eigh`."""
    _check(input, "input")
    found = _RETURN_TYPES.linalg_eigh(tuple(_eigh(input, UPLO)))
    return found if out is None else written(found, out)


def eigvalsh(input: Tensor, UPLO: Uplo = "L", *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues alone."""
    _check(input, "input")
    return _eigvalsh(input, UPLO, out=out)


def _rcond(given: float | None, a: Tensor) -> float:
    default = torch.finfo(a.dtype).eps * max(a.shape[-2:])
    return min(max(default if given is None else given, 0.0), 1.0)


def _check(a: Tensor, name: str) -> None:
    if not isinstance(a, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(a).__name__}")
    _dense.check(a, _dense.WORKED, name)

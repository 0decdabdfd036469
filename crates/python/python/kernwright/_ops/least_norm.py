"""Least squares for matrices of any rank."""

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Operand, Result
from .._qr import LeastNorm
from .lstsq import fit_results, is_vector


def least_norm(
    a: Array, b: Array, *, rcond: float | None = None, reproducible: bool = False, device: str | None = None
) -> LeastNorm[Array]:
    """The least x among those that minimise |A x - b|, as from LAPACK's `gelsy`.

    It takes what `lstsq` does, but solves a matrix with dependent columns too. `rcond` decides its rank.
    """
    module, has_one_side = library(a, "a"), is_vector(a, b)
    operands = _dense.broadcast(a, b[..., None] if has_one_side else b)
    settings = (None if rcond is None else float(rcond), reproducible)
    x, residuals, status, rank = module.call(LeastNormOp, device, *operands, *settings)
    if has_one_side:
        x, residuals = x[..., 0], residuals[..., 0]
    return LeastNorm(x, residuals, status, rank)


class LeastNormOp(_dense.Dense, name="least_norm", outputs=4):
    """Its `b` is (..., m, k), with the leading axes of `a`."""

    a: Operand
    b: Operand
    rcond: float | None
    reproducible: bool

    def results(self) -> list[Result]:
        return [*fit_results(self.a, self.b), Result(tuple(self.a.shape[:-2]), "int32")]

    def native(self) -> _native.Dense:
        return _native.least_norm(_dense.batch(self.a), _dense.batch(self.b), self.rcond, self.reproducible)

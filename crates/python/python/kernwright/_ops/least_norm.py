"""Least squares for matrices of any rank."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _dense, _native
from .._arrays import Array, library
from .._fit import Fit
from .._operation import Operand, Result, Rows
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
    residuals = _dense.real_parts(residuals)
    if has_one_side:
        x, residuals = x[..., 0], residuals[..., 0]
    return LeastNorm(x, residuals, status, rank)


class LeastNormOp(_dense.Dense, name="least_norm", outputs=4):
    """Its `b` is (..., m, k), with the leading axes of `a`."""

    a: Operand
    b: Operand
    rcond: float | None
    reproducible: bool

    differentiable = ("a", "b")
    keeps_results = True

    def results(self) -> list[Result]:
        return [*fit_results(self.a, self.b), Result(tuple(self.a.shape[:-2]), "int32")]

    def native(self) -> _native.Dense:
        return _native.least_norm(_dense.batch(self.a), _dense.batch(self.b), self.rcond, self.reproducible)

    def rows(self) -> Rows:
        return Rows(("a", "b"))

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        of_a, of_b, _ = self._fit(results[0]).gradients(*of_results[:2])
        return {"a": of_a, "b": of_b}

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        x = results[0]
        return [
            *self._fit(x).tangents(of_operands["a"].to(x.dtype), of_operands["b"].to(x.dtype), 0),
            None,
            None,
        ]

    def _fit(self, x: Any) -> Fit:
        a, is_tall = self.a.to(x.dtype), self.a.shape[-2] > self.a.shape[-1]
        # The pseudoinverse solves for the identity, which is the smaller one on the wide side.
        wide = a.mH if is_tall else a
        identity = _dense.identity(a, wide.shape[-2], wide.shape[-2])
        inverse = library(a, "a").call(LeastNormOp, None, wide, identity, self.rcond, self.reproducible)[0]
        return Fit.of_any_rank(a, self.b.to(x.dtype), x, inverse.mH if is_tall else inverse)

"""The derivatives of a product with Householder reflectors, for any `tau`.

With the reflectors as the columns of V, and D = diag(tau), Q C is C - V W. Row i of W is what reflector i
takes away: tau_i times its product with what the earlier ones have left. So W = D E with E = V^H C - N W,
where N is the strict upper triangle of V^H V. Q^H has the lower triangle, and the conjugate of `tau`.
This is the compact WY form with no division by `tau`, which may be zero.
"""

from typing import Any

from . import _dense
from ._ops.solve_triangular import solve_triangular


class Product:
    """Q C or Q^H C, for tensors."""

    def __init__(self, h: Any, tau: Any, c: Any, *, is_adjoint: bool) -> None:
        self._c, self._is_adjoint, self._columns, self._count = c, is_adjoint, h.shape[-1], tau.shape[-1]
        self._v = self._below(h) + _dense.identity(h, h.shape[-2], self._count)
        self._d = self._oriented(tau)[..., None]
        overlaps, projections = self._strict(self._v.mH @ self._v), self._v.mH @ c
        # The solves take its diagonal for ones, which makes it I + D N.
        self._system = self._d * overlaps
        self._w = self._solve(self._d * projections)
        self._e = projections - overlaps @ self._w

    def gradients(self, of_product: Any) -> tuple[Any, Any, Any]:
        """Those of H, tau and C."""
        v, w = self._v, self._w
        z = solve_triangular(
            self._system.mH, -(v.mH @ of_product), upper=self._is_adjoint, unitriangular=True
        )
        of_projections = self._d.conj() * z
        of_overlaps = -self._strict(of_projections @ w.mH)
        of_v = self._c @ of_projections.mH - of_product @ w.mH + v @ (of_overlaps + of_overlaps.mH)
        of_tau = self._oriented((z * self._e.conj()).sum(-1))
        return _dense.padded(of_v.tril(-1), columns=self._columns), of_tau, of_product + v @ of_projections

    def tangent(self, of_h: Any, of_tau: Any, of_c: Any) -> Any:
        """That of the product."""
        v, w, of_v = self._v, self._w, self._below(of_h)
        crossed = of_v.mH @ v
        of_e = of_v.mH @ self._c + v.mH @ of_c - self._strict(crossed + crossed.mH) @ w
        of_w = self._solve(self._oriented(of_tau)[..., None] * self._e + self._d * of_e)
        return of_c - of_v @ w - v @ of_w

    def _below(self, h: Any) -> Any:
        return h[..., : self._count].tril(-1)

    def _oriented(self, tau: Any) -> Any:
        return tau.conj() if self._is_adjoint else tau

    def _strict(self, x: Any) -> Any:
        return x.tril(-1) if self._is_adjoint else x.triu(1)

    def _solve(self, b: Any) -> Any:
        return solve_triangular(self._system, b, upper=not self._is_adjoint, unitriangular=True)

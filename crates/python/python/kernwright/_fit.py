"""The derivatives of a least-squares solution x = S b, and of the norms of r = b - A x.

S is the pseudoinverse of A, or its counterpart with a ridge. Following Golub and Pereyra,

    dx = S (db - dA x) + F F^H (dA^H r - d(ridge) x) + (I - S A) dA^H y - d(ridge) S y

where F F^H is the inverse of A^H A + ridge I, and x = A^H y. The term with F is that of a tall matrix, and
those with y are a wide one's. A matrix of deficient rank has both, as long as its rank stays the same.
"""

import sys
from typing import Any, NamedTuple, Self

from . import _dense
from ._ops.qr import qr
from ._ops.solve_triangular import solve_triangular


class Fit(NamedTuple):
    """Solved systems, as tensors of one type."""

    a: Any
    b: Any
    x: Any
    s: Any
    f: Any | None
    y: Any | None
    is_exact: bool
    """Whether r is zero whatever A and b are, so that what is computed of it is only rounding."""

    @classmethod
    def of_full_rank(cls, a: Any, b: Any, x: Any, ridges: Any | None) -> Self:
        """`ridges` are (..., 1, 1)."""
        m, n = a.shape[-2:]
        tall = a.mH if m < n else a
        identity = _dense.identity(a, tall.shape[-1], tall.shape[-1])
        stacked = tall if ridges is None else sys.modules["torch"].cat([tall, ridges.sqrt() * identity], -2)
        f = solve_triangular(qr(stacked, "r").R, identity, upper=True)
        s, is_exact = f @ (tall @ f).mH, m <= n and ridges is None
        if m < n:
            return cls(a, b, x, s.mH, None, f @ (f.mH @ b), is_exact)
        return cls(a, b, x, s, None if is_exact else f, None, is_exact)

    @classmethod
    def of_any_rank(cls, a: Any, b: Any, x: Any, pseudoinverse: Any) -> Self:
        return cls(a, b, x, pseudoinverse, pseudoinverse, pseudoinverse.mH @ x, is_exact=False)

    def gradients(self, of_x: Any, of_norms: Any) -> tuple[Any, Any, Any]:
        """Those of A, b and the ridges."""
        a, x, r = self.a, self.x, self.b - self.a @ self.x
        of_r = self._direction(r) * of_norms.real[..., None, :]
        of_x = of_x - a.mH @ of_r
        through_x = self.s.mH @ of_x
        of_b = through_x + of_r
        of_a, of_ridges = -of_b @ x.mH, x.real.new_zeros(*x.shape[:-2], 1, 1)
        if self.f is not None:
            z = self.f @ (self.f.mH @ of_x)
            of_a, of_ridges = of_a + r @ z.mH, -_inner(z, x)
        if self.y is not None:
            of_a, of_ridges = of_a + self.y @ (of_x - a.mH @ through_x).mH, -_inner(through_x, self.y)
        return of_a, of_b, of_ridges

    def tangents(self, of_a: Any, of_b: Any, of_ridges: Any) -> tuple[Any, Any]:
        """Those of x and the norms."""
        a, x, r = self.a, self.x, self.b - self.a @ self.x
        moved = of_b - of_a @ x
        of_x = self.s @ moved
        if self.f is not None:
            of_x = of_x + self.f @ (self.f.mH @ (of_a.mH @ r - of_ridges * x))
        if self.y is not None:
            turned = of_a.mH @ self.y
            of_x = of_x + turned - self.s @ (a @ turned + of_ridges * self.y)
        return of_x, (self._direction(r).conj() * (moved - a @ of_x)).real.sum(-2).to(x.dtype)

    def _direction(self, r: Any) -> Any:
        """The columns of `r` at unit length. Where one is zero, its norm's derivative is taken for zero."""
        if self.is_exact:
            return 0 * r
        norms = r.norm(dim=-2, keepdim=True)
        return r / norms.masked_fill(norms == 0, 1)


def _inner(x: Any, y: Any) -> Any:
    return (x.conj() * y).real.sum((-2, -1), keepdim=True)

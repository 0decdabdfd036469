"""Least squares by QR."""

from typing import Any

import numpy as np

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Operand, Result
from .._qr import Lstsq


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
    settings = (float(ridge), None if rcond is None else float(rcond), reproducible)
    if library(b, "b") is not module or a.ndim < 2 or b.ndim < 1:
        module.call(LstsqOp, device, a, b, *settings)  # It names the fault.
    is_vector = b.ndim == 1 or b.shape == a.shape[:-1]
    sides: Any = b[..., None] if is_vector else b
    leading: tuple[int, ...] = a.shape[:-2]
    if leading != sides.shape[:-2]:
        leading = np.broadcast_shapes(leading, sides.shape[:-2])
    matrices = module.broadcast(a, (*leading, *a.shape[-2:]))
    sides = module.broadcast(sides, (*leading, *sides.shape[-2:]))
    x, residuals, status = module.call(LstsqOp, device, matrices, sides, *settings)
    return Lstsq(x[..., 0], residuals[..., 0], status) if is_vector else Lstsq(x, residuals, status)


class LstsqOp(_dense.Dense, name="lstsq", outputs=3):
    """Its `b` is (..., m, k), with the leading axes of `a`."""

    a: Operand
    b: Operand
    ridge: float
    rcond: float | None
    reproducible: bool

    def results(self) -> list[Result]:
        real = _dense.check(self.a, _dense.ANY_FLOAT)
        _dense.check_beside(self.a, self.b, "b", axes=2)
        (*leading, _, n), sides = self.a.shape, self.b.shape[-1]
        solution = _dense.matrices(leading, n, sides, real)
        return [solution, Result((*leading, sides), real), Result(tuple(leading), "int32")]

    def native(self) -> _native.Dense:
        a, b = _dense.batch(self.a), _dense.batch(self.b)
        return _native.lstsq(a, b, self.ridge, self.rcond, self.reproducible)

"""Triangular systems."""

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Operand, Result


def solve_triangular(
    a: Array,
    b: Array,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    device: str | None = None,
) -> Array:
    """The X for which A X = B, or X A = B unless `left`, as `torch.linalg.solve_triangular`.

    Both are float32 or float64, and their leading axes broadcast. The other half of `a` is not read, nor is
    its diagonal if it is `unitriangular`. A zero on the diagonal gives Inf or NaN.
    """
    module, settings = library(a, "a"), (bool(upper), bool(left), bool(unitriangular))
    x: Array = module.call(SolveTriangularOp, device, *_dense.broadcast(a, b), *settings)[0]
    return x


class SolveTriangularOp(_dense.Dense, name="solve_triangular"):
    """Its `b` has the leading axes of `a`."""

    a: Operand
    b: Operand
    upper: bool
    left: bool
    unitriangular: bool

    def results(self) -> list[Result]:
        real = _dense.check(self.a, _dense.REALS)
        _dense.check_beside(self.a, self.b, "b", axes=2)
        return [Result(tuple(self.b.shape), real, column_major=True)]

    def native(self) -> _native.Dense:
        a, b = _dense.batch(self.a), _dense.batch(self.b)
        return _native.solve_triangular(a, b, self.upper, self.left, self.unitriangular)

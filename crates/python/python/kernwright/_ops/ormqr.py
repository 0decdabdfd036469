"""Products with Q, from its reflectors."""

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Operand, Result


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
    product: Array = library(a, "a").call(OrmqrOp, device, a, tau, other, bool(left), bool(transpose))[0]
    return product


class OrmqrOp(_dense.Dense, name="ormqr"):
    a: Operand
    tau: Operand
    other: Operand
    left: bool
    transpose: bool

    def results(self) -> list[Result]:
        real = _dense.check(self.a, _dense.REALS)
        _dense.check_beside(self.a, self.tau, "tau", axes=1)
        _dense.check_beside(self.a, self.other, "other", axes=2)
        return [Result(tuple(self.other.shape), real, column_major=True)]

    def native(self) -> _native.Dense:
        a, tau, other = _dense.batch(self.a), _dense.vectors(self.tau), _dense.batch(self.other)
        return _native.ormqr(a, tau, other, self.left, self.transpose)

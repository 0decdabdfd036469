"""Q from its reflectors."""

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Operand, Result


def orgqr(a: Array, tau: Array, *, device: str | None = None) -> Array:
    """The first min(m, n) columns of Q, from the factors of any `geqrf`, as `torch.orgqr`."""
    q: Array = library(a, "a").call(OrgqrOp, device, a, tau)[0]
    return q


class OrgqrOp(_dense.Dense, name="orgqr"):
    a: Operand
    tau: Operand

    def results(self) -> list[Result]:
        real = _dense.check(self.a, _dense.REALS)
        _dense.check_beside(self.a, self.tau, "tau", axes=1)
        *leading, m, n = self.a.shape
        return [_dense.matrices(leading, m, _dense.least(m, n), real)]

    def native(self) -> _native.Dense:
        return _native.orgqr(_dense.batch(self.a), _dense.vectors(self.tau))

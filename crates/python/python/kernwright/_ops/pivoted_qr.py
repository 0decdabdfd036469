"""QR with column pivoting, which reveals the rank."""

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Operand, Result, Rows
from .._qr import Mode, PivotedQR
from .qr import no_q, q_and_r, rows_of_q


def pivoted_qr(
    a: Array,
    mode: Mode = "reduced",
    *,
    nonnegative: bool = False,
    rcond: float | None = None,
    reproducible: bool = False,
    device: str | None = None,
) -> PivotedQR[Array]:
    """Factors the columns of `a`, in an order that makes R's diagonal fall, as LAPACK's `geqp3` does.

    `rcond` decides the rank. The types and the other settings are those of `qr`.
    """
    settings = (mode, bool(nonnegative), None if rcond is None else float(rcond), reproducible)
    q, r, permutation, rank = library(a, "a").call(PivotedQrOp, device, a, *settings)
    return PivotedQR(no_q(q) if mode == "r" else q, r, permutation, rank)


class PivotedQrOp(_dense.Dense, name="pivoted_qr", outputs=4):
    a: Operand
    mode: str
    nonnegative: bool
    rcond: float | None
    reproducible: bool

    def results(self) -> list[Result]:
        factors = q_and_r(self.a, self.mode)
        *leading, _, n = self.a.shape
        return [*factors, Result((*leading, n), "int32"), Result(tuple(leading), "int32")]

    def native(self) -> _native.Dense:
        a = _dense.batch(self.a)
        return _native.pivoted_qr(a, self.mode, self.nonnegative, self.rcond, self.reproducible)

    def rows(self) -> Rows:
        return rows_of_q(self.mode)

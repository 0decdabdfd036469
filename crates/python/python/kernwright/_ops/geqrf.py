"""Householder QR in LAPACK's compact form."""

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Gpu, Operand, Result
from .._qr import Accuracy, Geqrf


def geqrf(
    a: Array, *, accuracy: Accuracy = "full", reproducible: bool = False, device: str | None = None
) -> Geqrf[Array]:
    """Factors `a` (..., m, n), as `torch.geqrf` does. bfloat16 and float16 give float32.

    `accuracy` is "full" for LAPACK's, or "fast" for about three digits. With `reproducible`, a matrix gives
    the same bits in any batch. `device` says where host data is to be worked on: "cuda", "hip", "wgpu" or
    "cpu", with an optional ":N".
    """
    h, tau = library(a, "a").call(GeqrfOp, device, a, accuracy, reproducible)
    return Geqrf(h, tau)


class GeqrfOp(_dense.Dense, name="geqrf", outputs=2):
    a: Operand
    accuracy: str
    reproducible: bool

    def results(self) -> list[Result]:
        real = _dense.check(self.a, _dense.ANY_FLOAT)
        *leading, m, n = self.a.shape
        return [_dense.matrices(leading, m, n, real), Result((*leading, _dense.least(m, n)), real)]

    def native(self) -> _native.Dense:
        return _native.geqrf(_dense.batch(self.a), self.accuracy, self.reproducible)

    def plan(self, gpu: Gpu) -> _native.Plan:
        a = _dense.batch(self.a)
        if a.dtype != "float32":
            return super().plan(gpu)
        return _native.plan_geqrf(gpu, a, self.accuracy, self.reproducible)

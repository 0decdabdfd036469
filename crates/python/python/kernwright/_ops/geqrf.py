"""Householder QR in LAPACK's compact form."""

from typing import Any, overload

from .. import _dense, _lists, _native
from .._arrays import Array, library, written
from .._operation import Operand, Result
from .._qr import Accuracy, Geqrf

_LISTS = (list, tuple)


@overload
def geqrf(
    a: Array,
    *,
    accuracy: Accuracy = ...,
    reproducible: bool = ...,
    device: str | None = ...,
    out: tuple[Array, Array] | None = ...,
) -> Geqrf[Array]: ...
@overload
def geqrf(
    a: list[Array] | tuple[Array, ...],
    *,
    accuracy: Accuracy = ...,
    reproducible: bool = ...,
    device: str | None = ...,
) -> list[Geqrf[Array]]: ...
def geqrf(
    a: Any,
    *,
    accuracy: Accuracy = "full",
    reproducible: bool = False,
    device: str | None = None,
    out: Any = None,
) -> Any:
    """Factors `a` (..., m, n), as `torch.geqrf` does. bfloat16 and float16 give float32.

    `accuracy` is "full" for LAPACK's, or "fast" for about three digits. With `reproducible`, a matrix gives
    the same bits in any batch. `device` says where host data is to be worked on: "cuda", "hip", "wgpu" or
    "cpu", with an optional ":N". A list of matrices gives a list, as in `qr`.
    """
    if isinstance(a, _LISTS):
        factors: Any = _each(a, accuracy, reproducible, device)
    else:
        h, tau = library(a, "a").call(GeqrfOp, device, a, accuracy, reproducible)
        factors = Geqrf(h, tau)
    return factors if out is None else written(factors, out)


def _each(a: Any, accuracy: Accuracy, reproducible: bool, device: str | None) -> list[Geqrf[Any]]:
    results: dict[int, Geqrf[Any]] = {}
    for indices, shape, sizes, starts in _lists.groups(a, may_pad=not reproducible):
        members = [a[index] for index in indices]
        batch = _lists.gather(members, shape, starts)
        h, tau = geqrf(batch, accuracy=accuracy, reproducible=reproducible, device=device)
        corners = library(batch, "a").corners
        factors = map(
            Geqrf, corners(h, sizes, starts), corners(tau, [(min(size),) for size in sizes], starts)
        )
        results.update(zip(indices, factors, strict=True))
    return [results[index] for index in range(len(a))]


class GeqrfOp(_dense.Dense, name="geqrf", outputs=2):
    a: Operand
    accuracy: str
    reproducible: bool

    def results(self) -> list[Result]:
        worked = _dense.check(self.a, _dense.ANY_FLOAT)
        *leading, m, n = self.a.shape
        return [_dense.matrices(leading, m, n, worked), Result((*leading, _dense.least(m, n)), worked)]

    def native(self) -> _native.Dense:
        return _native.geqrf(_dense.batch(self.a), self.accuracy, self.reproducible)

"""QR with an explicit Q."""

from typing import Any, overload

from .. import _dense, _native
from .._arrays import Array, library
from .._operation import Operand, Result
from .._qr import QR, Accuracy, Mode

MODES = ("reduced", "complete", "r")


@overload
def qr(
    a: Array,
    mode: Mode = ...,
    *,
    nonnegative: bool = ...,
    accuracy: Accuracy = ...,
    reproducible: bool = ...,
    device: str | None = ...,
) -> QR[Array]: ...
@overload
def qr(
    a: list[Array] | tuple[Array, ...],
    mode: Mode = ...,
    *,
    nonnegative: bool = ...,
    accuracy: Accuracy = ...,
    reproducible: bool = ...,
    device: str | None = ...,
) -> list[QR[Array]]: ...
def qr(
    a: Any,
    mode: Mode = "reduced",
    *,
    nonnegative: bool = False,
    accuracy: Accuracy = "full",
    reproducible: bool = False,
    device: str | None = None,
) -> Any:
    """Factors `a` into Q and R, as `torch.linalg.qr` does. With `nonnegative`, R's diagonal is.

    A list of matrices, of any sizes, gives a list. Those that are alike are factored as one batch.
    The types and the other settings are those of `geqrf`.
    """
    _check_mode(mode)

    def factor(x: Any) -> Any:
        q, r = library(x, "a").call(QrOp, device, x, mode, bool(nonnegative), accuracy, reproducible)
        return QR(q.reshape(0) if mode == "r" else q, r)

    if not isinstance(a, list | tuple):
        return factor(a)
    batches: dict[object, list[int]] = {}
    for index, x in enumerate(a):
        kind = (library(x, f"a[{index}]"), tuple(x.shape), x.dtype, getattr(x, "device", None))
        batches.setdefault(kind, []).append(index)
    results: dict[int, QR[Any]] = {}
    for indices in batches.values():
        first = a[indices[0]]
        if len(indices) == 1 or first.ndim < 2:
            results[indices[0]] = factor(first)
            continue
        q, r = factor(library(first, "a").stack([a[index] for index in indices]))
        results |= {index: QR(q if mode == "r" else q[at], r[at]) for at, index in enumerate(indices)}
    return [results[index] for index in range(len(a))]


def _check_mode(mode: str) -> None:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")


class QrOp(_dense.Dense, name="qr", outputs=2):
    """In mode "r", its Q has no columns."""

    a: Operand
    mode: str
    nonnegative: bool
    accuracy: str
    reproducible: bool

    def results(self) -> list[Result]:
        _check_mode(self.mode)
        real = _dense.check(self.a, _dense.ANY_FLOAT)
        *leading, m, n = self.a.shape
        inner = m if self.mode == "complete" else _dense.least(m, n)
        q = _dense.matrices(leading, m, 0 if self.mode == "r" else inner, real)
        return [q, _dense.matrices(leading, inner, n, real)]

    def native(self) -> _native.Dense:
        a = _dense.batch(self.a)
        return _native.qr(a, self.mode, self.nonnegative, self.accuracy, self.reproducible)

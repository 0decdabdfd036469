"""QR with an explicit Q."""

from typing import Any, overload

from .. import _dense, _lists, _native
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

    A list of matrices, of any sizes, gives a list. They are factored in few batches, and the results
    are views of those batches' results.
    The types and the other settings are those of `geqrf`.
    """
    _check_mode(mode)
    settings = (mode, bool(nonnegative), accuracy, reproducible)
    if not isinstance(a, list | tuple):
        q, r = library(a, "a").call(QrOp, device, a, *settings)
        return QR(q.reshape(0) if mode == "r" else q, r)
    results: dict[int, QR[Any]] = {}
    for indices, shape in _lists.groups(a, may_pad=not reproducible):
        batch = _lists.gather([a[index] for index in indices], shape)
        q, r = library(batch, "a").call(QrOp, device, batch, *settings)
        for at, index in enumerate(indices):
            m, n = a[index].shape[-2:]
            inner = m if mode == "complete" else min(m, n)
            results[index] = QR(
                q.reshape(0) if mode == "r" else q[at, ..., :m, :inner], r[at, ..., :inner, :n]
            )
    return [results[index] for index in range(len(a))]


def q_and_r(a: Any, mode: str) -> list[Result]:
    """Checks `a` and `mode`, and describes the factors. In mode "r", Q has no columns."""
    _check_mode(mode)
    real = _dense.check(a, _dense.ANY_FLOAT)
    *leading, m, n = a.shape
    inner = m if mode == "complete" else _dense.least(m, n)
    q = _dense.matrices(leading, m, 0 if mode == "r" else inner, real)
    return [q, _dense.matrices(leading, inner, n, real)]


def _check_mode(mode: str) -> None:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")


class QrOp(_dense.Dense, name="qr", outputs=2):
    a: Operand
    mode: str
    nonnegative: bool
    accuracy: str
    reproducible: bool

    def results(self) -> list[Result]:
        return q_and_r(self.a, self.mode)

    def native(self) -> _native.Dense:
        a = _dense.batch(self.a)
        return _native.qr(a, self.mode, self.nonnegative, self.accuracy, self.reproducible)

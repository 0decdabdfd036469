"""QR with an explicit Q."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, overload

from .. import _dense, _lists, _native
from .._arrays import Array, library, written
from .._operation import Operand, Result, Rows
from .._qr import QR, Accuracy, Mode
from .solve_triangular import solve_triangular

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
    out: tuple[Array, Array] | None = ...,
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
    out: Any = None,
) -> Any:
    """Factors `a` into Q and R, as `torch.linalg.qr` does. With `nonnegative`, R's diagonal is.

    A list of matrices, of any sizes, gives a list. They are factored in few batches, and the results
    are views of those batches' results.
    The types and the other settings are those of `geqrf`.
    """
    _check_mode(mode)
    settings = (mode, bool(nonnegative), accuracy, reproducible)
    if isinstance(a, list | tuple):
        factors: Any = _each(a, device, *settings)
    else:
        q, r = library(a, "a").call(QrOp, device, a, *settings)
        factors = QR(no_q(q) if mode == "r" else q, r)
    return factors if out is None else written(factors, out)


def _each(
    a: Sequence[Any], device: str | None, mode: str, nonnegative: bool, accuracy: str, reproducible: bool
) -> list[QR[Any]]:
    settings = (mode, nonnegative, accuracy, reproducible)
    results: dict[int, QR[Any]] = {}
    for indices, shape, sizes, starts in _lists.groups(a, may_pad=not reproducible):
        members = [a[index] for index in indices]
        batch = _lists.gather(members, shape, starts)
        module = library(batch, "a")
        q, r = module.call(QrOp, device, batch, *settings)
        of_q, of_r = [], []
        for m, n in sizes:
            inner = m if mode == "complete" or m < n else n
            of_q.append((m, inner))
            of_r.append((inner, n))
        qs = [no_q(q)] * len(members) if mode == "r" else module.corners(q, of_q, starts)
        results.update(zip(indices, map(QR, qs, module.corners(r, of_r, starts)), strict=True))
    return [results[index] for index in range(len(a))]


def q_and_r(a: Any, mode: str) -> list[Result]:
    """Checks `a` and `mode`, and describes the factors. In mode "r", Q has no columns."""
    _check_mode(mode)
    worked = _dense.check(a, _dense.ANY_FLOAT)
    *leading, m, n = a.shape
    inner = m if mode == "complete" else _dense.least(m, n)
    q = _dense.matrices(leading, m, 0 if mode == "r" else inner, worked)
    return [q, _dense.matrices(leading, inner, n, worked)]


def no_q(q: Any) -> Any:
    """What mode "r" gives in place of its `q` of no columns. A DTensor with no entries cannot be reshaped."""
    return q.new_empty(0) if hasattr(q, "new_empty") else q.reshape(0)


def rows_of_q(mode: str) -> Rows:
    """The `rows` of a factorisation whose first result is Q."""
    if mode == "complete":
        raise ValueError('a matrix that is sharded by rows takes mode "reduced" or "r", not "complete"')
    return Rows(("a",), results=(0,))


def _check_mode(mode: str) -> None:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")


class QrOp(_dense.Dense, name="qr", outputs=2):
    """Its derivatives need the first min(m, n) columns of A to be independent."""

    a: Operand
    mode: str
    nonnegative: bool
    accuracy: str
    reproducible: bool

    differentiable = ("a",)
    keeps_results = True

    def results(self) -> list[Result]:
        return q_and_r(self.a, self.mode)

    def native(self) -> _native.Dense:
        a = _dense.batch(self.a)
        return _native.qr(a, self.mode, self.nonnegative, self.accuracy, self.reproducible)

    def rows(self) -> Rows:
        return rows_of_q(self.mode)

    def kept(self) -> list[str]:
        return ["a"] if self.mode == "r" else []

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        (q, r), (of_q, of_r) = self._factors(results), of_results
        k, is_wide = q.shape[-1], r.shape[-2] < r.shape[-1]
        coupling = of_r @ r.mH if self.mode == "r" else of_r @ r.mH - q.mH @ of_q
        if is_wide:
            # Q is square, and turns only with the first k columns.
            of_a = q @ _over(_hermitian(coupling) - coupling, r[..., :k].mH, upper=False)
            return {"a": q @ of_r + _dense.padded(of_a, columns=r.shape[-1])}
        product = q @ _hermitian(coupling)
        return {"a": _over(product if self.mode == "r" else product + of_q, r.mH, upper=False)}

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        q, r = self._factors(results)
        k, of_a = q.shape[-1], of_operands["a"].to(q.dtype)
        scaled = _over(of_a[..., :k], r[..., :k], upper=True)
        inside = q.mH @ scaled
        # Q^H dQ is skew and dR / R is upper triangular, and they add up to `inside`.
        growth = (inside + inside.mH).triu(1) + inside.diagonal(0, -2, -1).real.diag_embed()
        of_r = (q.mH @ of_a - (inside - growth) @ r).triu() if k < r.shape[-1] else growth @ r
        return [results[0].clone() if self.mode == "r" else scaled - q @ growth, of_r]

    def _factors(self, results: Sequence[Any]) -> tuple[Any, Any]:
        q, r = results
        if r.shape[-2] > r.shape[-1]:
            raise RuntimeError(
                'the complete Q of a tall matrix is not unique, so it has no derivative; use mode="reduced"'
            )
        if self.mode == "r":
            settings = ("reduced", self.nonnegative, self.accuracy, self.reproducible)
            q, r = library(self.a, "a").call(QrOp, None, self.a, *settings)
        return q, r


def _hermitian(x: Any) -> Any:
    """The Hermitian matrix that has the upper triangle of `x`."""
    above = x.triu(1)
    return above + above.mH + x.diagonal(0, -2, -1).real.diag_embed()


def _over(x: Any, triangle: Any, *, upper: bool) -> Any:
    """`x` times the inverse of `triangle`."""
    return solve_triangular(triangle, x, upper=upper, left=False)

"""Eigenvalues and eigenvectors of real symmetric matrices."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeAlias, overload

from .. import _dense, _lists, _native
from .._arrays import Array, library, written
from .._operation import Operand, Result

Uplo: TypeAlias = Literal["L", "U"]


class Eigh(NamedTuple, Generic[Array]):
    """A decomposition with the field names of `torch.linalg.eigh`."""

    eigenvalues: Array
    """In ascending order: (..., n)."""
    eigenvectors: Array
    """As orthonormal columns: (..., n, n)."""


@overload
def eigh(
    a: Array, UPLO: Uplo = ..., *, device: str | None = ..., out: tuple[Array, Array] | None = ...
) -> Eigh[Array]: ...
@overload
def eigh(
    a: list[Array] | tuple[Array, ...], UPLO: Uplo = ..., *, device: str | None = ...
) -> list[Eigh[Array]]: ...
def eigh(a: Any, UPLO: Uplo = "L", *, device: str | None = None, out: Any = None) -> Any:
    """The eigenvalues and eigenvectors of the symmetric `a` (..., n, n), as from `torch.linalg.eigh`.

    Only its lower triangle is read, or with "U" its upper. A matrix with NaN or Inf there gives NaN, and
    no error. float16 and bfloat16 give float32. A list gives a list, and those of one shape share a batch.
    """
    if isinstance(a, list | tuple):
        found: Any = [Eigh(*results) for results in _each(EighOp, a, _is_upper(UPLO), device)]
    else:
        found = Eigh(*library(a, "a").call(EighOp, device, a, _is_upper(UPLO)))
    return found if out is None else written(found, out)


@overload
def eigvalsh(a: Array, UPLO: Uplo = ..., *, device: str | None = ..., out: Array | None = ...) -> Array: ...
@overload
def eigvalsh(
    a: list[Array] | tuple[Array, ...], UPLO: Uplo = ..., *, device: str | None = ...
) -> list[Array]: ...
def eigvalsh(a: Any, UPLO: Uplo = "L", *, device: str | None = None, out: Any = None) -> Any:
    """The eigenvalues alone, which is quicker. Their last bits may differ from those of `eigh`."""
    if isinstance(a, list | tuple):
        found: Any = [results[0] for results in _each(EigvalshOp, a, _is_upper(UPLO), device)]
    else:
        found = library(a, "a").call(EigvalshOp, device, a, _is_upper(UPLO))[0]
    return found if out is None else written(found, out)


def _is_upper(uplo: str) -> bool:
    if uplo not in ("L", "U", "l", "u"):
        raise ValueError(f'UPLO must be "L" or "U", not {uplo!r}')
    return uplo in ("U", "u")


def _each(op: type[_dense.Dense], a: Sequence[Any], upper: bool, device: str | None) -> list[list[Any]]:
    found: dict[int, list[Any]] = {}
    # Padding would add eigenvalues among a matrix's own.
    for indices, shape, *_ in _lists.groups(a, may_pad=False):
        batch = _lists.gather([a[index] for index in indices], shape)
        results = library(batch, "a").call(op, device, batch, upper)
        found |= {index: [result[at] for result in results] for at, index in enumerate(indices)}
    return [found[index] for index in range(len(a))]


def _values_and_vectors(a: Any) -> list[Result]:
    worked = _dense.check(a, _dense.REAL_FLOAT)
    *leading, m, n = a.shape
    if m != n:
        raise ValueError(f"a must have shape (..., n, n), not {tuple(a.shape)}")
    return [Result((*leading, n), worked), _dense.matrices(leading, n, n, worked)]


class EighOp(_dense.Dense, name="eigh", outputs=2):
    """As torch's, its derivatives are for symmetric changes of A. The vectors' need distinct values."""

    a: Operand
    upper: bool

    differentiable = ("a",)
    keeps_results = True

    def results(self) -> list[Result]:
        return _values_and_vectors(self.a)

    def native(self) -> _native.Dense:
        return _native.eigh(_dense.batch(self.a), self.upper, True)

    def kept(self) -> list[str]:
        return []

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        (values, q), (of_values, of_q) = results, of_results
        turning = q.mH @ of_q
        return {"a": q @ (_over_gaps((turning - turning.mH) / 2, values) + of_values.diag_embed()) @ q.mH}

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        values, q = results
        inside = q.mH @ of_operands["a"].to(q.dtype) @ q
        of_values = inside.diagonal(0, -2, -1).clone()
        return [of_values, q @ _over_gaps(inside - of_values.diag_embed(), values)]


class EigvalshOp(_dense.Dense, name="eigvalsh"):
    """Its derivatives work out the vectors."""

    a: Operand
    upper: bool

    differentiable = ("a",)

    def results(self) -> list[Result]:
        return _values_and_vectors(self.a)[:1]

    def native(self) -> _native.Dense:
        return _native.eigh(_dense.batch(self.a), self.upper, False)

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        q = self._vectors()
        return {"a": (q * of_results[0][..., None, :]) @ q.mH}

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        q = self._vectors()
        return [(q * (of_operands["a"].to(q.dtype) @ q)).sum(-2)]

    def _vectors(self) -> Any:
        return library(self.a, "a").call(EighOp, None, self.a, self.upper)[1]


def _over_gaps(x: Any, values: Any) -> Any:
    """Divides x[i, j] by values[j] - values[i].

    0 / 0 is 0, so equal values spoil only what depends on their vectors.
    """
    gaps = values[..., None, :] - values[..., :, None]
    return x / gaps.where((gaps != 0) | (x != 0), 1)

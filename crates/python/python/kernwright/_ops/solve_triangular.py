"""Triangular systems."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _dense, _native
from .._arrays import Array, library, written
from .._operation import Operand, Result


def solve_triangular(
    a: Array,
    b: Array,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    device: str | None = None,
    out: Array | None = None,
) -> Array:
    """The X for which A X = B, or X A = B unless `left`, as `torch.linalg.solve_triangular`.

    Both are float32 or float64, real or complex, and their leading axes broadcast. The other half of `a` is
    not read, nor is its diagonal if it is `unitriangular`. A zero on the diagonal gives Inf or NaN.
    """
    module, settings = library(a, "a"), (bool(upper), bool(left), bool(unitriangular))
    x: Array = module.call(SolveTriangularOp, device, *_dense.broadcast(a, b), *settings)[0]
    return x if out is None else written(x, out)


class SolveTriangularOp(_dense.Dense, name="solve_triangular"):
    """Its `b` has the leading axes of `a`."""

    a: Operand
    b: Operand
    upper: bool
    left: bool
    unitriangular: bool

    differentiable = ("a", "b")
    keeps_results = True

    def results(self) -> list[Result]:
        worked = _dense.check(self.a, _dense.WORKED)
        _dense.check_beside(self.a, self.b, "b", axes=2)
        return [Result(tuple(self.b.shape), worked, column_major=True)]

    def native(self) -> _native.Dense:
        a, b = _dense.batch(self.a), _dense.batch(self.b)
        return _native.solve_triangular(a, b, self.upper, self.left, self.unitriangular)

    def kept(self) -> list[str]:
        return ["a"]

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        (x,), (of_x,) = results, of_results
        of_b = self._solve(self.a.mH, of_x, upper=not self.upper)
        if "a" not in needed:
            return {"b": of_b}
        return {"a": -self._read(of_b @ x.mH if self.left else x.mH @ of_b), "b": of_b}

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        (x,), of_a = results, self._read(of_operands["a"])
        return [
            self._solve(self.a, of_operands["b"] - (of_a @ x if self.left else x @ of_a), upper=self.upper)
        ]

    def _solve(self, a: Any, b: Any, *, upper: bool) -> Any:
        return solve_triangular(a, b, upper=upper, left=self.left, unitriangular=self.unitriangular)

    def _read(self, a: Any) -> Any:
        """The part of `a` that the solve reads."""
        skipped = int(self.unitriangular)
        return a.triu(skipped) if self.upper else a.tril(-skipped)

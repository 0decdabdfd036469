"""Products with Q, from its reflectors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _dense, _native, _reflectors
from .._arrays import Array, library, written
from .._operation import Operand, Result


def ormqr(
    a: Array,
    tau: Array,
    other: Array,
    left: bool = True,
    transpose: bool = False,
    *,
    device: str | None = None,
    out: Array | None = None,
) -> Array:
    """Multiplies `other` by the m x m Q of any `geqrf`, or by its conjugate transpose, as `torch.ormqr`."""
    product: Array = library(a, "a").call(OrmqrOp, device, a, tau, other, bool(left), bool(transpose))[0]
    return product if out is None else written(product, out)


class OrmqrOp(_dense.Dense, name="ormqr"):
    a: Operand
    tau: Operand
    other: Operand
    left: bool
    transpose: bool

    differentiable = ("a", "tau", "other")

    def results(self) -> list[Result]:
        worked = _dense.check(self.a, _dense.WORKED)
        _dense.check_beside(self.a, self.tau, "tau", axes=1)
        _dense.check_beside(self.a, self.other, "other", axes=2)
        return [Result(tuple(self.other.shape), worked, column_major=True)]

    def native(self) -> _native.Dense:
        a, tau, other = _dense.batch(self.a), _dense.vectors(self.tau), _dense.batch(self.other)
        return _native.ormqr(a, tau, other, self.left, self.transpose)

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        of_a, of_tau, of_other = self._product().gradients(self._turned(of_results[0]))
        return {"a": of_a, "tau": of_tau, "other": self._turned(of_other)}

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        of_other = self._turned(of_operands["other"])
        return [self._turned(self._product().tangent(of_operands["a"], of_operands["tau"], of_other))]

    def _product(self) -> _reflectors.Product:
        is_adjoint = self.transpose == self.left
        return _reflectors.Product(self.a, self.tau, self._turned(self.other), is_adjoint=is_adjoint)

    def _turned(self, x: Any) -> Any:
        """C Q is the adjoint of Q^H C^H, so a product from the right is taken as one from the left."""
        return x if self.left else x.mH

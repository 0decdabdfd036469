"""Q from its reflectors."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from .. import _dense, _native, _reflectors
from .._arrays import Array, library, written
from .._operation import Operand, Result


def orgqr(a: Array, tau: Array, *, device: str | None = None, out: Array | None = None) -> Array:
    """The first min(m, n) columns of Q, from the factors of any `geqrf`, as `torch.orgqr`."""
    q: Array = library(a, "a").call(OrgqrOp, device, a, tau)[0]
    return q if out is None else written(q, out)


class OrgqrOp(_dense.Dense, name="orgqr"):
    a: Operand
    tau: Operand

    differentiable = ("a", "tau")

    def results(self) -> list[Result]:
        worked = _dense.check(self.a, _dense.WORKED)
        _dense.check_beside(self.a, self.tau, "tau", axes=1)
        *leading, m, n = self.a.shape
        return [_dense.matrices(leading, m, _dense.least(m, n), worked)]

    def native(self) -> _native.Dense:
        return _native.orgqr(_dense.batch(self.a), _dense.vectors(self.tau))

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        of_a, of_tau, _ = self._product()[0].gradients(of_results[0])
        return {"a": of_a, "tau": of_tau}

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        product, identity = self._product()
        return [product.tangent(of_operands["a"], of_operands["tau"], 0 * identity)]

    def _product(self) -> tuple[_reflectors.Product, Any]:
        """The result is Q times the first columns of the identity."""
        m, n = self.a.shape[-2:]
        identity = _dense.identity(self.a, m, _dense.least(m, n))
        return _reflectors.Product(self.a, self.tau, identity, is_adjoint=False), identity

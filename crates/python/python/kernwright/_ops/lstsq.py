"""Least squares by QR."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np

from .. import _checks, _dense, _lists, _native
from .._arrays import Array, library
from .._fit import Fit
from .._lists import Shape
from .._operation import Operand, OptionalOperand, Result, Rows
from .._qr import Lstsq

# The ridges that an operand of float32 holds to its full precision.
_LEAST_RIDGE, _MOST_RIDGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


@overload
def lstsq(
    a: Array,
    b: Array,
    *,
    ridge: float | Array = ...,
    rcond: float | None = ...,
    reproducible: bool = ...,
    device: str | None = ...,
    driver: Literal["gels"] | None = ...,
) -> Lstsq[Array]: ...
@overload
def lstsq(
    a: list[Array] | tuple[Array, ...],
    b: Sequence[Array],
    *,
    ridge: float = ...,
    rcond: float | None = ...,
    reproducible: bool = ...,
    device: str | None = ...,
    driver: Literal["gels"] | None = ...,
) -> list[Lstsq[Array]]: ...
def lstsq(
    a: Any,
    b: Any,
    *,
    ridge: Any = 0.0,
    rcond: float | None = None,
    reproducible: bool = False,
    device: str | None = None,
    driver: Literal["gels"] | None = None,
) -> Any:
    """Minimises |A x - b|^2 + ridge |x|^2, or finds the least x that solves a wide system.

    `b` is (..., m, k), or a vector (m) or one for each matrix (..., m). `ridge` is a number, or an array
    (...) of the type of `a`. Leading axes broadcast, and one `a` for many `b` is factored once.
    A matrix whose columns, scaled to unit length, are dependent to within `rcond` is flagged in
    `status`, which stays on the device. The default is 32 epsilon.

    Lists of systems, of any sizes, give a list, and share batches as in `qr`.
    `driver` is there for calls that were written for torch.
    """
    if driver not in (None, "gels"):
        raise ValueError(f'driver must be "gels", not {driver!r}; least_norm takes a matrix of any rank')
    if isinstance(a, list | tuple):
        return _each(a, b, ridge=ridge, rcond=rcond, reproducible=reproducible, device=device)
    module, has_one_side = library(a, "a"), is_vector(a, b)
    operands = [a, b[..., None] if has_one_side else b]
    if not isinstance(ridge, float | int) and getattr(ridge, "ndim", 0) > 0:
        # Real ridges serve complex matrices too.
        is_real_part = _dense.is_complex(a) and ridge.dtype == a.real.dtype
        operands, ridge = [*operands, (ridge + 0j if is_real_part else ridge)[..., None, None]], 0.0
    elif (varying := module.scalar_operand(ridge, a)) is not None:
        # Narrow operands are widened, since their type would round the ridge.
        operands = [x.to(varying.dtype) if b.dtype == a.dtype else x for x in operands]
        operands, ridge = [*operands, varying[None, None]], 0.0
    matrices, sides, *ridges = _dense.broadcast(*operands)
    ridge = float(ridge)
    # As an operand, a new value needs no new plan. But it would keep a shared `a` from being factored once.
    is_own = matrices.shape == a.shape and 0 not in module.strides(a)[:-2]
    if _LEAST_RIDGE <= ridge <= _MOST_RIDGE and is_own and _checks.type_name(a.dtype) in _dense.WORKED:
        ridges, ridge = [module.full_beside(a, (*a.shape[:-2], 1, 1), ridge)], 0.0
    settings = (ridge, None if rcond is None else float(rcond), reproducible)
    x, residuals, status = module.call(
        LstsqOp, device, matrices, sides, ridges[0] if ridges else None, *settings
    )
    residuals = _dense.real_parts(residuals)
    return Lstsq(x[..., 0], residuals[..., 0], status) if has_one_side else Lstsq(x, residuals, status)


def is_vector(a: Any, b: Any) -> bool:
    """Whether `b` is one right-hand side, or one for each matrix."""
    library(b, "b")
    return bool(b.ndim == 1 or b.shape == a.shape[:-1])


def fit_results(a: Any, b: Any) -> list[Result]:
    """Checks a system, and describes its solution, residuals and status. The first two have one type."""
    worked = _dense.check(a, _dense.ANY_FLOAT)
    _dense.check_beside(a, b, "b", axes=2)
    (*leading, _, n), sides = a.shape, b.shape[-1]
    solution = _dense.matrices(leading, n, sides, worked)
    return [solution, Result((*leading, sides), worked), Result(tuple(leading), "int32")]


class LstsqOp(_dense.Dense, name="lstsq", outputs=3):
    """Its `b` is (..., m, k), with the leading axes of `a`. `ridges` (..., 1, 1) replace `ridge`."""

    a: Operand
    b: Operand
    ridges: OptionalOperand
    ridge: float
    rcond: float | None
    reproducible: bool

    differentiable = ("a", "b", "ridges")
    keeps_results = True

    def results(self) -> list[Result]:
        results = fit_results(self.a, self.b)
        if self.ridges is not None:
            _dense.check_beside(self.a, self.ridges, "ridge", axes=2)
            if math.prod(self.ridges.shape[-2:]) != 1:
                raise ValueError(f"ridges must have shape (..., 1, 1), not {tuple(self.ridges.shape)}")
        return results

    def native(self) -> _native.Dense:
        a, b = _dense.batch(self.a), _dense.batch(self.b)
        if self.ridges is not None:
            _dense.vectors(self.ridges)  # Their layout is implied, so those with gaps need a copy.
        return _native.lstsq(a, b, self.ridges is not None, self.ridge, self.rcond, self.reproducible)

    def rows(self) -> Rows:
        return Rows(("a", "b"))

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        of_a, of_b, of_ridges = self._fit(results[0]).gradients(*of_results[:2])
        return {
            "a": of_a,
            "b": of_b,
            "ridges": of_ridges if self.ridges is None else of_ridges.to(of_a.dtype),
        }

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> list[Any]:
        x, of_ridges = results[0], 0 if self.ridges is None else of_operands["ridges"].real
        of_a, of_b = of_operands["a"].to(x.dtype), of_operands["b"].to(x.dtype)
        return [*self._fit(x).tangents(of_a, of_b, of_ridges), None]

    def _fit(self, x: Any) -> Fit:
        ridges = None if self.ridges is None else self.ridges.to(x.dtype).real
        if ridges is None and self.ridge:
            ridges = x.real.new_full((1, 1), self.ridge)
        return Fit.of_full_rank(self.a.to(x.dtype), self.b.to(x.dtype), x, ridges)


def _each(a: Sequence[Any], b: Any, **settings: Any) -> list[Lstsq[Any]]:
    """A padded system is [[A, 0], [0, I]] with zeros below b, so that its rank is full if that of A is."""
    if not isinstance(b, list | tuple) or len(b) != len(a):
        raise ValueError(f"a is a list of {len(a)} matrices, so b must be a list of as many")
    if not isinstance(settings["ridge"], float | int) and getattr(settings["ridge"], "ndim", 0) > 0:
        raise TypeError("a list of systems takes one ridge for them all")
    results: dict[int, Lstsq[Any]] = {}
    for indices, shape, *_ in _lists.groups(a, may_pad=not settings["reproducible"], enclosing=_enclosing):
        shared = [index for index in indices if _is_simple(a[index], b[index])]
        results |= {index: lstsq(a[index], b[index], **settings) for index in indices if index not in shared}
        if not shared:
            continue
        sides = [b[index][:, None] if b[index].ndim == 1 else b[index] for index in shared]
        batch = _lists.gather([a[index] for index in shared], shape)
        for at, index in enumerate(shared):
            m, n = a[index].shape
            if m < shape[0] and n < shape[1]:
                library(batch, "a").fill_diagonal(batch[at, m:, n:], 1)
        padded_sides = _lists.gather(sides, (shape[0], max(side.shape[1] for side in sides)))
        x, residuals, status = lstsq(batch, padded_sides, **settings)
        for at, index in enumerate(shared):
            own = 0 if b[index].ndim == 1 else slice(b[index].shape[1])
            results[index] = Lstsq(x[at, : a[index].shape[1], own], residuals[at, own, ...], status[at, ...])
    return [results[index] for index in range(len(a))]


def _is_simple(a: Any, b: Any) -> bool:
    """Whether they are one matrix and sides that fit it. Others go alone, and are checked then."""
    return bool(
        library(b, "b") is library(a, "a")
        and (a.ndim, b.ndim) in ((2, 1), (2, 2))
        and (b.shape[0], b.dtype, getattr(b, "device", None))
        == (a.shape[0], a.dtype, getattr(a, "device", None))
    )


def _enclosing(first: Shape, second: Shape) -> Shape | None:
    """The least shape that holds either with its identity block, if both are tall or both are wide."""
    is_wide = first[0] < first[1]
    if is_wide != (second[0] < second[1]):
        return None
    short = max(min(first), min(second))
    long = short + max(abs(first[0] - first[1]), abs(second[0] - second[1]))
    return (short, long) if is_wide else (long, short)

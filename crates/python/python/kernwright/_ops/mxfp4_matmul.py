"""Rows (..., K) times the transpose of an MXFP4 matrix [N, K]."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native
from .._numpy import flat
from .._operation import Gpu, Operand, Operation, Packed, Result


class MatmulOp(Operation, name="mxfp4_matmul"):
    a: Operand
    codes: Packed
    scales: Packed
    n: int
    k: int
    layout: str
    activations: str
    rule: str
    reproducible: bool

    def results(self) -> list[Result]:
        dtype = _checks.activations(self.a, self.k, self.activations)
        return [Result((*self.a.shape[:-1], self.n), dtype)]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        a, rows = flat(self.a).view(np.uint16), math.prod(self.a.shape[:-1])
        weights = (flat(self.codes), flat(self.scales), (self.n, self.k, self.layout))
        return [_native.matmul(a, rows, *weights, (self.activations, self.rule, self.reproducible), device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        rows, weights = math.prod(self.a.shape[:-1]), (self.n, self.k, self.layout)
        return _native.plan_matmul(gpu, rows, weights, self.activations, self.rule, self.reproducible)

"""Rows (..., K) times the transpose of an MXFP4 matrix [N, K]."""

import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native
from .._arrays import library
from .._numpy import flat
from .._operation import Gpu, Operand, Operation, Packed, Result
from .mxfp4_convert import ConvertOp
from .mxfp4_dequantize import DequantizeOp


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

    differentiable: ClassVar[tuple[str, ...]] = ("a",)

    def results(self) -> list[Result]:
        dtype = _checks.activations(self.a, self.k, self.activations)
        return [Result((*self.a.shape[:-1], self.n), dtype)]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        a, rows = flat(self.a).view(np.uint16), math.prod(self.a.shape[:-1])
        weights = (flat(self.codes), flat(self.scales), (self.n, self.k, self.layout))
        return [_native.matmul(a, rows, *weights, (self.activations, self.rule, self.reproducible), device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        rows, weights = math.prod(self.a.shape[:-1]), (self.n, self.k, self.layout)
        how = (self.activations, self.rule, self.reproducible)
        return _native.plan_matmul(gpu, rows, weights, how, has_bias=False)

    def kept(self) -> list[str]:
        return ["codes", "scales"]

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        (of_c,), n, k = of_results, self.n, self.k
        module = library(of_c, "the gradient")
        dtype = module.float_type(decoded_type(self.activations))
        codes, scales = module.call(ConvertOp, None, self.codes, self.scales, n, k, self.layout, "plain")
        codes, scales = codes.view(n, k // 2), scales.view(n, k // _checks.BLOCK)
        return {"a": of_c.to(dtype) @ module.call(DequantizeOp, None, codes, scales, dtype)[0]}


def decoded_type(activations: str) -> str:
    """The type of a backward pass's products. It holds every weight exactly, which float16 would not."""
    return "float32" if activations == "f16" else "bfloat16"

"""Rows (..., K) times the transpose of a 4-bit matrix [N, K]."""

import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native
from .._arrays import library
from .._numpy import flat
from .._operation import Gpu, MatrixFormat, Operand, Operation, Packed, Result, Rounding
from .._plain import Parts
from .mxfp4_convert import CONVERT
from .mxfp4_dequantize import decode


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

    format: ClassVar[str] = "mxfp4"
    differentiable: ClassVar[tuple[str, ...]] = ("a",)

    def results(self) -> list[Result]:
        dtype = _checks.activations(self.a, self.k, self.activations)
        return [Result((*self.a.shape[:-1], self.n), dtype)]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        a, rows = flat(self.a).view(np.uint16), math.prod(self.a.shape[:-1])
        parts = (flat(self.codes), flat(self.scales), next(map(flat, self._tensor_scales()), None))
        return [_native.matmul(a, rows, parts, *self._settings(), device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        return _native.plan_matmul(gpu, math.prod(self.a.shape[:-1]), *self._settings(), self.has_bias())

    def has_bias(self) -> bool:
        return False

    def _tensor_scales(self) -> Parts:
        """One array, or none."""
        return ()

    def _input_scale(self) -> float | None:
        return None

    def _settings(self) -> tuple[MatrixFormat, Rounding, bool]:
        activations = Rounding(self.activations, self.rule, self._input_scale())
        return MatrixFormat(self.n, self.k, self.layout, self.format), activations, self.reproducible

    def kept(self) -> list[str]:
        return ["codes", "scales", "tensor_scales"]

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        (of_c,), n, k = of_results, self.n, self.k
        module = library(of_c, "the gradient")
        dtype = module.float_type(decoded_type(self.activations))
        convert = CONVERT[self.format]
        codes, scales = module.call(convert, None, self.codes, self.scales, n, k, self.layout, "plain")
        span = _checks.SPANS[self.format]
        parts = (codes.view(n, k // 2), scales.view(n, k // span), *self._tensor_scales())
        return {"a": of_c.to(dtype) @ decode(module, None, parts, dtype)}


def decoded_type(activations: str) -> str:
    """The type of a backward pass's products. It has the range of every weight, which float16 lacks."""
    return "float32" if activations == "f16" else "bfloat16"

"""Values to a plain 4-bit matrix."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native
from .._checks import SPANS, type_name
from .._numpy import flat
from .._operation import Gpu, Operand, Operation, Result, Rounding


class QuantizeOp(Operation, name="mxfp4_quantize", outputs=2):
    x: Operand
    rule: str

    detaches = True

    def results(self) -> list[Result]:
        return _codes_and_scales(self.x, "mxfp4")

    def on_host(self, device: str | None) -> Sequence[NDArray[Any]]:
        return _native.quantize(flat(self.x).view(np.uint8), *self._settings(), device)[:2]

    def plan(self, gpu: Gpu) -> _native.Plan:
        return _native.plan_quantize(gpu, *self._settings())

    def _settings(self) -> tuple[tuple[int, int], str, Rounding]:
        span = SPANS["mxfp4"]
        shape = (math.prod(self.x.shape) // span, span)
        return shape, type_name(self.x.dtype), Rounding("mxfp4", self.rule)


class Nvfp4QuantizeOp(Operation, name="nvfp4_quantize", outputs=3):
    x: Operand
    tensor_scale: float | None

    detaches = True

    def results(self) -> list[Result]:
        return [*_codes_and_scales(self.x, "nvfp4"), Result(tuple(self.x.shape[:-1]), "float32")]

    def on_host(self, device: str | None) -> Sequence[NDArray[Any]]:
        return _native.quantize(flat(self.x).view(np.uint8), *self._settings(), device)

    def plan(self, gpu: Gpu) -> _native.Plan:
        return _native.plan_quantize(gpu, *self._settings())

    def _settings(self) -> tuple[tuple[int, int], str, Rounding]:
        *rows, k = self.x.shape
        return (
            (math.prod(rows), k),
            type_name(self.x.dtype),
            Rounding("nvfp4", tensor_scale=self.tensor_scale),
        )


def _codes_and_scales(x: Any, format: str) -> list[Result]:
    _checks.dtype(x.dtype, _checks.FLOATS, "x")
    shape, span = tuple(x.shape), SPANS[format]
    if not shape or shape[-1] % span:
        raise ValueError(f"x must have shape (..., K) with K a multiple of {span}, not {shape}")
    *leading, k = shape
    return [Result((*leading, k // 2), "uint8"), Result((*leading, k // span), "uint8")]

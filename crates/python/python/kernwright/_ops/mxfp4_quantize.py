"""Values to plain MXFP4."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native
from .._checks import BLOCK, type_name
from .._numpy import flat
from .._operation import Gpu, Operand, Operation, Result


class QuantizeOp(Operation, name="mxfp4_quantize", outputs=2):
    x: Operand
    rule: str

    detaches = True

    def results(self) -> list[Result]:
        _checks.dtype(self.x.dtype, _checks.FLOATS, "x")
        shape = tuple(self.x.shape)
        if not shape or shape[-1] % BLOCK:
            raise ValueError(f"x must have shape (..., K) with K a multiple of {BLOCK}, not {shape}")
        *leading, k = shape
        return [Result((*leading, k // 2), "uint8"), Result((*leading, k // BLOCK), "uint8")]

    def on_host(self, device: str | None) -> Sequence[NDArray[Any]]:
        return _native.quantize(flat(self.x).view(np.uint8), type_name(self.x.dtype), self.rule, device)

    def plan(self, gpu: Gpu) -> _native.Plan:
        blocks = math.prod(self.x.shape) // BLOCK
        return _native.plan_quantize(gpu, blocks, type_name(self.x.dtype), self.rule)

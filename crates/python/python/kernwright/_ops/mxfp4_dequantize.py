"""Plain MXFP4 to values."""

import math
from typing import Any

from numpy.typing import NDArray

from .. import _checks, _native
from .._checks import BLOCK, type_name
from .._numpy import flat
from .._operation import Gpu, Operand, Operation, Result, ScalarType


class DequantizeOp(Operation, name="mxfp4_dequantize"):
    codes: Operand
    scales: Operand
    dtype: ScalarType

    def results(self) -> list[Result]:
        _checks.plain(self.codes, self.scales)
        *leading, blocks = self.scales.shape
        return [Result((*leading, blocks * BLOCK), _checks.dtype(self.dtype, _checks.FLOATS, "dtype"))]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        return [_native.dequantize(flat(self.codes), flat(self.scales), type_name(self.dtype), device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        return _native.plan_dequantize(gpu, math.prod(self.scales.shape), type_name(self.dtype))

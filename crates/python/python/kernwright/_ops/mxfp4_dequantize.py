"""A plain 4-bit matrix to values."""

import math
from typing import Any, ClassVar

from numpy.typing import NDArray

from .. import _checks, _native
from .._checks import SPANS, type_name
from .._numpy import flat
from .._operation import Gpu, MatrixFormat, Operand, Operation, Result, ScalarType
from .._plain import Parts


class DequantizeOp(Operation, name="mxfp4_dequantize"):
    codes: Operand
    scales: Operand
    dtype: ScalarType

    format: ClassVar[str] = "mxfp4"

    def results(self) -> list[Result]:
        shape = _checks.plain(self.codes, self.scales, self.format)
        return [Result(shape, _checks.dtype(self.dtype, _checks.FLOATS, "dtype"))]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        parts = (flat(self.codes), flat(self.scales), self._host_tensor_scales())
        return [_native.dequantize(parts, self._matrix(), type_name(self.dtype), device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        return _native.plan_dequantize(gpu, self._matrix(), type_name(self.dtype))

    def _matrix(self) -> MatrixFormat:
        """Rows mean nothing here, and short ones go to a device in smaller pieces."""
        return MatrixFormat(math.prod(self.scales.shape), SPANS[self.format], "plain", self.format)

    def _host_tensor_scales(self) -> NDArray[Any] | None:
        return None


class Nvfp4DequantizeOp(DequantizeOp, name="nvfp4_dequantize"):
    tensor_scales: Operand

    format = "nvfp4"

    def results(self) -> list[Result]:
        (values,) = super().results()
        _checks.dtype(self.tensor_scales.dtype, ["float32"], "tensor_scales")
        if tuple(self.tensor_scales.shape) != values.shape[:-1]:
            raise ValueError(f"tensor_scales must have shape {values.shape[:-1]}, one for each row")
        return [values]

    def _matrix(self) -> MatrixFormat:
        *rows, spans = self.scales.shape
        return MatrixFormat(math.prod(rows), spans * SPANS[self.format], "plain", self.format)

    def _host_tensor_scales(self) -> NDArray[Any]:
        return flat(self.tensor_scales)


def decode(module: Any, device: str | None, parts: Parts, dtype: Any) -> Any:
    """The values of `parts` of that library."""
    codes, scales, *tensor_scales = parts
    op = Nvfp4DequantizeOp if tensor_scales else DequantizeOp
    return module.call(op, device, codes, scales, dtype, *tensor_scales)[0]

"""The codes and scales of a 4-bit matrix [N, K] from one layout to another. The results are flat."""

from collections.abc import Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from .. import _native
from .._numpy import flat
from .._operation import Gpu, MatrixFormat, Operand, Operation, Packed, Result


class ConvertOp(Operation, name="mxfp4_convert", outputs=2):
    codes: Operand
    scales: Packed
    n: int
    k: int
    layout: str
    to: str

    format: ClassVar[str] = "mxfp4"
    # Host data is converted on the host.
    takes_where = False

    def results(self) -> list[Result]:
        sizes = _native.sizes(MatrixFormat(int(self.n), int(self.k), self.to, self.format))
        return [Result((size,), "uint8") for size in sizes]

    def on_host(self, device: str | None) -> Sequence[NDArray[Any]]:
        parts = (flat(self.codes), flat(self.scales), None)
        return _native.convert(parts, self._matrix(), self.to)[:2]

    def plan(self, gpu: Gpu) -> _native.Plan:
        return _native.plan_convert(gpu, self._matrix(), self.to)

    def _matrix(self) -> MatrixFormat:
        return MatrixFormat(self.n, self.k, self.layout, self.format)


class Nvfp4ConvertOp(ConvertOp, name="nvfp4_convert", outputs=2):
    format = "nvfp4"


CONVERT = {op.format: op for op in (ConvertOp, Nvfp4ConvertOp)}

"""An MXFP4 matrix [N, K] from one layout to another. The results are flat."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from .. import _native
from .._numpy import flat
from .._operation import Gpu, Operand, Operation, Packed, Result


class ConvertOp(Operation, name="mxfp4_convert", outputs=2):
    codes: Operand
    scales: Packed
    n: int
    k: int
    layout: str
    to: str

    # Host data is converted on the host.
    takes_where = False

    def results(self) -> list[Result]:
        return [Result((size,), "uint8") for size in _native.sizes((int(self.n), int(self.k), self.to))]

    def on_host(self, device: str | None) -> Sequence[NDArray[Any]]:
        return _native.convert(flat(self.codes), flat(self.scales), (self.n, self.k, self.layout), self.to)

    def plan(self, gpu: Gpu) -> _native.Plan:
        return _native.plan_convert(gpu, (self.n, self.k, self.layout), self.to)

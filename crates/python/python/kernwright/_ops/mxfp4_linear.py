"""`mxfp4_matmul` with a bias (N,) of the rows' type, which a GPU adds in the same launch.

NVFP4 has no op without one: its bias is optional.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks
from .._operation import Operand, OptionalOperand, Packed, Result
from .._plain import Parts
from .mxfp4_matmul import MatmulOp


class LinearOp(MatmulOp, name="mxfp4_linear"):
    bias: Operand

    differentiable = ("a", "bias")

    def results(self) -> list[Result]:
        (c,) = super().results()
        if not self.has_bias():
            return [c]
        _checks.dtype(self.bias.dtype, [c.dtype], "like a, bias")
        if tuple(self.bias.shape) != (self.n,):
            raise ValueError(f"bias must have shape ({self.n},), not {tuple(self.bias.shape)}")
        return [c]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        (like,), (bits,) = self.results(), super().on_host(device)
        if not self.has_bias():
            return [bits]
        with np.errstate(all="ignore"):
            return [(bits.view(like.dtype).reshape(like.shape) + self.bias).reshape(-1)]

    def has_bias(self) -> bool:
        return self.bias is not None

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        return super().gradients(results, of_results, needed) | {"bias": of_results[0].sum_to_size(self.n)}


class Nvfp4LinearOp(LinearOp, name="nvfp4_linear"):
    bias: OptionalOperand
    tensor_scales: Packed
    input_scale: float | None

    format = "nvfp4"

    def _tensor_scales(self) -> Parts:
        return (self.tensor_scales,)

    def _input_scale(self) -> float | None:
        return self.input_scale

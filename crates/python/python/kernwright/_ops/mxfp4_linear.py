"""`mxfp4_matmul` with a bias (N,) of the rows' type, which a GPU adds in the same launch."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native
from .._operation import Gpu, Operand, Result
from .mxfp4_matmul import MatmulOp


class LinearOp(MatmulOp, name="mxfp4_linear"):
    bias: Operand

    differentiable = ("a", "bias")

    def results(self) -> list[Result]:
        (c,) = super().results()
        _checks.dtype(self.bias.dtype, [c.dtype], "like a, bias")
        if tuple(self.bias.shape) != (self.n,):
            raise ValueError(f"bias must have shape ({self.n},), not {tuple(self.bias.shape)}")
        return [c]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        (like,), (bits,) = self.results(), super().on_host(device)
        with np.errstate(all="ignore"):
            return [(bits.view(like.dtype).reshape(like.shape) + self.bias).reshape(-1)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        rows, weights = math.prod(self.a.shape[:-1]), (self.n, self.k, self.layout)
        how = (self.activations, self.rule, self.reproducible)
        return _native.plan_matmul(gpu, rows, weights, how, has_bias=True)

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        return super().gradients(results, of_results, needed) | {"bias": of_results[0].sum_to_size(self.n)}

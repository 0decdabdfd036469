"""A routed layer of experts: for each token, the sum over its choices of gate times down(swiglu(up(x)))."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native
from .._checks import type_name
from .._numpy import flat
from .._operation import ExpertSettings, Gpu, Operand, Operation, OptionalOperand, Packed, Result, Rounding
from .._stacks import Stack
from .grouped_matmul import host_stack, type_of


class ExpertLayerOp(Operation, name="expert_layer"):
    x: Operand
    ids: Operand
    gates: Operand
    up_shape: tuple[int, int, int]
    up_codes: Packed
    up_scales: Packed
    up_bias: OptionalOperand
    down_shape: tuple[int, int, int]
    down_codes: Packed
    down_scales: Packed
    down_bias: OptionalOperand
    activations: str
    rule: str
    swiglu: tuple[float, float] | None
    dtype: str

    format: ClassVar[str] = "mxfp4"

    def results(self) -> list[Result]:
        _checks.activations(self.x, self.up_shape[2], self.activations)
        _checks.dtype(self.dtype, _checks.FLOATS, "dtype")
        _checks.routing(self.x, self.ids, self.gates)
        return [Result((*self.x.shape[:-1], self.down_shape[1]), self.dtype)]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        # An id that names no expert must not come to name one when it is narrowed.
        ids = self.ids.clip(-1, self.up_shape[0]).astype(np.int32)
        gates = self.gates.astype(np.float32, copy=False)
        routed = (flat(self.x).view(np.uint16), flat(ids), flat(gates), ids.shape[-1])
        up, down = map(host_stack, self._stacks())
        return [_native.expert_layer(routed, (up, down), self._settings(), device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        *tokens, top_k = self.ids.shape
        routing = (math.prod(tokens), top_k, type_name(self.ids.dtype), type_name(self.gates.dtype))
        up, down = ((stack.shape, self.format, type_of(stack.bias)) for stack in self._stacks())
        return _native.plan_layer(gpu, routing, (up, down), self._settings())

    def _settings(self) -> ExpertSettings:
        return ExpertSettings(Rounding(self.activations, self.rule), self.swiglu, self.dtype)

    def _stacks(self) -> tuple[Stack, Stack]:
        up = Stack(self.up_shape, self.up_codes, self.up_scales, self.up_bias)
        return up, Stack(self.down_shape, self.down_codes, self.down_scales, self.down_bias)


class Nvfp4ExpertLayerOp(ExpertLayerOp, name="nvfp4_expert_layer"):
    up_tensor_scales: Packed
    down_tensor_scales: Packed

    format = "nvfp4"

    def _stacks(self) -> tuple[Stack, Stack]:
        up, down = super()._stacks()
        return (
            up._replace(tensor_scales=self.up_tensor_scales),
            down._replace(tensor_scales=self.down_tensor_scales),
        )

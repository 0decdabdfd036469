"""Each expert's consecutive rows times the transpose of its prepacked weights, with an epilogue."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native, _stacks
from .._arrays import library
from .._numpy import flat
from .._operation import ExpertSettings, Gpu, Operand, Operation, OptionalOperand, Packed, Result, Rounding
from .._stacks import Stack
from .mxfp4_matmul import decoded_type


class GroupedMatmulOp(Operation, name="grouped_matmul"):
    a: Operand
    counts: OptionalOperand
    shape: tuple[int, int, int]
    codes: Packed
    scales: Packed
    bias: OptionalOperand
    activations: str
    rule: str
    swiglu: tuple[float, float] | None
    dtype: str

    format: ClassVar[str] = "mxfp4"
    differentiable = ("a", "bias")

    def results(self) -> list[Result]:
        experts, n, k = self.shape
        _checks.activations(self.a, k, self.activations)
        _checks.dtype(self.dtype, _checks.FLOATS, "dtype")
        if self.counts is not None:
            _checks.dtype(self.counts.dtype, _checks.INDICES, "counts")
        if ((1,) if self.counts is None else tuple(self.counts.shape)) != (experts,):
            raise ValueError(f"counts must have shape ({experts},), one for each expert")
        return [Result((*self.a.shape[:-1], n if self.swiglu is None else n // 2), self.dtype)]

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        rows = math.prod(self.a.shape[:-1])
        counts = [rows] if self.counts is None else self.counts.tolist()
        if sum(counts) != rows or min(counts, default=0) < 0:
            raise ValueError(f"counts must share the {rows} rows of a among the experts")
        weights = host_stack(self._stack())
        return [_native.grouped(flat(self.a).view(np.uint16), counts, weights, self._settings(), device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        rows, weights = math.prod(self.a.shape[:-1]), (self.shape, self.format, type_of(self.bias))
        return _native.plan_grouped(gpu, rows, type_of(self.counts), weights, self._settings())

    def _stack(self) -> Stack:
        return Stack(self.shape, self.codes, self.scales, self.bias)

    def _input_scale(self) -> float | None:
        return None

    def _settings(self) -> ExpertSettings:
        activations = Rounding(self.activations, self.rule, self._input_scale())
        return ExpertSettings(activations, self.swiglu, self.dtype)

    def kept(self) -> list[str]:
        return ["counts", "codes", "scales", "tensor_scales", *([] if self.swiglu is None else ["a", "bias"])]

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        from .. import _expert_gradients

        (of_sums,), (_, n, k) = of_results, self.shape
        module, leading = library(of_sums, "the gradient"), of_sums.shape[:-1]
        if self.swiglu is not None:
            # The sums are worked out again rather than kept.
            again = dataclasses.replace(cast(Any, self), swiglu=None, dtype="float32")
            (sums,) = module.call(type(self), None, *again.arguments())
            of_sums = _expert_gradients.before_swiglu(of_sums, sums, *self.swiglu)
        of_a, of_bias = _expert_gradients.before_products(
            of_sums.reshape(math.prod(leading), n),
            self.counts,
            list(_stacks.unpack(self._stack())),
            module.float_type(decoded_type(self.activations)),
        )
        return {"a": of_a.view(*leading, k), "bias": of_bias}


class Nvfp4GroupedMatmulOp(GroupedMatmulOp, name="nvfp4_grouped_matmul"):
    tensor_scales: Packed
    input_scale: float | None

    format = "nvfp4"

    def _stack(self) -> Stack:
        return super()._stack()._replace(tensor_scales=self.tensor_scales)

    def _input_scale(self) -> float | None:
        return self.input_scale


def host_stack(stack: Stack) -> Any:
    """Experts' weights as the native module takes them from NumPy."""
    bias = None if stack.bias is None else flat(stack.bias.astype(np.float32, copy=False))
    tensor_scales = None if stack.tensor_scales is None else flat(stack.tensor_scales)
    return stack.shape, stack.format, (flat(stack.codes), flat(stack.scales), tensor_scales), bias


def type_of(operand: Any) -> str | None:
    """The name of an optional operand's type."""
    return None if operand is None else _checks.type_name(operand.dtype)

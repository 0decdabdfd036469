"""Each expert's consecutive rows times the transpose of its prepacked weights, with an epilogue."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _checks, _native, _stacks
from .._arrays import library
from .._numpy import flat
from .._operation import Gpu, Operand, Operation, OptionalOperand, Packed, Result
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
        weights = host_stack(self.shape, self.codes, self.scales, self.bias)
        how = (self.activations, self.rule, self.swiglu, self.dtype)
        return [_native.grouped(flat(self.a).view(np.uint16), counts, weights, how, device)]

    def plan(self, gpu: Gpu) -> _native.Plan:
        rows, weights = math.prod(self.a.shape[:-1]), (self.shape, type_of(self.bias))
        how = (self.activations, self.rule, self.swiglu, self.dtype)
        return _native.plan_grouped(gpu, rows, type_of(self.counts), weights, how)

    def kept(self) -> list[str]:
        return ["counts", "codes", "scales", *([] if self.swiglu is None else ["a", "bias"])]

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        from .. import _expert_gradients

        (of_sums,), (_, n, k) = of_results, self.shape
        module, leading = library(of_sums, "the gradient"), of_sums.shape[:-1]
        if self.swiglu is not None:
            # The sums are worked out again rather than kept.
            settings = (self.activations, self.rule, None, "float32")
            operands = (self.a, self.counts, self.shape, self.codes, self.scales, self.bias)
            (sums,) = module.call(GroupedMatmulOp, None, *operands, *settings)
            of_sums = _expert_gradients.before_swiglu(of_sums, sums, *self.swiglu)
        of_a, of_bias = _expert_gradients.before_products(
            of_sums.reshape(math.prod(leading), n),
            self.counts,
            *_stacks.unpack(self.shape, self.codes, self.scales),
            module.float_type(decoded_type(self.activations)),
        )
        return {"a": of_a.view(*leading, k), "bias": of_bias}


def host_stack(shape: tuple[int, int, int], codes: Any, scales: Any, bias: Any) -> Any:
    """Experts' weights as the native module takes them from NumPy."""
    wide_bias = None if bias is None else flat(bias.astype(np.float32, copy=False))
    return shape, flat(codes), flat(scales), wide_bias


def type_of(operand: Any) -> str | None:
    """The name of an optional operand's type."""
    return None if operand is None else _checks.type_name(operand.dtype)

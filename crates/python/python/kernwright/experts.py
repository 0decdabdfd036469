"""Mixtures of experts with 4-bit weights: a grouped multiplication, and a whole routed layer.

On CUDA tensors the routing stays on the device, so a call never waits and can be captured.
"""

import math
from typing import Any, Generic, NamedTuple, Self

import numpy as np

from . import _checks, _plain, _stacks
from ._arrays import Array, library
from ._checks import SPANS
from ._ops.expert_layer import ExpertLayerOp, Nvfp4ExpertLayerOp
from ._ops.grouped_matmul import GroupedMatmulOp, Nvfp4GroupedMatmulOp
from ._stacks import Stack
from .mxfp4 import Format, Rule

__all__ = ["SwiGlu", "Weights", "grouped_matmul", "layer"]


class SwiGlu(NamedTuple):
    """gpt-oss's activation, on even columns g and odd ones l.

    With u = min(g, limit), a pair gives u sigmoid(alpha u) (clamp(l, -limit, limit) + 1).
    """

    alpha: float = 1.702
    limit: float = 7.0


class Weights(Generic[Array]):
    """A stack of 4-bit matrices [E, N, K], with its bias if it has one. A pickle holds the plain layout."""

    __slots__ = ("_stack",)
    _stack: Stack

    def __init__(
        self, codes: Array, scales: Array, bias: Array | None = None, tensor_scale: Any = None
    ) -> None:
        """Copies plain codes (E, N, K/2) and their scales, and shares a bias (E, N).

        Without the axis E, they are one expert. In NVFP4, a `tensor_scale` (E, 1) gives each its own.
        """
        module, values, parts = _plain.checked(codes, scales, tensor_scale)
        if len(values) not in (2, 3):
            span = SPANS[_plain.format_of(parts)]
            raise ValueError(f"scales must have shape (E, N, K/{span}), not {tuple(scales.shape)}")
        count, (n, k) = math.prod(values[:-2]), values[-2:]
        if bias is not None:
            if library(bias, "bias") is not module:
                raise TypeError("the bias must be of the same library as the codes")
            _checks.dtype(bias.dtype, _checks.FLOATS, "bias")
            if tuple(bias.shape) != tuple(scales.shape[:-1]):
                raise ValueError(f"bias must have shape {tuple(scales.shape[:-1])}, not {tuple(bias.shape)}")
        held = _stacks.prepack((count, n, k), parts)
        bias = None if bias is None else bias.reshape(count, n)
        self._stack = Stack((count, n, k), held[0], held[1], bias, *held[2:])

    @classmethod
    def _of(cls, stack: Stack) -> Self:
        weights = cls.__new__(cls)
        weights._stack = stack
        return weights

    @property
    def shape(self) -> tuple[int, int, int]:
        """E, N and K."""
        return self._stack.shape

    @property
    def format(self) -> Format:
        """Its 4-bit format."""
        return self._stack.format

    @property
    def bias(self) -> Array | None:
        """The bias (E, N)."""
        bias: Array | None = self._stack.bias
        return bias

    def to(self, device: Any) -> "Weights[Any]":
        """The same weights as torch tensors on `device`."""
        import torch

        parts = (x if x is None else torch.as_tensor(x, device=torch.device(device)) for x in self._stack[1:])
        return Weights._of(Stack(self.shape, *parts))

    def unpack(self) -> Any:
        """A plain copy: a `mxfp4.Quantized`, or an `mxfp4.Nvfp4`."""
        return _plain.named(_stacks.unpack(self._stack))

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        codes, scales, *tensor_scales = self.unpack()
        return type(self), (codes, scales, self._stack.bias, *tensor_scales)

    def __repr__(self) -> str:
        return "Weights({} x {} x {})".format(*self.shape)


def grouped_matmul(
    a: Array,
    counts: Array | None,
    weights: Weights[Array],
    *,
    swiglu: SwiGlu | None = None,
    dtype: Any = None,
    activations: _plain.Activations = "bf16",
    rule: Rule = "even",
    device: str | None = None,
    input_scale: float | None = None,
) -> Array:
    """Multiplies each expert's consecutive rows of `a` (..., K) by the transpose of its weights.

    `counts` (E,) is int32 or int64, and adds up to the rows of `a`. One expert needs none.
    The bias and then `swiglu` are applied to the float32 sums, which are rounded once, to `dtype` or
    else to the type of `a`. The other settings are those of `mxfp4.matmul`.
    """
    module = library(a, "a")
    settings = (activations, rule, _pair(swiglu), module.type_name(a.dtype if dtype is None else dtype))
    stack, given = _stack(weights), _checks.input_scale(input_scale, activations)
    op, more = (
        (GroupedMatmulOp, ())
        if stack.format == "mxfp4"
        else (Nvfp4GroupedMatmulOp, (stack.tensor_scales, given))
    )
    c: Array = module.call(op, device, a, counts, *stack.operands, *settings, *more)[0]
    return c


def layer(
    x: Array,
    ids: Array,
    gates: Array,
    up: Weights[Array],
    down: Weights[Array],
    *,
    swiglu: SwiGlu = SwiGlu(),  # noqa: B008 (it cannot be changed)
    dtype: Any = None,
    activations: _plain.Activations = "bf16",
    rule: Rule = "even",
    device: str | None = None,
) -> Array:
    """For each token of `x` (..., H), the sum over its choices of gate times down(swiglu(up(x))).

    `ids` and `gates` (..., top_k) are the choices and their weights. `up` is [E, 2 I, H] and `down`
    [E, H, I]. An id that names no expert adds nothing, so a device that holds the experts from 16 on
    can be given `ids - 16`.
    """
    if swiglu is None:
        raise TypeError("a layer needs a SwiGlu")
    module, first, second = library(x, "x"), _stack(up), _stack(down)
    if first.format != second.format:
        raise ValueError(f"up is {first.format} and down is {second.format}, but a layer has one format")
    name = module.type_name(x.dtype if dtype is None else dtype)
    if not module.needs_gradient(x, gates, first.bias, second.bias):
        settings = (activations, rule, _pair(swiglu), name)
        tensor_scales = () if first.format == "mxfp4" else (first.tensor_scales, second.tensor_scales)
        op = Nvfp4ExpertLayerOp if tensor_scales else ExpertLayerOp
        y: Array = module.call(
            op, device, x, ids, gates, *first.operands, *second.operands, *settings, *tensor_scales
        )[0]
        return y

    if isinstance(x, np.ndarray) or isinstance(ids, np.ndarray) or isinstance(gates, np.ndarray):
        raise _checks.mixed_libraries("x", "a torch tensor", "the routing")

    from . import _routing

    def run(rows: Any, counts: Any) -> Any:
        how: dict[str, Any] = {"activations": activations, "rule": rule, "device": device}
        hidden = grouped_matmul(rows, counts, up, swiglu=swiglu, **how)
        return grouped_matmul(hidden, counts, down, dtype="float32", **how)

    return _routing.layer(x, ids, gates, up.shape[0], run).to(module.float_type(name))


def _stack(weights: Weights[Array]) -> Stack:
    if not isinstance(weights, Weights):
        raise TypeError(f"weights must be a kernwright.experts.Weights, not {type(weights).__name__}")
    return weights._stack


def _pair(swiglu: SwiGlu | None) -> tuple[float, float] | None:
    if swiglu is not None and not isinstance(swiglu, tuple):
        raise TypeError(f"swiglu must be a SwiGlu, such as experts.SwiGlu(), not {swiglu!r}")
    return None if swiglu is None else (float(swiglu[0]), float(swiglu[1]))

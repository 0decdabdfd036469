"""Mixtures of experts with MXFP4 weights: a grouped multiplication, and a whole routed layer.

On CUDA tensors the routing stays on the device, so a call never waits and can be captured.
"""

from typing import Any, Generic, Literal, NamedTuple, Self

import numpy as np

from . import _checks, _stacks
from ._arrays import Array, as_bytes, library
from ._checks import BLOCK
from ._ops.expert_layer import ExpertLayerOp
from ._ops.grouped_matmul import GroupedMatmulOp
from ._stacks import Stack
from .mxfp4 import Quantized, Rule

__all__ = ["SwiGlu", "Weights", "grouped_matmul", "layer"]


class SwiGlu(NamedTuple):
    """gpt-oss's activation, on even columns g and odd ones l.

    With u = min(g, limit), a pair gives u sigmoid(alpha u) (clamp(l, -limit, limit) + 1).
    """

    alpha: float = 1.702
    limit: float = 7.0


class Weights(Generic[Array]):
    """A stack of MXFP4 matrices [E, N, K], with its bias if it has one. A pickle holds plain MXFP4."""

    __slots__ = ("_stack",)
    _stack: Stack

    def __init__(self, codes: Array, scales: Array, bias: Array | None = None) -> None:
        """Copies plain codes (E, N, K/2) and scales (E, N, K/32), and shares a bias (E, N).

        Without the axis E, they are one expert.
        """
        module, codes, scales = as_bytes(codes, scales)
        _checks.plain(codes, scales)
        if scales.ndim not in (2, 3):
            raise ValueError(f"scales must have shape (E, N, K/32), not {tuple(scales.shape)}")
        count, n, blocks = (1, *scales.shape)[-3:]
        if bias is not None:
            if library(bias, "bias") is not module:
                raise TypeError("the bias must be of the same library as the codes")
            _checks.dtype(bias.dtype, _checks.FLOATS, "bias")
            if tuple(bias.shape) != tuple(scales.shape[:-1]):
                raise ValueError(f"bias must have shape {tuple(scales.shape[:-1])}, not {tuple(bias.shape)}")
        shape = (count, n, blocks * BLOCK)
        bias = None if bias is None else bias.reshape(count, n)
        self._stack = Stack(shape, *_stacks.prepack(shape, codes, scales), bias)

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
    def bias(self) -> Array | None:
        """The bias (E, N)."""
        bias: Array | None = self._stack.bias
        return bias

    def to(self, device: Any) -> "Weights[Any]":
        """The same weights as torch tensors on `device`."""
        import torch

        parts = (x if x is None else torch.as_tensor(x, device=torch.device(device)) for x in self._stack[1:])
        return Weights._of(Stack(self.shape, *parts))

    def unpack(self) -> Quantized[Array]:
        """A copy as plain MXFP4."""
        return Quantized(*_stacks.unpack(self.shape, self._stack.codes, self._stack.scales))

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), (*self.unpack(), self._stack.bias)

    def __repr__(self) -> str:
        return "Weights({} x {} x {})".format(*self.shape)


def grouped_matmul(
    a: Array,
    counts: Array | None,
    weights: Weights[Array],
    *,
    swiglu: SwiGlu | None = None,
    dtype: Any = None,
    activations: Literal["bf16", "f16", "fp8", "mxfp4"] = "bf16",
    rule: Rule = "even",
    device: str | None = None,
) -> Array:
    """Multiplies each expert's consecutive rows of `a` (..., K) by the transpose of its weights.

    `counts` (E,) is int32 or int64, and adds up to the rows of `a`. One expert needs none.
    The bias and then `swiglu` are applied to the float32 sums, which are rounded once, to `dtype` or
    else to the type of `a`. The other settings are those of `mxfp4.matmul`.
    """
    module = library(a, "a")
    settings = (activations, rule, _pair(swiglu), module.type_name(a.dtype if dtype is None else dtype))
    c: Array = module.call(GroupedMatmulOp, device, a, counts, *_stack(weights), *settings)[0]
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
    activations: Literal["bf16", "f16", "fp8", "mxfp4"] = "bf16",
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
    name = module.type_name(x.dtype if dtype is None else dtype)
    if not module.needs_gradient(x, gates, first.bias, second.bias):
        settings = (activations, rule, _pair(swiglu), name)
        y: Array = module.call(ExpertLayerOp, device, x, ids, gates, *first, *second, *settings)[0]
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

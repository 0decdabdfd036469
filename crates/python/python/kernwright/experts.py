"""Mixtures of experts with MXFP4 weights: a grouped multiplication, and a whole routed layer.

On CUDA tensors the routing stays on the device, so a call never waits and can be captured.
"""

from typing import Any, Generic, Literal, NamedTuple, Self

from . import _checks
from ._arrays import Array, as_bytes, library
from ._checks import BLOCK
from ._ops.expert_layer import ExpertLayerOp
from ._ops.grouped_matmul import GroupedMatmulOp
from ._ops.mxfp4_convert import ConvertOp
from .mxfp4 import Quantized, Rule

__all__ = ["SwiGlu", "Weights", "grouped_matmul", "layer"]

# The prepacked order pads each expert to this many rows, so a padded stack is prepacked as one matrix.
_TILE_ROWS = 64


class SwiGlu(NamedTuple):
    """gpt-oss's activation, on even columns g and odd ones l.

    With u = min(g, limit), a pair gives u sigmoid(alpha u) (clamp(l, -limit, limit) + 1).
    """

    alpha: float = 1.702
    limit: float = 7.0


class _Stack(NamedTuple):
    """Prepacked experts [E, N, K], in the order that the ops take them."""

    shape: tuple[int, int, int]
    codes: Any
    scales: Any
    bias: Any


class Weights(Generic[Array]):
    """A stack of MXFP4 matrices [E, N, K], with its bias if it has one. A pickle holds plain MXFP4."""

    __slots__ = ("_stack",)
    _stack: _Stack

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
        k, padding = blocks * BLOCK, -n % _TILE_ROWS
        plain = [
            module.pad_rows(x, padding)
            for x in (codes.reshape(count, n, k // 2), scales.reshape(count, n, blocks))
        ]
        codes, scales = module.call(ConvertOp, None, *plain, count * (n + padding), k, "plain", "prepacked")
        self._stack = _Stack((count, n, k), codes, scales, None if bias is None else bias.reshape(count, n))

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
        moved: Weights[Any] = Weights.__new__(Weights)
        moved._stack = _Stack(self.shape, *parts)
        return moved

    def unpack(self) -> Quantized[Array]:
        """A copy as plain MXFP4."""
        (count, n, k), codes, scales, _ = self._stack
        rows = n + -n % _TILE_ROWS
        codes, scales = library(codes, "codes").call(
            ConvertOp, None, codes, scales, count * rows, k, "prepacked", "plain"
        )
        return Quantized(
            codes.reshape(count, rows, k // 2)[:, :n], scales.reshape(count, rows, k // BLOCK)[:, :n]
        )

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
    activations: Literal["bf16", "f16", "mxfp4"] = "bf16",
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
    activations: Literal["bf16", "f16", "mxfp4"] = "bf16",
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
    module = library(x, "x")
    settings = (activations, rule, _pair(swiglu), module.type_name(x.dtype if dtype is None else dtype))
    y: Array = module.call(ExpertLayerOp, device, x, ids, gates, *_stack(up), *_stack(down), *settings)[0]
    return y


def _stack(weights: Weights[Array]) -> _Stack:
    if not isinstance(weights, Weights):
        raise TypeError(f"weights must be a kernwright.experts.Weights, not {type(weights).__name__}")
    return weights._stack


def _pair(swiglu: SwiGlu | None) -> tuple[float, float] | None:
    if swiglu is not None and not isinstance(swiglu, tuple):
        raise TypeError(f"swiglu must be a SwiGlu, such as experts.SwiGlu(), not {swiglu!r}")
    return None if swiglu is None else (float(swiglu[0]), float(swiglu[1]))

"""The gradients of a grouped multiplication, in torch."""

import torch
from torch import Tensor

from . import _torch
from ._ops.mxfp4_dequantize import decode


def before_swiglu(gradient: Tensor, sums: Tensor, alpha: float, limit: float) -> Tensor:
    """The gradient of the `sums` that went into `experts.SwiGlu`, from that of its result."""
    gate, linear = sums[..., ::2], sums[..., 1::2]
    clamped = gate.clamp(max=limit)
    sigmoid = torch.sigmoid(alpha * clamped)
    slope = sigmoid * (1 + alpha * clamped * (1 - sigmoid))
    of_gate = torch.where(gate <= limit, gradient * slope * (linear.clamp(-limit, limit) + 1), 0)
    of_linear = torch.where(linear.abs() <= limit, gradient * clamped * sigmoid, 0)
    return torch.stack([of_gate, of_linear], -1).flatten(-2)


# An op, because it reads the counts on the host, which a compiler could not trace.
@torch.library.custom_op("kernwright::_grouped_matmul_backward", mutates_args=())
def before_products(
    gradient: Tensor, counts: Tensor | None, parts: list[Tensor], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The gradients of the rows (M, K) and of the bias (E, N), from that of the sums (M, N).

    The plain `parts` of the weights are decoded to `dtype`, one expert at a time.
    """
    of_rows, of_bias = _zeros(gradient, counts, parts, dtype)
    start = 0
    for expert, count in enumerate([len(gradient)] if counts is None else counts.tolist()):
        if count > 0:
            rows = slice(start, start + count)
            weight = decode(_torch, None, tuple(x[expert] for x in parts), dtype)
            torch.mm(gradient[rows].to(dtype), weight, out=of_rows[rows])
            of_bias[expert] = gradient[rows].sum(0, dtype=torch.float32)
            start += count
    return of_rows, of_bias


def _zeros(
    gradient: Tensor, counts: Tensor | None, parts: list[Tensor], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    experts, n, half_k = parts[0].shape
    of_rows = gradient.new_zeros(gradient.shape[0], 2 * half_k, dtype=dtype)
    return of_rows, gradient.new_zeros(experts, n, dtype=torch.float32)


before_products.register_fake(_zeros)

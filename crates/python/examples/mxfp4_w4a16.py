"""An MXFP4 layer that takes its input as it is: `prepare(codes, scales)(a)` is a @ weights.T."""

from collections.abc import Callable

import torch

from kernwright import mxfp4


def prepare(codes: torch.Tensor, scales: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    weights = mxfp4.Weights(codes, scales)
    return lambda a: mxfp4.matmul(a, weights, activations="bf16")

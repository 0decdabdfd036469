"""Multiplies by aiter's shuffled weights where they lie, as an entry for GPU MODE's AMD MXFP4 evaluator."""

import torch

from kernwright import mxfp4


def custom_kernel(data: tuple[torch.Tensor, ...]) -> torch.Tensor:
    a, _b, _b_q, b_shuffle, b_scale_sh = data
    return mxfp4.matmul(a, mxfp4.Weights.from_aiter(b_shuffle, b_scale_sh))

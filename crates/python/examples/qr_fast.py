"""QR at `accuracy="fast"`, as an entry for GPU MODE's qr_v2 evaluator."""

import torch

import kernwright


def custom_kernel(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    h, tau = kernwright.geqrf(a, accuracy="fast")
    return h, tau

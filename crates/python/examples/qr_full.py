"""QR at full accuracy, as an entry for GPU MODE's qr_v2 evaluator."""

import torch

import kernwright


def custom_kernel(a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    h, tau = kernwright.geqrf(a)
    return h, tau

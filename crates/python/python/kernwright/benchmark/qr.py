"""QR, and what is built on it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .. import geqrf, linalg, lstsq, qr
from . import timing
from .timing import WALKED_BYTES, Call, Row, Shape

QR_SHAPES = [
    (b, n, n) for b, n in [(20, 32), (40, 176), (40, 352), (640, 512), (60, 1024), (8, 2048), (2, 4096)]
]
EXPLICIT_SHAPES = [
    (8192, 16, 16),
    (10000, 256, 32),
    (96, 768, 768),
    (1, 1_000_000, 64),
    *((1, n, n) for n in (768, 2304, 3072, 8192)),
]
COMPLEX_SHAPES = [(100_000, 8, 8), (64, 256, 128), (1, 2048, 2048)]
GRADIENT_SHAPES = [(4096, 12, 12), (64, 256, 256)]
# PyTorch loops over a complex batch, so its time is scaled up from so many matrices.
LOOPED_BATCH = 4096
MOST_COPIES = 50
CHECKED_MATRICES = 4


def column_error(a: Tensor, factors: Sequence[Tensor]) -> float:
    """The worst column of R - Q^T A in the first matrices, relative to that of A, in units of 2^-23."""
    a, h, tau = (x[:CHECKED_MATRICES].double() for x in (a, *factors))
    residual = torch.ormqr(h, tau, a, transpose=True) - h.triu()
    errors = torch.linalg.vector_norm(residual, dim=-2) / torch.linalg.vector_norm(a, dim=-2)
    return float(errors.max()) / torch.finfo(torch.float32).eps


def time_qr(shape: Shape, peer: bool) -> Row:
    copies = min(max(WALKED_BYTES // (4 * shape[0] * shape[1] * shape[2]), 1), MOST_COPIES)
    inputs = [torch.randn(shape, device=timing.DEVICE) for _ in range(copies)]
    ways: dict[str, Callable[[Tensor], Any]] = {"full": geqrf, "fast": partial(geqrf, accuracy="fast")}
    if peer:
        ways["torch"] = torch.geqrf
    row = {name: timing.eager([partial(way, a) for a in inputs]) for name, way in ways.items()}
    if peer:
        row |= {f"{name} eps": column_error(inputs[0], way(inputs[0])) for name, way in ways.items()}
    return row


def each(calls: dict[str, Call], peer: bool) -> Row:
    return {
        name: timing.eager([call]) for name, call in calls.items() if peer or not name.startswith("torch")
    }


def time_explicit(shape: Shape, peer: bool) -> Row:
    a = torch.randn(shape, device=timing.DEVICE)
    ours: dict[str, Call] = {"qr": lambda: qr(a), "geqrf": lambda: geqrf(a)}
    return each(ours | {"torch qr": lambda: torch.linalg.qr(a), "torch geqrf": lambda: torch.geqrf(a)}, peer)


def time_complex(shape: Shape, peer: bool) -> Row:
    a = torch.randn(shape, device=timing.DEVICE, dtype=torch.complex64)
    row = each({"qr": lambda: qr(a)}, peer)
    if peer:
        part = a[:LOOPED_BATCH]
        row["torch"] = timing.eager([lambda: torch.linalg.qr(part)]) * len(a) / len(part)
    return row


def time_gradient(shape: Shape, peer: bool) -> Row:
    """Forward and backward together, with a gradient for both Q and R."""
    a = torch.randn(shape, device=timing.DEVICE, requires_grad=True)
    of_factors = [torch.randn_like(x) for x in qr(a.detach())]

    def both(factor: Callable[[Tensor], Any]) -> object:
        return torch.autograd.grad(factor(a), a, of_factors)

    return each({"qr": partial(both, linalg.qr), "torch": partial(both, torch.linalg.qr)}, peer)


def time_lstsq(shape: Shape, peer: bool) -> Row:
    a, b = torch.randn(shape, device=timing.DEVICE), torch.randn(*shape[:2], 1, device=timing.DEVICE)
    return each({"lstsq": lambda: lstsq(a, b), "torch": lambda: torch.linalg.lstsq(a, b)}, peer)


def time_f64(shape: Shape, peer: bool) -> Row:
    a = torch.randn(shape, device=timing.DEVICE, dtype=torch.float64)
    return each({"geqrf": lambda: geqrf(a), "torch": lambda: torch.geqrf(a)}, peer)

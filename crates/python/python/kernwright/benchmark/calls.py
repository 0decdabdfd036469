"""The host's time for a call."""

import time
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from .. import geqrf, mxfp4
from . import timing
from .timing import Call, Row


def time_calls() -> Iterator[tuple[str, Row]]:
    def operands(m: int, n: int, k: int) -> tuple[Tensor, mxfp4.Weights[Tensor]]:
        codes, scales = (
            torch.zeros(n, k // each, device=timing.DEVICE, dtype=torch.uint8) for each in (2, 32)
        )
        return torch.randn(m, k, device=timing.DEVICE, dtype=torch.bfloat16), mxfp4.Weights(codes, scales)

    small = torch.randn(20, 32, 32, device=timing.DEVICE)
    calls: dict[str, Call] = {
        "geqrf 20x32x32": partial(geqrf, small),
        "geqrf 640x512x512": partial(geqrf, torch.randn(640, 512, 512, device=timing.DEVICE)),
        "geqrf 2x4096x4096": partial(geqrf, torch.randn(2, 4096, 4096, device=timing.DEVICE)),
        "matmul 4x2880x512": partial(mxfp4.matmul, *operands(4, 2880, 512)),
        "matmul 64x7168x2048": partial(mxfp4.matmul, *operands(64, 7168, 2048)),
        "quantize 20x32x32": partial(mxfp4.quantize, small),
        "torch neg_": small.neg_,
    }
    for name, call in calls.items():
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        first = (time.perf_counter() - start) * 1e6
        yield name, {"first call": first, "cached call": timing.host_time(call)}

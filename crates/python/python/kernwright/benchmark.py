"""Times Kernwright beside PyTorch on one CUDA GPU: `python -m kernwright.benchmark --help`.

All times are medians, in microseconds.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from . import geqrf, mxfp4

Row: TypeAlias = dict[str, float]
Shape: TypeAlias = tuple[int, int, int]
Call: TypeAlias = Callable[[], object]

QR_SHAPES = [
    (b, n, n) for b, n in [(20, 32), (40, 176), (40, 352), (640, 512), (60, 1024), (8, 2048), (2, 4096)]
]
MATMUL_SHAPES = [
    *[
        (4, 2880, 512),
        (16, 2112, 7168),
        (32, 4096, 512),
        (32, 2880, 512),
        (64, 7168, 2048),
        (256, 3072, 1536),
    ],
    *[(1, 28672, 8192), (16, 28672, 8192), (8, 5760, 2880), (4096, 4096, 4096), (8192, 8192, 8192)],
]
# Several times any L2 cache, so that no call finds its input there.
WALKED_BYTES = 256 << 20


def elapsed(work: Call) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return 1e3 * start.elapsed_time(end)


def eager(calls: Sequence[Call]) -> float:
    """One of `calls`, made in turn as a program would: host time included, from a cold L2."""
    calls[0]()
    samples: list[float] = []
    while len(samples) < 2 or (len(samples) < 15 and sum(samples) < 2e5):
        torch.cuda.synchronize()
        torch.zeros(WALKED_BYTES, dtype=torch.uint8, device="cuda")
        samples.append(elapsed(lambda: [call() for call in calls]))
    return statistics.median(samples) / len(calls)


def replayed(calls: Sequence[Call]) -> float:
    """One of `calls`, made in turn by a CUDA graph."""
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    graph.replay()
    return statistics.median(elapsed(graph.replay) for _ in range(15)) / len(calls)


def column_error(a: Tensor, factors: Sequence[Tensor]) -> float:
    """The worst column of R - Q^T A in the first matrices, relative to that of A, in units of 2^-23."""
    a, h, tau = (x[:4].double() for x in (a, *factors))
    residual = torch.ormqr(h, tau, a, transpose=True) - h.triu()
    return (
        float((torch.linalg.vector_norm(residual, dim=-2) / torch.linalg.vector_norm(a, dim=-2)).max())
        * 2**23
    )


def time_qr(shape: Shape, peer: bool) -> Row:
    copies = min(max(WALKED_BYTES // (4 * shape[0] * shape[1] * shape[2]), 1), 50)
    inputs = [torch.randn(shape, device="cuda") for _ in range(copies)]
    ways: dict[str, Callable[[Tensor], Any]] = {"full": geqrf, "fast": partial(geqrf, accuracy="fast")}
    if peer:
        ways["torch"] = torch.geqrf
    row = {name: eager([partial(way, a) for a in inputs]) for name, way in ways.items()}
    if peer:
        row |= {f"{name} eps": column_error(inputs[0], way(inputs[0])) for name, way in ways.items()}
    return row


def time_matmul(shape: Shape, peer: bool) -> Row:
    m, n, k = shape
    a = torch.randn(m, k, device="cuda", dtype=torch.bfloat16)
    codes, scales = mxfp4.quantize(torch.randn(n, k, device="cuda"))
    layers = [mxfp4.Weights(codes, scales) for _ in range(min(max(WALKED_BYTES // codes.numel(), 4), 256))]
    kinds: dict[str, Literal["mxfp4", "bf16"]] = {"w4a4": "mxfp4", "w4a16": "bf16"}
    row = {
        name: replayed([partial(mxfp4.matmul, a, layer, activations=kind) for layer in layers])
        for name, kind in kinds.items()
    }
    if peer:
        wide = [mxfp4.dequantize(codes, scales, dtype=torch.bfloat16) for _ in layers]
        row["torch bf16"] = replayed([partial(torch.matmul, a, weights.T) for weights in wide])
    return row


def time_codec(shape: Shape, peer: bool) -> Row:
    inputs = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(8)]
    quantized = [mxfp4.quantize(x) for x in inputs]
    row = {
        "quantize": replayed([partial(mxfp4.quantize, x) for x in inputs]),
        "dequantize": replayed([partial(mxfp4.dequantize, *q, dtype=torch.bfloat16) for q in quantized]),
    }
    if peer:
        row["torch copy"] = replayed([x.clone for x in inputs])
        # A copy moves 4 bytes an element; quantising moves 2, a half and a 32nd.
        row |= {
            f"{name} %": 100 * (2 + 17 / 32) / 4 * row["torch copy"] / row[name] for name in list(row)[:2]
        }
    return row


def host_time(call: Call) -> float:
    """Bursts are short enough never to fill the driver's queue."""

    def burst() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(20):
            call()
        return (time.perf_counter() - start) * 1e6 / 20

    samples, end = [burst()], time.perf_counter() + 0.2
    while time.perf_counter() < end:
        samples.append(burst())
    return statistics.median(samples)


def time_calls() -> Iterator[tuple[str, Row]]:
    def operands(m: int, n: int, k: int) -> tuple[Tensor, mxfp4.Weights[Tensor]]:
        codes, scales = (torch.zeros(n, k // each, device="cuda", dtype=torch.uint8) for each in (2, 32))
        return torch.randn(m, k, device="cuda", dtype=torch.bfloat16), mxfp4.Weights(codes, scales)

    small = torch.randn(20, 32, 32, device="cuda")
    calls: dict[str, Call] = {
        "geqrf 20x32x32": partial(geqrf, small),
        "geqrf 640x512x512": partial(geqrf, torch.randn(640, 512, 512, device="cuda")),
        "geqrf 2x4096x4096": partial(geqrf, torch.randn(2, 4096, 4096, device="cuda")),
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
        yield name, {"first call": first, "cached call": host_time(call)}


def parse_shape(text: str) -> Shape:
    first, second, third = map(int, text.split("x"))
    return first, second, third


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kernwright.benchmark", description=__doc__)
    parser.add_argument("what", choices=["qr", "mxfp4", "codec", "calls"], help="`calls` is the host's time")
    parser.add_argument("--shape", type=parse_shape, action="append", help="BATCHxMxN, or MxNxK for mxfp4")
    parser.add_argument("--alone", action="store_true", help="leave PyTorch's own operations out")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each row")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(1, "PyTorch finds no CUDA GPU; `kernwright bench` times the other backends\n")
    torch.manual_seed(0)
    rows = time_calls()
    if args.what != "calls":
        timers = {"qr": (time_qr, QR_SHAPES), "mxfp4": (time_matmul, MATMUL_SHAPES)}
        timer, shapes = timers.get(args.what, (time_codec, [(1, 8192, 8192)]))
        rows = (("x".join(map(str, shape)), timer(shape, not args.alone)) for shape in args.shape or shapes)
    device = torch.cuda.get_device_name()
    if not args.json:
        print(device)
    for label, row in rows:
        text = f"{label:<20}" + "".join(f"  {name} {value:<10.2f}" for name, value in row.items())
        print(
            json.dumps({"device": device, "problem": label, **row}) if args.json else text.rstrip(),
            flush=True,
        )


if __name__ == "__main__":
    main()

"""4-bit weights: multiplication, the codec, and a layer of experts."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor

from .. import experts, mxfp4
from . import timing
from .timing import WALKED_BYTES, Call, Row, Shape

# M, N and K, in the sets of `kernwright bench mxfp4`.
RANKING = [
    (4, 2880, 512),
    (16, 2112, 7168),
    (32, 4096, 512),
    (32, 2880, 512),
    (64, 7168, 2048),
    (256, 3072, 1536),
]
DECODE = [(1, 28672, 8192), (16, 28672, 8192), (8, 5760, 2880)]
PREFILL = [(4096, 4096, 4096), (8192, 8192, 8192)]
MATMUL_SHAPES = RANKING + DECODE + PREFILL
FEWEST_COPIES, MOST_COPIES = 4, 256
CODEC_COPIES = 8
# For each bfloat16, a copy moves 4 bytes. The codec moves 2, half a byte of code and a 32nd of a scale.
CODEC_SHARE_OF_COPY = (2 + 1 / 2 + 1 / 32) / 4
# The tokens, hidden size and intermediate size of gpt-oss-20b's layer, and its routing.
LAYER_SHAPES = [(tokens, 2880, 2880) for tokens in (1, 16, 256, 4096)]
EXPERTS, TOP_K = 32, 4
# Calls in turn choose other experts, so that none finds its weights in L2.
ROUTINGS = 8


def time_matmul(shape: Shape, peer: bool) -> Row:
    m, n, k = shape
    a = torch.randn(m, k, device=timing.DEVICE, dtype=torch.bfloat16)
    values = torch.randn(n, k, device=timing.DEVICE)
    codes, scales = mxfp4.quantize(values)
    copies = min(max(WALKED_BYTES // codes.numel(), FEWEST_COPIES), MOST_COPIES)
    layers = [mxfp4.Weights(codes, scales) for _ in range(copies)]
    kinds: dict[str, Literal["mxfp4", "fp8", "bf16"]] = {"w4a4": "mxfp4", "w4a8": "fp8", "w4a16": "bf16"}
    row = {
        name: timing.replayed([partial(mxfp4.matmul, a, layer, activations=kind) for layer in layers])
        for name, kind in kinds.items()
    }
    finer = [mxfp4.Weights(*mxfp4.quantize(values, format="nvfp4")) for _ in layers]
    row["nvfp4 w4a16"] = timing.replayed(
        [partial(mxfp4.matmul, a, layer, activations="bf16") for layer in finer]
    )
    if peer:
        wide = [mxfp4.dequantize(codes, scales, dtype=torch.bfloat16) for _ in layers]
        row["torch bf16"] = timing.replayed([partial(torch.matmul, a, weights.T) for weights in wide])
    return row


def time_codec(shape: Shape, peer: bool) -> Row:
    inputs = [torch.randn(shape, device=timing.DEVICE, dtype=torch.bfloat16) for _ in range(CODEC_COPIES)]
    quantized = [mxfp4.quantize(x) for x in inputs]
    row = {
        "quantize": timing.replayed([partial(mxfp4.quantize, x) for x in inputs]),
        "dequantize": timing.replayed(
            [partial(mxfp4.dequantize, *q, dtype=torch.bfloat16) for q in quantized]
        ),
    }
    if peer:
        row["torch copy"] = timing.replayed([x.clone for x in inputs])
        for name in ("quantize", "dequantize"):
            row[f"{name} %"] = 100 * CODEC_SHARE_OF_COPY * row["torch copy"] / row[name]
    return row


def time_layer(shape: Shape, peer: bool) -> Row:
    """The peer makes only the two products, on sorted rows. The floor reads the active weights."""
    tokens, hidden, intermediate = shape
    normal = partial(torch.randn, device=timing.DEVICE, dtype=torch.bfloat16)
    plain = [
        mxfp4.quantize(0.02 * normal(EXPERTS, n, k))
        for n, k in [(2 * intermediate, hidden), (hidden, intermediate)]
    ]
    up, down = (experts.Weights(*stack, normal(*stack.scales.shape[:2])) for stack in plain)
    x, (gates, first) = normal(tokens, hidden), normal(tokens, EXPERTS).softmax(-1).topk(TOP_K)
    routings = [(first + turn * EXPERTS // ROUTINGS) % EXPERTS for turn in range(ROUTINGS)]
    ours: list[Call] = [partial(experts.layer, x, ids, gates, up, down) for ids in routings]
    if not peer:
        return {"w4a16": timing.replayed(ours)}
    wide = [mxfp4.dequantize(*stack, dtype=torch.bfloat16).mT for stack in plain]
    rows = [normal(tokens * TOP_K, k) for k in (hidden, intermediate)]

    def products(ends: Tensor) -> list[Tensor]:
        return [torch._grouped_mm(a, weights, ends) for a, weights in zip(rows, wide, strict=True)]

    counts = [ids.flatten().bincount(minlength=EXPERTS) for ids in routings]
    theirs: list[Call] = [partial(products, each.cumsum(0).int()) for each in counts]
    active = int(counts[0].count_nonzero()) * sum(part[0].numel() for stack in plain for part in stack)
    floor = timing.replayed([wide[0].mT.sum]) * active / wide[0].nbytes
    return timing.alternated({"w4a16": ours, "torch bf16": theirs}) | {"floor": floor}

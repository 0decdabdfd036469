"""The types and shapes that each operation takes, whichever library holds the data."""

from collections.abc import Sequence
from typing import Any

BLOCK = 32
FLOATS = ("bfloat16", "float16", "float32")


def dtype(given: Any, allowed: Sequence[str], name: str) -> str:
    """The name of a NumPy or torch type, which must be among `allowed`."""
    found: str = getattr(given, "name", None) or str(given).removeprefix("torch.")
    if found not in allowed:
        raise TypeError(f"{name} must be {' or '.join(allowed)}, not {found}")
    return found


def quantize(x: Any) -> str:
    name = dtype(x.dtype, FLOATS, "x")
    if x.ndim < 1 or x.shape[-1] % BLOCK:
        raise ValueError(f"x must have shape (..., K) with K a multiple of {BLOCK}, not {tuple(x.shape)}")
    return name


def plain(codes: Any, scales: Any) -> None:
    if scales.ndim >= 1:
        *leading, blocks = scales.shape
        if tuple(codes.shape) in [(*leading, blocks * BLOCK // 2), (*leading, blocks, BLOCK // 2)]:
            return
    raise ValueError(
        "codes must have shape (..., K/2) or (..., K/32, 16) and scales (..., K/32), "
        f"not {tuple(codes.shape)} and {tuple(scales.shape)}"
    )


def matmul(a: Any, columns: int, activations: str) -> None:
    dtype(a.dtype, ["float16" if activations == "f16" else "bfloat16"], f"with {activations} activations, a")
    if a.ndim < 1 or a.shape[-1] != columns:
        raise ValueError(f"a must have shape (..., {columns}) to match the weights, not {tuple(a.shape)}")

"""The types and shapes that each operation takes, whichever library holds the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

BLOCK = 32
FLOATS = ("bfloat16", "float16", "float32")
INDICES = ("int32", "int64")

# For a mixture of experts: the activations, the rule, SwiGLU's alpha and limit, and the result's type.
How: TypeAlias = tuple[str, str, tuple[float, float] | None, str]


class Stack(NamedTuple):
    """Prepacked experts [E, N, K]."""

    shape: tuple[int, int, int]
    codes: Any = None
    scales: Any = None
    bias: Any = None


def type_name(given: Any) -> str:
    """The name of a NumPy or torch type."""
    return getattr(given, "name", None) or str(given).removeprefix("torch.")


def dtype(given: Any, allowed: Sequence[str], name: str) -> str:
    """The name of a type, which must be among `allowed`."""
    found = type_name(given)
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


def grouped(a: Any, counts: Any, stack: Stack, how: How) -> tuple[int, ...]:
    """The shape of the result."""
    experts, n, k = stack.shape
    matmul(a, k, how[0])
    dtype(how[3], FLOATS, "dtype")
    if counts is not None:
        dtype(counts.dtype, INDICES, "counts")
    if ((1,) if counts is None else tuple(counts.shape)) != (experts,):
        raise ValueError(f"counts must have shape ({experts},), one for each expert")
    return (*a.shape[:-1], n if how[2] is None else n // 2)


def layer(x: Any, ids: Any, gates: Any, up: Stack, down: Stack, how: How) -> tuple[int, ...]:
    """The shape of the result."""
    matmul(x, up.shape[2], how[0])
    dtype(how[3], FLOATS, "dtype")
    dtype(ids.dtype, INDICES, "ids")
    dtype(gates.dtype, FLOATS, "gates")
    if ids.ndim != x.ndim or ids.shape[:-1] != x.shape[:-1] or gates.shape != ids.shape:
        raise ValueError(
            f"with x of shape {tuple(x.shape)}, ids and gates must be (..., top_k) with its leading axes, "
            f"not {tuple(ids.shape)} and {tuple(gates.shape)}"
        )
    return (*x.shape[:-1], down.shape[1])

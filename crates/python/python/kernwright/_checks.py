"""Checks of types and shapes that several operations share, whichever library holds the data."""

from collections.abc import Sequence
from typing import Any

# The values that share a scale byte, in each format.
SPANS = {"mxfp4": 32, "nvfp4": 16}
FLOATS = ("bfloat16", "float16", "float32")
INDICES = ("int32", "int64")


def type_name(given: Any) -> str:
    """The name of a NumPy or torch type."""
    return getattr(given, "name", None) or str(given).removeprefix("torch.")


def dtype(given: Any, allowed: Sequence[str], name: str) -> str:
    """The name of a type, which must be among `allowed`."""
    found = type_name(given)
    if found not in allowed:
        raise TypeError(f"{name} must be {' or '.join(allowed)}, not {found}")
    return found


def plain(codes: Any, scales: Any, format: str) -> tuple[int, ...]:
    """Checks the shapes of plain codes and scales, and returns that of their values."""
    span = SPANS[format]
    if scales.ndim >= 1:
        *leading, spans = scales.shape
        if tuple(codes.shape) in [(*leading, spans * span // 2), (*leading, spans, span // 2)]:
            return (*leading, spans * span)
    raise ValueError(
        f"codes must have shape (..., K/2) or (..., K/{span}, {span // 2}) and scales (..., K/{span}), "
        f"not {tuple(codes.shape)} and {tuple(scales.shape)}"
        + ("; NVFP4 needs its `tensor_scale`" if format == "mxfp4" else "")
    )


def known_format(format: str) -> None:
    if format not in SPANS:
        raise ValueError(f"format must be {' or '.join(SPANS)}, not {format!r}")


def input_scale(given: float | None, activations: str) -> float | None:
    if given is not None and activations != "nvfp4":
        raise ValueError(f"`input_scale` goes with nvfp4 activations, not {activations}")
    return None if given is None else float(given)


def activations(a: Any, columns: int, mode: str) -> str:
    """Checks the rows that weights of so many `columns` multiply, and returns the name of their type."""
    name = dtype(a.dtype, ["float16" if mode == "f16" else "bfloat16"], f"with {mode} activations, a")
    if a.ndim < 1 or a.shape[-1] != columns:
        raise ValueError(f"a must have shape (..., {columns}) to match the weights, not {tuple(a.shape)}")
    return name


def routing(x: Any, ids: Any, gates: Any) -> None:
    """Checks the choices of the tokens `x`, and their weights."""
    dtype(ids.dtype, INDICES, "ids")
    dtype(gates.dtype, FLOATS, "gates")
    if ids.ndim != x.ndim or ids.shape[:-1] != x.shape[:-1] or gates.shape != ids.shape:
        raise ValueError(
            f"with x of shape {tuple(x.shape)}, ids and gates must be (..., top_k) with its leading axes, "
            f"not {tuple(ids.shape)} and {tuple(gates.shape)}"
        )


def mixed_libraries(first: str, kind: str, other: str) -> TypeError:
    """The error for an operand that is not of the first one's `kind`."""
    return TypeError(
        f"the operands must all be torch tensors, or all NumPy arrays: {first} is {kind}, "
        f"so {other} must be too"
    )

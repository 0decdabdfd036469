"""Stacks of experts [E, N, K] in the prepacked layout."""

from typing import Any, NamedTuple

from ._arrays import library
from ._checks import SPANS
from ._ops.mxfp4_convert import CONVERT
from ._plain import Format, Parts, format_of

# The prepacked order pads each expert to this many rows, so a padded stack is prepacked as one matrix.
_TILE_ROWS = 64


class Stack(NamedTuple):
    """Prepacked experts."""

    shape: tuple[int, int, int]
    codes: Any
    scales: Any
    bias: Any = None
    tensor_scales: Any = None

    @property
    def format(self) -> Format:
        return "mxfp4" if self.tensor_scales is None else "nvfp4"

    @property
    def operands(self) -> tuple[Any, ...]:
        """What the ops take of it first, in their order."""
        return self.shape, self.codes, self.scales, self.bias


def padded(rows: int) -> int:
    """The rows that an expert takes up."""
    return rows + -rows % _TILE_ROWS


def prepack(shape: tuple[int, int, int], parts: Parts) -> Parts:
    """Flat codes and scales from plain ones, and any tensor scales as (E, N)."""
    (count, n, k), (codes, scales, *tensor_scales), format = shape, parts, format_of(parts)
    module = library(codes, "codes")
    codes = module.pad_rows(codes.reshape(count, n, k // 2), padded(n) - n)
    scales = module.pad_rows(scales.reshape(count, n, k // SPANS[format]), padded(n) - n)
    packed = module.call(CONVERT[format], None, codes, scales, count * padded(n), k, "plain", "prepacked")
    return (*packed, *(x.reshape(count, n) for x in tensor_scales))


def unpack(stack: Stack) -> Parts:
    """Plain codes (E, N, K/2), and their scales and any tensor scales."""
    (count, n, k), module = stack.shape, library(stack.codes, "codes")
    rows, convert = padded(n), CONVERT[stack.format]
    codes, scales = module.call(
        convert, None, stack.codes, stack.scales, count * rows, k, "prepacked", "plain"
    )
    parts = (
        codes.reshape(count, rows, k // 2)[:, :n],
        scales.reshape(count, rows, k // SPANS[stack.format])[:, :n],
    )
    return parts if stack.tensor_scales is None else (*parts, stack.tensor_scales)

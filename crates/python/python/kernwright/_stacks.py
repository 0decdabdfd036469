"""Stacks of experts [E, N, K] in the prepacked layout."""

from typing import Any, NamedTuple

from ._arrays import library
from ._checks import BLOCK
from ._ops.mxfp4_convert import ConvertOp

# The prepacked order pads each expert to this many rows, so a padded stack is prepacked as one matrix.
_TILE_ROWS = 64


class Stack(NamedTuple):
    """Prepacked experts, in the order that the ops take them."""

    shape: tuple[int, int, int]
    codes: Any
    scales: Any
    bias: Any


def padded(rows: int) -> int:
    """The rows that an expert takes up."""
    return rows + -rows % _TILE_ROWS


def prepack(shape: tuple[int, int, int], codes: Any, scales: Any) -> tuple[Any, Any]:
    """Flat codes and scales from plain ones."""
    (count, n, k), module = shape, library(codes, "codes")
    codes = module.pad_rows(codes.reshape(count, n, k // 2), padded(n) - n)
    scales = module.pad_rows(scales.reshape(count, n, k // BLOCK), padded(n) - n)
    codes, scales = module.call(ConvertOp, None, codes, scales, count * padded(n), k, "plain", "prepacked")
    return codes, scales


def unpack(shape: tuple[int, int, int], codes: Any, scales: Any) -> tuple[Any, Any]:
    """Plain codes (E, N, K/2) and scales (E, N, K/32) from prepacked ones."""
    (count, n, k), module = shape, library(codes, "codes")
    rows = padded(n)
    codes, scales = module.call(ConvertOp, None, codes, scales, count * rows, k, "prepacked", "plain")
    return codes.reshape(count, rows, k // 2)[:, :n], scales.reshape(count, rows, k // BLOCK)[:, :n]

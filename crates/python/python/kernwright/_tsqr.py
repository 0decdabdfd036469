"""Reduces a matrix whose rows are spread over ranks, by a binary tree of QR factorisations (TSQR).

A node replaces the rows that it holds by their R, and hands that to its parent. The first n rows of the whole
matrix are the exception: they are passed up as they are. Householder QR takes its signs from those alone, so
the root's block of at most 2 n rows has the very R of the whole matrix, and no signs are left to recover.
"""

from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor


class _Node(NamedTuple):
    """A step of this rank on the way up."""

    child: int | None
    """The rank whose block went below its own."""
    own_rows: int
    factors: tuple[Tensor, Tensor] | None
    """The `geqrf` of the rows after the kept ones, if there were enough to reduce."""


class Tree:
    """Every rank of `group` makes one, with its `shard` of so many `rows` as `torch.chunk` deals them."""

    block: Tensor
    """The same on every rank. The whole matrix is this, times a matrix with orthonormal columns."""

    def __init__(self, shard: Tensor, rows: int, group: dist.ProcessGroup) -> None:
        self._group, self._rank, self._ranks = group, group.rank(), group.size()
        self._rows, self._width = rows, shard.shape[-1]
        self._nodes: list[_Node] = []
        block, span = self._reduce(shard, None, shard.shape[-2]), 1
        while span < self._ranks and self._rank % (2 * span) == 0:
            if (child := self._rank + span) < self._ranks:
                below = self._receive(block, self._height(child, span), child)
                block = self._reduce(torch.cat([block, below], -2), child, block.shape[-2])
            span *= 2
        self._parent, self._own_height = self._rank - span, block.shape[-2]
        if self._rank:
            self._send(block, self._parent)
            block = _with_rows(block, self._height(0, self._ranks))
        self.block = block.contiguous()
        dist.broadcast(self.block, group=group, group_src=0)

    def expand(self, x: Tensor) -> Tensor:
        """This rank's rows of that matrix with orthonormal columns, times `x`."""
        if self._rank:
            x = self._receive(x, self._own_height, self._parent)
        kept = self._kept(self._rank)
        for child, own_rows, factors in reversed(self._nodes):
            if factors is not None:
                reduced = x[..., kept:, :]
                padded = torch.nn.functional.pad(reduced, (0, 0, 0, factors[0].shape[-2] - self._width))
                restored = torch.ops.kernwright.ormqr(*factors, padded, True, False, None)
                x = torch.cat([x[..., :kept, :], restored], -2)
            if child is not None:
                self._send(x[..., own_rows:, :], child)
            x = x[..., :own_rows, :]
        return x

    def _reduce(self, block: Tensor, child: int | None, own_rows: int) -> Tensor:
        kept, factors = self._kept(self._rank), None
        if block.shape[-2] > kept + self._width:
            factors = torch.ops.kernwright.geqrf(block[..., kept:, :], "full", False, None)
            block = torch.cat([block[..., :kept, :], factors[0][..., : self._width, :].triu()], -2)
        self._nodes.append(_Node(child, own_rows, factors))
        return block

    def _first_row(self, rank: int) -> int:
        return min(rank * -(-self._rows // self._ranks), self._rows)

    def _kept(self, rank: int) -> int:
        """How many of the first n rows lie with `rank` or after it."""
        return max(self._width - self._first_row(rank), 0)

    def _height(self, rank: int, span: int) -> int:
        """The rows of the block that stands for `span` ranks from `rank` on."""
        return min(self._first_row(rank + span) - self._first_row(rank), self._kept(rank) + self._width)

    def _send(self, x: Tensor, rank: int) -> None:
        if x.numel():
            dist.send(x.contiguous(), group=self._group, group_dst=rank)

    def _receive(self, like: Tensor, rows: int, rank: int) -> Tensor:
        x = _with_rows(like, rows)
        if x.numel():
            dist.recv(x, group=self._group, group_src=rank)
        return x


def _with_rows(like: Tensor, rows: int) -> Tensor:
    return like.new_empty(*like.shape[:-2], rows, like.shape[-1])

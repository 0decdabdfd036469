"""Runs batched operations on DTensors.

Where a mesh axis shards the batch, each rank works on its own matrices. Where one shards the rows, the
operation runs on the small block that `_tsqr` reduces them to. No operand is ever gathered.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard

from . import _autograd, _cuda
from ._operation import Operation, Rows
from ._tsqr import Tree

# It takes the values of the operation's fields, with local tensors.
Run: TypeAlias = Callable[..., Sequence[Tensor]]


def call(work: Operation, run: Run) -> list[Tensor]:
    """The results of `work`, as DTensors."""
    given = dict(zip(work.fields, work.arguments(), strict=True))
    operands = {name: given[name] for at, name in enumerate(work.fields) if at in work.tensors}
    operands = {name: x for name, x in operands.items() if x is not None}
    first = given[work.fields[0]]
    for name, x in operands.items():
        if not isinstance(x, DTensor) or x.device_mesh != first.device_mesh:
            raise TypeError(f"the operands must all be DTensors on one mesh, but {name} is not")
    described, mesh = work.results(), first.device_mesh
    by_rows = Shard(first.ndim - 2)
    row_axis = first.placements.index(by_rows) if by_rows in first.placements else None
    rows = Rows(()) if row_axis is None else work.rows()
    batch = [_batch_placement(operands, axis, by_rows, axis == row_axis, rows) for axis in range(mesh.ndim)]

    def placements(has_rows: bool) -> list[Placement]:
        return [by_rows if has_rows and axis == row_axis else each for axis, each in enumerate(batch)]

    for name, x in operands.items():
        given[name] = x.redistribute(placements=placements(name in rows.operands)).to_local()
    if row_axis is None:
        results = run(*given.values())
    else:
        results = _over_rows(given, rows, first.shape[-2], mesh.get_group(row_axis), run)
    wholes: list[Tensor] = []
    for at, (x, like) in enumerate(zip(results, described, strict=True)):
        shape, strides, _ = _cuda.layout(like)
        if like.column_major:
            x = x.mT.contiguous().mT
        own = placements(at in rows.results)
        wholes.append(DTensor.from_local(x, mesh, own, shape=torch.Size(shape), stride=strides))
    return wholes


def _batch_placement(
    operands: dict[str, Any], axis: int, by_rows: Shard, has_rows: bool, rows: Rows
) -> Placement:
    """How a mesh axis deals the matrices: as it does those of the first operand that it shards."""
    found: list[Placement] = []
    for name, x in operands.items():
        placement = x.placements[axis]
        if placement.is_replicate() or (has_rows and placement == by_rows and name in rows.operands):
            continue
        if has_rows or getattr(placement, "dim", by_rows.dim) >= by_rows.dim:
            raise ValueError(
                f"{name} has placements {x.placements}, but only the batch may be sharded, or the rows along "
                "one axis of the mesh; redistribute it"
            )
        found.append(placement)
    return found[0] if found else Replicate()


def _over_rows(given: dict[str, Any], rows: Rows, count: int, group: Any, run: Run) -> list[Tensor]:
    if _autograd.are_differentiated(*given.values()):
        raise RuntimeError(
            "a matrix that is sharded by rows has no gradient; detach it, or call this under torch.no_grad()"
        )
    real = torch.promote_types(given[rows.operands[0]].dtype, torch.float32)
    widened = {name: x.to(real) if isinstance(x, Tensor) else x for name, x in given.items()}
    shards = [widened[name] for name in rows.operands]
    tree = Tree(torch.cat(shards, -1), count, group)
    blocks = torch.split(tree.block, [x.shape[-1] for x in shards], -1)
    results = run(*(widened | dict(zip(rows.operands, blocks, strict=True))).values())
    return [tree.expand(x) if at in rows.results else x for at, x in enumerate(results)]

"""A layer of experts as torch ops round grouped multiplications, where the fused one does not serve.

It has gradients, and takes any gating. Like the fused one, it never waits for the device.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from . import _checks


def layer(
    x: Tensor, ids: Tensor, gates: Tensor, count: int, run: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """The float32 sum over each token's choices, among `count` experts.

    `run` maps rows that are sorted by expert, and each expert's count of them, to float32 rows.
    """
    _checks.routing(x, ids, gates)
    choices = ids.flatten().long()
    is_absent = (choices < 0) | (choices >= count)
    # The counts must add up to the rows, so the first expert takes those whose result is not wanted.
    owners, order = choices.masked_fill(is_absent, 0).sort(stable=True)
    counts = owners.new_zeros(count).scatter_add_(0, owners, torch.ones_like(owners))
    tokens = order // max(ids.shape[-1], 1)
    rows = run(x.reshape(-1, x.shape[-1]).index_select(0, tokens), counts)
    terms = torch.empty_like(rows).index_copy_(0, order, rows).masked_fill_(is_absent[:, None], 0)
    terms = terms * gates.flatten().masked_fill(is_absent, 0)[:, None]
    return terms.view(*ids.shape, rows.shape[-1]).sum(-2)

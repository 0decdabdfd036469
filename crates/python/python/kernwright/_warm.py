"""Compiles a model's kernels before it serves."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ._modules import QuantizedModule

# One choice of kernel serves all the rows up to the next of so many sizes in each octave.
_SIZES_AN_OCTAVE = 4


@torch.no_grad()
def warm(model: nn.Module, *example: Any, tokens: int = 2048) -> None:
    """Compiles what the 4-bit modules of `model` need for any number of tokens up to `tokens`.

    It calls `model(*example)`, to see the types that each module is given, and then one module of each kind
    at a few dozen sizes. The kernels stay in the cache folder, for later processes too.
    """
    seen: dict[object, tuple[nn.Module, Sequence[Tensor]]] = {}

    def note(module: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> None:
        operands = [*given, *named.values()]
        # An embedding takes ids, and one kernel serves any number of them.
        if operands[0].is_floating_point():
            stored = [(x.shape, x.dtype) for x in (*module.parameters(), *module.buffers())]
            kind = (repr(module), *stored, *((x.dtype, x.device, x.shape[-1]) for x in operands))
            seen.setdefault(kind, (module, operands))

    modules = [module for module in model.modules() if isinstance(module, QuantizedModule)]
    hooks = [module.register_forward_pre_hook(note, with_kwargs=True) for module in modules]
    try:
        model(*example)
    finally:
        for hook in hooks:
            hook.remove()
    for module, operands in seen.values():
        for rows in _sizes(tokens):
            module(*(x.new_zeros(rows, x.shape[-1]) for x in operands))


def _sizes(most: int) -> list[int]:
    first_octave = range(1, 2 * _SIZES_AN_OCTAVE)
    return sorted({min(size << octave, most) for size in first_octave for octave in range(most.bit_length())})

"""Gives a torch op the reverse and forward derivatives that its operation defines.

`register_autograd` has no forward mode and fails under `torch.func`, and the compiler refuses an
`autograd.Function` that has one. So this is the op's kernel for the dispatcher's autograd keys, as torch's
own ops have, and it serves all three alike.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from ._operation import Operation

_C: Any = torch._C
_forward_ad: Any = forward_ad
_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMeta")
_LIBRARY = torch.library.Library("kernwright", "FRAGMENT")  # type: ignore[no-untyped-call]


class _Call(NamedTuple):
    """What the kernel knows of a call, beyond the op's arguments."""

    operation: type[Operation]
    build: Callable[[Sequence[Any]], Operation]
    redispatch: Callable[..., Any]
    has_reverse_mode: bool
    has_forward_mode: bool


def register(op: Any, operation: type[Operation], build: Callable[[Sequence[Any]], Operation]) -> None:
    """`build` makes the operation from the arguments of `op`."""
    # The class names the node in a graph, and so in errors and profiles.
    node: Any = type(operation.__name__, (_Node,), {})

    def kernel(keys: Any, *given: Any) -> Any:
        def redispatch(*arguments: Any) -> Any:
            with _C._AutoDispatchBelowAutograd():
                return op.redispatch(keys & _C._after_autograd_keyset, *arguments)

        if not are_differentiated(*given):
            return redispatch(*given)
        call = _Call(operation, build, redispatch, torch.is_grad_enabled(), _C._is_fwd_grad_enabled())
        with enable_single_level_autograd_function():
            return node.apply(*given, call)

    for key in _KEYS:
        _LIBRARY.impl(op, kernel, key, with_keyset=True)  # type: ignore[no-untyped-call]


def are_differentiated(*operands: object) -> bool:
    """Whether a derivative may be asked of work on `operands`. Under a transform, they need not show it."""
    return (
        forward_ad._current_level >= 0
        or _C._are_functorch_transforms_active()
        or (torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in operands))
    )


class _Node(_SingleLevelFunction):
    """It takes the op's arguments, and then a `_Call`."""

    @staticmethod
    def forward(*inputs: Any) -> Any:
        *given, call = inputs
        # `apply` turns both modes off, but an outer transform of torch.func has yet to see the op.
        with (
            torch.set_grad_enabled(call.has_reverse_mode),
            _forward_ad._set_fwd_grad_enabled(call.has_forward_mode),
        ):
            return call.redispatch(*given)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        *given, call = inputs
        operation, kept = call.operation, call.build(given).kept()
        saved = [given[at] if operation.fields[at] in kept else None for at in operation.tensors]
        if operation.keeps_results:
            saved += [output] if operation.outputs == 1 else output
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.call, ctx.settings = call, [None if isinstance(x, Tensor) else x for x in given]

    @staticmethod
    def backward(ctx: Any, *of_results: Tensor) -> tuple[Tensor | None, ...]:
        work, results = _restored(ctx, ctx.saved_tensors)
        needed = [
            name for name, is_needed in zip(work.fields, ctx.needs_input_grad, strict=False) if is_needed
        ]
        # Some of torch's derivatives are zeros with no memory, which the direct path could not read.
        stored = [x.clone() if x._is_zerotensor() else x for x in of_results]
        with _C._DisableAutocast():
            gradients = work.gradients(results, stored, needed)
        found = [gradients[name] if name in needed else None for name in work.fields]
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))

    @staticmethod
    def jvp(ctx: Any, *of_inputs: Any) -> Any:
        # With forward mode left off, an outer `jvp` would take this one's derivative for zero.
        with _forward_ad._set_fwd_grad_enabled(True), _C._DisableAutocast():
            primals = [x if x is None else torch._unpack_dual(x, 0)[0] for x in ctx.saved_tensors]
            work, results = _restored(ctx, primals)
            tangents = work.tangents(results, dict(zip(work.fields, of_inputs, strict=False)))
        return tangents[0] if work.outputs == 1 else tuple(tangents)


def _restored(ctx: Any, saved: Sequence[Any]) -> tuple[Operation, Sequence[Tensor]]:
    positions = ctx.call.operation.tensors
    tensors = dict(zip(positions, saved, strict=False))
    work: Operation = ctx.call.build([tensors.get(at, x) for at, x in enumerate(ctx.settings)])
    return work, saved[len(positions) :]

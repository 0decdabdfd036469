"""Runs operations on torch tensors, and registers each as a custom op, `torch.ops.kernwright.*`.

Ordinary CUDA tensors go straight to `_cuda`, since the dispatcher would triple the cost of a call.
Everything else, and anything that a compiler or tracer may be watching, goes through the op. That has a
kernel for CUDA tensors, one that hands CPU tensors to `_numpy`, and one that only gives the results' shapes.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, strided
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _autograd, _checks, _cuda, _numpy
from ._cuda import Arguments
from ._operation import OPERATIONS, TORCH_OPS, Operation, TorchOp

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
# Those that our own kernel pads.
_COPIED_TYPES = (torch.float32, torch.float64)
# Such a tensor, from `autograd.grad(is_grads_batched=True)`, looks plain until its memory is asked for.
_is_legacy_batched = torch._C._functorch.is_legacy_batchedtensor
_LAUNCH = {operation: _cuda.launcher(operation) for operation in OPERATIONS}


def call(operation: type[Operation], device: str | None, *arguments: Any) -> Sequence[Tensor]:
    """The results of `operation`, whose fields are `arguments`."""
    if _is_direct(arguments[0], device) and (
        not operation.further_operands or _are_plain(operation, arguments)
    ):
        try:
            return _LAUNCH[operation](arguments)
        except Exception:
            # The plan refuses weights that are no tensors of its device, but cannot name them.
            _check(operation, device, arguments)
            if not any(isinstance(x, Tensor) and _is_legacy_batched(x) for x in arguments):
                raise
    if operation.is_batched and _are_sharded(arguments):
        from . import _sharded

        return _sharded.call(operation(*arguments), partial(call, operation, device))
    _check(operation, device, arguments)
    if operation.detaches:
        arguments = tuple(x.detach() if isinstance(x, Tensor) else x for x in arguments)
    op = _OPS[operation.name]
    results = op(*arguments, device) if operation.takes_where else op(*arguments)
    return [results] if operation.outputs == 1 else list(results)


def as_bytes(codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
    if codes.device != scales.device:
        raise ValueError(f"scales must be on {codes.device} with the codes, not on {scales.device}")
    # torch.jit cannot trace a change of type, even to the same one.
    codes, scales = (x if x.dtype is torch.uint8 else x.view(torch.uint8) for x in (codes, scales))
    return codes, scales


stack, broadcast, type_name = torch.stack, torch.broadcast_to, _checks.type_name


def float_type(given: Any) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, _checks.dtype(given, _checks.FLOATS, "dtype"))
    return dtype


def full_beside(x: Tensor, shape: tuple[int, ...], value: float) -> Tensor:
    return x.new_full(shape, value)


def float32_beside(x: Tensor, shape: tuple[int, ...], values: Any) -> Tensor:
    return x.new_empty(shape, dtype=torch.float32).copy_(torch.as_tensor(values).detach())


def corners(batch: Tensor, sizes: Sequence[Sequence[int]], starts: Sequence[int]) -> list[Tensor]:
    if not _is_direct(batch, None):
        return [batch[_numpy.corner(at, size, starts[at])] for at, size in enumerate(sizes)]
    # This takes a quarter of the time of indexing, which would outlast the factorisation of a list.
    steps, first, view = batch.stride(), batch.storage_offset(), batch.as_strided
    step, inner, leading = steps[0], steps[1:], batch.shape[1 : batch.ndim - len(sizes[0])]
    diagonal = sum(inner[len(leading) :])
    if leading:
        sizes = [(*leading, *size) for size in sizes]
    return [view(size, inner, first + at * step + starts[at] * diagonal) for at, size in enumerate(sizes)]


def padded(matrices: Sequence[Tensor], shape: Sequence[int], starts: Sequence[int]) -> Tensor:
    """One batch of `matrices`, which have one type and device, each padded to `shape` with zeros round it."""
    first = matrices[0]
    if first.dtype in _COPIED_TYPES and _is_direct(first, None) and not any(map(_is_special, matrices)):
        return _cuda.padded(matrices, starts, *shape)
    batch = first.new_zeros((len(matrices), *shape))
    for target, source in zip(corners(batch, [x.shape for x in matrices], starts), matrices, strict=True):
        target.copy_(source)
    return batch


def fill_diagonal(matrix: Tensor, value: float) -> None:
    matrix.diagonal().fill_(value)


def strides(x: Tensor) -> tuple[int, ...]:
    return x.stride()


def needs_gradient(*operands: object) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in operands)


are_differentiated = _autograd.are_differentiated


def scalar_operand(value: Any, beside: Tensor) -> Tensor | None:
    """A number as an operand of the results' type, if it has a gradient or varies in a compiled program."""
    if isinstance(value, Tensor):
        if not (are_differentiated(value) or is_dynamo_compiling()):
            return None
    elif (
        not is_dynamo_compiling()
        or value == 0
        or torch.fx.experimental.symbolic_shapes.has_static_value(value)
    ):
        return None
    worked = torch.promote_types(beside.dtype, torch.float32)
    # `new_full` would be compiled again for each value.
    scalar: Tensor = beside.new_ones((), dtype=worked) * value
    return scalar.to(worked)


def write(results: Sequence[Tensor], out: Sequence[Any]) -> None:
    """Copies `results` to `out` by torch's rules: a tensor is resized, and may be of a wider kind of type."""
    for x, target in zip(results, out, strict=True):
        if not isinstance(target, Tensor):
            raise _checks.mixed_libraries("the input", "a torch tensor", "out")
        if needs_gradient(x, target):
            raise RuntimeError("a call with out= has no gradient, but an argument needs one")
        if target.device != x.device:
            raise ValueError(f"out must be on {x.device} with the input, not on {target.device}")
        if (x.is_complex(), x.is_floating_point()) > (target.is_complex(), target.is_floating_point()):
            raise TypeError(f"out is {type_name(target.dtype)}, which cannot hold {type_name(x.dtype)}")
    for x, target in zip(results, out, strict=True):
        if target.shape != x.shape:
            if target.numel():
                warnings.warn(f"out was resized from {tuple(target.shape)} to {tuple(x.shape)}", stacklevel=4)
            target.resize_(x.shape)
        target.copy_(x)


def pad_rows(x: Tensor, rows: int) -> Tensor:
    return torch.nn.functional.pad(x, (0, 0, 0, rows)) if rows else x


def _is_direct(x: Tensor, device: str | None) -> bool:
    """Whether nothing would miss the op, going by the first operand."""
    return (
        not is_dynamo_compiling()
        and device is None
        and type(x) is Tensor
        and x.is_cuda
        and x.layout is strided
        and not ((x.requires_grad and torch.is_grad_enabled()) or x.is_neg() or x.is_conj() or x.is_nested)
        and forward_ad._current_level < 0
        and not _len_torch_dispatch_stack()
        and not _are_functorch_transforms_active()
        and not _is_tracing()
    )


def _is_special(x: Tensor) -> bool:
    """Whether a real tensor is not direct, though another on its device is."""
    is_strange = type(x) is not Tensor or x.layout is not strided or x.is_neg()
    return is_strange or (x.requires_grad and torch.is_grad_enabled())


def _are_plain(operation: type[Operation], arguments: Arguments) -> bool:
    """What `_is_direct` asks of a tensor itself, for the further operands. A parameter will do."""
    for at in operation.further_operands:
        x = arguments[at]
        if x is None and at in operation.optional:
            continue
        if type(x) not in _PLAIN_TYPES or x.layout is not strided:
            return False
        if (x.requires_grad and torch.is_grad_enabled()) or x.is_neg() or x.is_conj() or x.is_nested:
            return False
    return True


def _are_sharded(arguments: Arguments) -> bool:
    # The compiler would watch all of `sys.modules` for a look at that, so the class is known by its name.
    return any(isinstance(x, Tensor) and type(x).__name__ == "DTensor" for x in arguments)


def _check(operation: type[Operation], device: str | None, arguments: Arguments) -> None:
    """Checks where and how the tensors are stored, and that no gradient is lost."""
    first, first_name = arguments[0], operation.fields[0]
    for at in operation.tensors:
        x, name = arguments[at], operation.fields[at]
        if x is None and at in operation.optional:
            continue
        if not isinstance(x, Tensor):
            raise _checks.mixed_libraries(first_name, "a torch tensor", name)
        if x.layout is not strided or x.is_nested:
            raise TypeError(f"{name} must be a dense tensor")
        if x.device.type not in ("cpu", "cuda", "meta"):
            raise ValueError(f"{name} must be on a cuda or cpu device, not {x.device}")
        if device is not None and x.is_cuda:
            raise ValueError(f"`device` is for host data, but {name} is on {x.device}")
        if x.device != first.device and at in operation.packed:
            raise ValueError(f"{first_name} must be on {x.device} with the weights, not on {first.device}")
        if x.device != first.device:
            raise ValueError(f"{name} must be on {first.device} with {first_name}, not on {x.device}")
        if name in operation.differentiable or operation.detaches:
            continue
        if needs_gradient(x) or (forward_ad._current_level >= 0 and _has_tangent(x)):
            raise RuntimeError(
                f"{name} needs a gradient, which this operation does not have; "
                f"pass {name}.detach(), or call it under torch.no_grad()"
            )


def _has_tangent(x: Tensor) -> bool:
    unpack: Any = forward_ad.unpack_dual
    return unpack(x).tangent is not None


def _array(x: Tensor) -> NDArray[Any]:
    x = x.detach().resolve_conj()
    return x.view(torch.int16).numpy().view("bfloat16") if x.dtype == torch.bfloat16 else x.numpy()


def _tensor(x: NDArray[Any]) -> Tensor:
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16).detach()
    return torch.from_numpy(x)


def _compute(work: Operation, where: str | None) -> Sequence[Tensor]:
    arguments = work.arguments()
    if arguments[0].is_cuda:
        return _LAUNCH[type(work)](arguments)
    arrays = _numpy.call(type(work), where, *(_array(x) if isinstance(x, Tensor) else x for x in arguments))
    return [
        _empty(arguments[0], _cuda.layout(like)).copy_(x) if like.column_major else x
        for x, like in zip(map(_tensor, arrays), work.results(), strict=True)
    ]


def _describe(work: Operation, where: str | None) -> Sequence[Tensor]:
    return [_empty(work.arguments()[0], _cuda.layout(like)) for like in work.results()]


def _empty(beside: Tensor, layout: _cuda.Layout) -> Tensor:
    shape, strides, dtype = layout
    return beside.new_empty_strided(shape, strides, dtype=dtype)


def _build(op: TorchOp, given: Sequence[Any]) -> Operation:
    arguments = given[:-1] if op.takes_where else given
    return op.build(*(tuple(x) if isinstance(x, list) else x for x in arguments))


def _kernel(op: TorchOp, give: Callable[[Operation, str | None], Sequence[Tensor]]) -> Callable[..., Any]:
    """`give`, with the arguments and results of the op's schema."""
    returns = op.schema.rpartition(" -> ")[2]

    def kernel(*given: Any) -> Any:
        results = give(_build(op, given), given[-1] if op.takes_where else None)
        return results[0] if returns == "Tensor" else results if returns == "Tensor[]" else tuple(results)

    return kernel


def _mapped(operation: type[Operation], info: Any, axes: Sequence[Any], *given: Any) -> tuple[Any, int]:
    """The vmap rule of a batched operation: the mapped axis becomes the first of the leading ones."""
    where, arguments = given[-1], list(given[:-1])
    members = arguments.copy()
    for at in operation.tensors:
        if (x := given[at]) is not None:
            arguments[at] = (
                x.expand(info.batch_size, *x.shape) if axes[at] is None else x.movedim(axes[at], 0)
            )
            members[at] = torch.empty(arguments[at].shape[1:], dtype=x.dtype, device="meta")
    # Vectors must not pass for a matrix once they are stacked.
    operation(*members).results()
    results = call(operation, where, *arguments)
    return results[0] if operation.outputs == 1 else tuple(results), 0


def _register(name: str, op: TorchOp) -> Callable[..., Any]:
    definition = torch.library.custom_op(
        f"kernwright::{name}",
        _kernel(op, _compute),
        mutates_args=(),
        device_types=("cpu", "cuda"),
        schema=op.schema,
    )
    definition.register_fake(_kernel(op, _describe))
    overload: Callable[..., Any] = getattr(torch.ops.kernwright, name).default
    for operation in OPERATIONS:
        if operation is op.build and operation.differentiable:
            _autograd.register(overload, operation, partial(_build, op))
        if operation is op.build and operation.is_batched:
            definition.register_vmap(partial(_mapped, operation))
    return overload


_OPS = {name: _register(name, op) for name, op in TORCH_OPS.items()}

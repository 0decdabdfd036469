"""What the operations on batches of dense matrices share. Their operands have the same leading axes."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks, _native
from ._arrays import library
from ._numpy import flat
from ._operation import Batch, Gpu, NeedsCopy, Operation, Result

# The types that work is done in, and those that are widened to float32 first.
WORKED = ("float32", "float64", "complex64", "complex128")
NARROW = ("bfloat16", "float16")
ANY_FLOAT = (*WORKED, *NARROW)
REAL_FLOAT = ("float32", "float64", *NARROW)


class Dense(Operation):
    """An operation that the native module describes once, for host data and for tensors alike.

    Any optional operands come after the others.
    """

    # A plan may own a CUDA graph, where other operations' are a few hundred bytes.
    plans_kept = 256
    walks_strides = True
    is_batched = True

    def native(self) -> _native.Dense:
        """Its description, from the `batch` or `vectors` of each operand."""
        raise NotImplementedError

    def on_host(self, device: str | None) -> list[NDArray[Any]]:
        native, arguments = self.native(), self.arguments()
        given = [arguments[at] for at in self.tensors if arguments[at] is not None]
        shared = zip(given, native.shared(), strict=True)
        arrays = [x[(0,) * (x.ndim - 2)] if is_shared else x for x, is_shared in shared]
        return native.perform([flat(x).view(np.uint8) for x in arrays], device)

    def plan(self, gpu: Gpu) -> _native.Plan:
        return self.native().plan(gpu, len(self.tensors))


def check(a: Any, allowed: Sequence[str], name: str = "a") -> str:
    """Checks the first operand, and returns the type of the results."""
    dtype = _checks.dtype(a.dtype, allowed, name)
    if a.ndim < 2:
        raise ValueError(f"{name} must have shape (..., m, n), not {tuple(a.shape)}")
    return "float32" if dtype in NARROW else dtype


def check_beside(a: Any, x: Any, name: str, *, axes: int) -> None:
    """Checks that `x` has the type and the leading axes of `a`, and so many `axes` after them."""
    _checks.dtype(x.dtype, [_checks.type_name(a.dtype)], f"like a, {name}")
    if x.ndim != a.ndim - 2 + axes or x.shape[: a.ndim - 2] != a.shape[:-2]:
        raise ValueError(f"{name} of shape {tuple(x.shape)} does not go with a of shape {tuple(a.shape)}")


def broadcast(*operands: Any) -> Sequence[Any]:
    """Views of matrices with the same leading axes. Others are passed on, for the operation to refuse."""
    module = library(operands[0], "a")
    if any(library(x, "every operand") is not module or x.ndim < 2 for x in operands):
        return operands
    leading = operands[0].shape[:-2]
    if all(x.shape[:-2] == leading for x in operands):
        return operands
    leading = np.broadcast_shapes(*(x.shape[:-2] for x in operands))
    return [module.broadcast(x, (*leading, *x.shape[-2:])) for x in operands]


def is_complex(x: Any) -> bool:
    return _checks.type_name(x.dtype).startswith("complex")


def real_parts(x: Any) -> Any:
    return x.real if is_complex(x) else x


def least(m: Any, n: Any) -> Any:
    """The lesser of two sizes. Comparing symbolic ones would tie a compiled program to their order."""
    return min(m, n) if isinstance(m, int) and isinstance(n, int) else sys.modules["torch"].sym_min(m, n)


def matrices(leading: Sequence[int], rows: int, columns: int, dtype: str) -> Result:
    """A result that holds matrices. Those of a tensor are column-major, as torch's own are."""
    return Result((*leading, rows, columns), dtype, column_major=True)


def identity(beside: Any, rows: int, columns: int) -> Any:
    """A matrix with ones on its diagonal for each one of the tensor `beside`. They share their memory."""
    one = sys.modules["torch"].eye(rows, columns, dtype=beside.dtype, device=beside.device)
    return one.expand(*beside.shape[:-2], rows, columns)


def padded(x: Any, *, columns: int) -> Any:
    """The tensor `x`, with zeros to its right up to so many `columns`."""
    return sys.modules["torch"].nn.functional.pad(x, (0, columns - x.shape[-1]))


def batch(x: Any) -> Batch:
    """Matrices (..., m, n). One stride must walk a tensor's leading axes.

    An array is passed in C order, or as one matrix if it repeats that.
    """
    *leading, m, n = x.shape
    dtype = _checks.type_name(x.dtype)
    if isinstance(x, np.ndarray):
        steps = [stride for extent, stride in zip(leading, x.strides, strict=False) if extent > 1]
        is_shared = steps and not any(steps)
        return Batch(dtype, (math.prod(leading), m, n), (0 if is_shared else m * n, n, 1))
    *leading_strides, row_stride, column_stride = x.stride()
    step, count = 0, 1
    for extent, stride in zip(reversed(leading), reversed(leading_strides), strict=True):
        if count == 1:
            step = stride
        elif extent > 1 and stride != step * count and all(x.shape):
            raise NeedsCopy
        count *= extent
    return Batch(dtype, (count, m, n), (step, row_stride, column_stride))


def vectors(x: Any) -> Batch:
    """Vectors (..., n), as matrices of one row. They must have no gaps."""
    if not isinstance(x, np.ndarray) and not x.is_contiguous():
        raise NeedsCopy
    *leading, n = x.shape
    return Batch(_checks.type_name(x.dtype), (math.prod(leading), 1, n), (n, n, 1))

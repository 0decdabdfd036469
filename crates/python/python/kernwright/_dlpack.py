"""Runs operations on the arrays of other libraries, such as CuPy's and JAX's.

They are shared with torch by DLPack, which orders the two libraries' streams. torch allocates the results,
and they are shared back in the same way.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from . import _numpy, _torch
from ._operation import Operation


class Library:
    """The functions of `_numpy` and `_torch`, for the arrays of one namespace."""

    def __init__(self, namespace: Any) -> None:
        self._namespace = namespace

    def call(self, operation: type[Operation], device: str | None, *arguments: Any) -> list[Any]:
        shared = list(arguments)
        for at in operation.tensors:
            if shared[at] is not None:
                shared[at] = self._tensor(shared[at], operation.fields[at])
        # Not every library takes other strides.
        results = [x.contiguous() for x in _torch.call(operation, device, *shared)]
        if results[0].is_cuda:
            # DLPack cannot tell a library to hold on to an operand's memory until our stream has read it.
            torch.cuda.current_stream(results[0].device).synchronize()
        return [self._namespace.from_dlpack(x) for x in results]

    def as_bytes(self, codes: Any, scales: Any) -> tuple[Any, Any]:
        return codes.view(np.uint8), scales.view(np.uint8)

    def stack(self, arrays: Sequence[Any]) -> Any:
        return self._namespace.stack(arrays)

    def broadcast(self, x: Any, shape: tuple[int, ...]) -> "_View":
        """JAX's own would be a copy."""
        return _View(self._tensor(x, "every operand").broadcast_to(shape))

    def float_type(self, given: Any) -> torch.dtype:
        return _torch.float_type(self.type_name(given))

    def type_name(self, dtype: Any) -> str:
        return str(np.dtype(dtype).name)

    def full_beside(self, x: Any, shape: tuple[int, ...], value: float) -> "_View":
        return _View(self._tensor(x, "a").new_full(shape, value))

    def float32_beside(self, x: Any, shape: tuple[int, ...], values: Any) -> Any:
        return self._namespace.full(shape, values, dtype=np.float32)

    corners = staticmethod(_numpy.corners)
    is_dynamo_compiling = staticmethod(_numpy.is_dynamo_compiling)

    def strides(self, x: Any) -> tuple[int, ...]:
        return self._tensor(x, "a").stride()

    def needs_gradient(self, *operands: object) -> bool:
        return False

    are_differentiated = needs_gradient

    def scalar_operand(self, value: Any, beside: Any) -> None:
        return None

    def write(self, results: Sequence[Any], out: Sequence[Any]) -> None:
        raise TypeError("out= is for torch tensors and NumPy arrays")

    def padded(self, matrices: Sequence[Any], shape: Sequence[int], starts: Sequence[int]) -> Any:
        margins = [
            [(start, whole - own - start) for own, whole in zip(x.shape, shape, strict=True)]
            for x, start in zip(matrices, starts, strict=True)
        ]
        return self.stack(list(map(self._namespace.pad, matrices, margins)))

    def pad_rows(self, x: Any, rows: int) -> Any:
        return self._namespace.pad(x, ((0, 0), (0, rows), (0, 0))) if rows else x

    def _tensor(self, x: Any, name: str) -> Tensor:
        if isinstance(x, _View):
            return x.tensor
        if not hasattr(x, "__dlpack__") or namespace_of(x) is not self._namespace:
            raise TypeError(f"like the first operand, {name} must be an array of {self._namespace.__name__}")
        # torch has no negative strides.
        is_reversed = any(stride < 0 for stride in getattr(x, "strides", ()))
        return from_dlpack(x.copy() if is_reversed else x)


class _View:
    """An operand that was made here, and so is a tensor already."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape = tensor, tuple(tensor.shape)


_LIBRARIES: dict[Any, Library] = {}


def namespace_of(array: Any) -> Any:
    """The array API's namespace for `array`, or else the package of its class."""
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    return sys.modules[type(array).__module__.partition(".")[0]]


def library(array: Any, name: str) -> Library:
    """What serves `array`, which has `__dlpack__`."""
    namespace = namespace_of(array)
    if not hasattr(namespace, "from_dlpack"):
        raise TypeError(
            f"{name} is of {namespace.__name__}, which has no from_dlpack to take the results; "
            f"pass from_dlpack({name})"
        )
    return _LIBRARIES.setdefault(namespace, Library(namespace))

"""Finds the module that serves an array: `_numpy`, `_torch` or `_dlpack`, which have the same functions."""

import sys
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _numpy

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", NDArray[Any], "torch.Tensor")

# `_torch` and torch.Tensor, once the program uses them. Even a repeated import would be a tenth of a call.
_torch: Any = None
_tensor: type | None = None


def torch_library() -> Any:
    """`_torch`, whose import registers the ops."""
    global _torch, _tensor
    import torch

    import kernwright._torch

    if not torch.compiler.is_compiling():
        _torch = kernwright._torch
        _tensor = torch.Tensor
    return kernwright._torch


def library(array: object, name: str) -> Any:
    """The module that serves `array`, which errors call `name`."""
    if type(array) is _tensor:
        return _torch
    if _tensor is not None and isinstance(array, _tensor):
        return _torch
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return torch_library()
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        return _numpy
    if hasattr(array, "__dlpack__") and not isinstance(array, np.ndarray):
        from . import _dlpack

        return _dlpack.library(array, name)
    raise TypeError(
        f"{name} must be a DLPack array, a torch.Tensor or a numpy.ndarray, not {type(array).__name__}"
    )


def written(results: Any, out: Any) -> Any:
    """Copies one result, or a tuple of them, to `out`. It returns the same kind of thing, made of `out`."""
    if isinstance(results, list):
        raise TypeError("a list of matrices takes no out=")
    if not isinstance(results, tuple):
        library(results, "the result").write([results], [out])
        return out
    if not isinstance(out, list | tuple) or len(out) != len(results):
        raise TypeError(f"out must be a tuple of {len(results)}")
    library(results[0], "the result").write(results, out)
    return type(results)(*out) if hasattr(results, "_make") else type(results)(out)

"""Finds the module that serves an array: `_numpy` or `_torch`, which have the same functions."""

import sys
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _checks, _numpy

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", NDArray[Any], "torch.Tensor")


# That module sets this, since even a repeated import would be a tenth of a call.
_torch: Any = None


def library(array: object, name: str) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        if _torch is not None:
            return _torch
        import kernwright._torch

        return kernwright._torch
    if isinstance(array, np.ndarray) and not isinstance(array, np.ma.MaskedArray):
        return _numpy
    hint = "; torch.from_dlpack shares it with no copy" if hasattr(array, "__cuda_array_interface__") else ""
    raise TypeError(f"{name} must be a torch.Tensor or a numpy.ndarray, not {type(array).__name__}{hint}")


def as_bytes(codes: Array, scales: Array) -> tuple[Any, Array, Array]:
    """Their module, and both as uint8."""
    module = library(codes, "codes")
    if library(scales, "scales") is not module:
        raise TypeError("codes and scales must both be torch tensors, or both NumPy arrays")
    _checks.dtype(codes.dtype, ["uint8", "float4_e2m1fn_x2"], "codes")
    _checks.dtype(scales.dtype, ["uint8", "float8_e8m0fnu"], "scales")
    codes, scales = module.as_bytes(codes, scales)
    return module, codes, scales

"""A decoded copy of quantised weights that refuses writes, which would otherwise be lost in silence."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

REFUSAL = (
    "the weight of a quantised module is a decoded copy, so a change to it would be lost; "
    "to merge an adapter or to edit weights, call kernwright.torch.dequantize(model) first"
)

_is_alias_of: Callable[[Tensor, Tensor], bool] = vars(torch._C)["_is_alias_of"]
_IN_PLACE_OPERATORS = ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__")


class ReadOnly(Tensor):
    """Its views and its `data` are read-only too. Any other result is an ordinary tensor."""

    owner: object = None
    """The module whose weight it is."""
    # transformers' initialisers then pass it by.
    _is_hf_initialized = True

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # The functions of torch.nn.init pass their tensor by name.
        first = args[0] if args else kwargs.get("tensor")
        if isinstance(kwargs.get("out"), cls) or (isinstance(first, cls) and _writes(func.__name__, args)):
            raise RuntimeError(REFUSAL)
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **kwargs)
            is_view = isinstance(first, cls) and type(result) is Tensor and _is_alias_of(result, first)
        return result.as_subclass(cls) if is_view else result


def _writes(name: str, args: Sequence[Any]) -> bool:
    if name == "__set__":
        return isinstance(args[1], Tensor)
    is_in_place_method = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return is_in_place_method or name in _IN_PLACE_OPERATORS

"""Modules for PyTorch."""

from collections.abc import Callable
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor, nn

from . import _checks, _native, _torch, mxfp4
from ._checks import BLOCK
from ._ops.mxfp4_convert import ConvertOp
from ._ops.mxfp4_matmul import MatmulOp

__all__ = ["Linear"]

_KEYS = ("weight_blocks", "weight_scales")


class Linear(nn.Module):
    """A `torch.nn.Linear` for inference, with MXFP4 weights.

    The input is rounded to bfloat16 unless it is float16, and with `activations` "mxfp4" it is then
    quantised by `rule`. The output has the input's type. `state_dict` and pickles hold plain MXFP4, under
    the names that `kernwright quantize` gives a Linear's weight: `weight_blocks` and `weight_scales`.
    """

    _codes: Tensor
    _scales: Tensor
    _like: Tensor
    bias: nn.Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        activations: Literal["bf16", "mxfp4"] = "bf16",
        rule: mxfp4.Rule = "even",
    ) -> None:
        """One whose weights and bias are zero, to load a `state_dict` into."""
        super().__init__()
        if activations not in ("bf16", "mxfp4"):
            raise ValueError(f"activations must be bf16 or mxfp4, not {activations!r}")
        if rule not in get_args(mxfp4.Rule):
            raise ValueError(f"rule must be one of {get_args(mxfp4.Rule)}, not {rule!r}")
        self.in_features, self.out_features = in_features, out_features
        self.activations, self.rule = activations, rule
        for name, size in zip(("_codes", "_scales"), _native.sizes(self._format("prepacked")), strict=True):
            self.register_buffer(name, torch.zeros(size, dtype=torch.uint8, device=device), persistent=False)
        # It holds nothing, and follows `.to(dtype)` for the sake of `weight`.
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)
        zeros = torch.zeros(out_features, device=device, dtype=dtype)
        self.register_parameter("bias", nn.Parameter(zeros, requires_grad=False) if bias else None)

    @classmethod
    def from_linear(
        cls, linear: nn.Linear, *, activations: Literal["bf16", "mxfp4"] = "bf16", rule: mxfp4.Rule = "even"
    ) -> Self:
        """Quantises the weight of `linear` by `rule`, and copies its bias."""
        if not isinstance(linear, nn.Linear):
            raise TypeError(
                f"a torch.nn.Linear is needed, not a {type(linear).__name__}, whose weight may lie otherwise"
            )
        weight, bias = linear.weight, linear.bias
        n, k = weight.shape
        layer = cls(k, n, bias is not None, weight.device, weight.dtype, activations=activations, rule=rule)
        state = dict(zip(_KEYS, mxfp4.quantize(weight, rule=rule), strict=True))
        layer.load_state_dict(state if bias is None else state | {"bias": bias})
        return layer.train(linear.training)

    @property
    def weight(self) -> Tensor:
        """A decoded copy, for modules that read their children's weights. It is made anew each time."""
        return mxfp4.dequantize(*self._plain()).to(self._like.dtype)

    def forward(self, x: Tensor) -> Tensor:
        """Maps (..., in_features) to (..., out_features)."""
        _checks.dtype(x.dtype, (*_checks.FLOATS, "float64"), "the input")
        if x.dtype is not torch.float64 and not x.is_meta and torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        is_half = x.dtype is torch.float16 and self.activations == "bf16"
        a, activations = (x, "f16") if is_half else (x.to(torch.bfloat16), self.activations)
        settings = (*self._format("prepacked"), activations, self.rule, False)
        y = _torch.call(MatmulOp, None, a, self._codes, self._scales, *settings)[0].to(x.dtype)
        return y if self.bias is None else y.add_(self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, activations={self.activations}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        if fn(self._scales[:0]).dtype is not torch.uint8:
            raise TypeError("`type` would convert the packed weights too; use `to`")
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _format(self, layout: str) -> tuple[int, int, str]:
        return self.out_features, self.in_features, layout

    def _plain(self) -> tuple[Tensor, Tensor]:
        stored = (self._codes, self._scales, *self._format("prepacked"))
        codes, scales = _torch.call(ConvertOp, None, *stored, "plain")
        shape = (self.out_features, self.in_features // BLOCK)
        return codes.view(*shape, BLOCK // 2), scales.view(shape)

    def _prepacked(self, codes: Tensor, scales: Tensor) -> tuple[Tensor, Tensor]:
        weights = mxfp4.Weights(codes, scales)
        if weights.shape != (self.out_features, self.in_features):
            raise ValueError(f"they are {weights.shape}, not {(self.out_features, self.in_features)}")
        return weights._codes, weights._scales

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        destination.update(zip((prefix + key for key in _KEYS), self._plain(), strict=True))
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        keys = [prefix + key for key in _KEYS]
        rest = {key: value for key, value in state_dict.items() if key not in keys}
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        if missing := [key for key in keys if key not in state_dict]:
            missing_keys.extend(missing)
            return
        try:
            codes, scales = self._prepacked(*(state_dict[key] for key in keys))
        except (TypeError, ValueError) as error:
            error_msgs.append(f"{keys[0]} and {keys[1]} do not fit: {error}")
            return
        if local_metadata.get("assign_to_params_buffers"):
            self._codes, self._scales = codes, scales
            self._like = codes.new_empty(0, dtype=self._like.dtype)
        else:
            # A captured graph refers to this memory.
            self._codes.copy_(codes)
            self._scales.copy_(scales)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        codes, scales = self._plain()
        return state | {"_buffers": state["_buffers"] | {"_codes": codes, "_scales": scales}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._codes, self._scales = self._prepacked(self._codes, self._scales)

"""How the modules of `kernwright.torch` hold their MXFP4 matrices.

A matrix `X` is the two uint8 tensors `X_blocks` and `X_scales`, which are buffers or frozen parameters. Their
shape tells their layout, so that whatever a loader or an offloading hook assigns is read rightly:

    plain      (..., N, K/32, 16) and (..., N, K/32)   in a state_dict or a pickle, and on the meta device
    prepacked  flat                                    the fastest to multiply by
"""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

import torch
from torch import Tensor, nn

from . import _checks, _native, _stacks, _torch, mxfp4
from ._arrays import as_bytes
from ._checks import BLOCK
from ._ops.mxfp4_convert import ConvertOp

Activations: TypeAlias = Literal["bf16", "fp8", "mxfp4"]
Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = tuple[Tensor, Tensor]


def keys(matrix: str) -> tuple[str, str]:
    """The names of a matrix's codes and scales."""
    return f"{matrix}_blocks", f"{matrix}_scales"


def plain_shapes(shape: Shape) -> tuple[Shape, Shape]:
    """Those of the codes and scales of values of `shape`."""
    scales = (*shape[:-1], shape[-1] // BLOCK)
    return (*scales, BLOCK // 2), scales


def stored(matrix: str, part: int) -> Any:
    """The attribute for one of the `keys` of `matrix`."""
    key = keys(matrix)[part]

    def get(module: "QuantizedModule") -> Tensor:
        x = module._buffers[key] if key in module._buffers else module._parameters.get(key)
        if x is None:
            raise AttributeError(key)
        # An offloading hook moves the tensor to the meta device, then compares its shape with the state's.
        return x.new_empty(plain_shapes(module._shapes[matrix])[part]) if x.is_meta and x.ndim == 1 else x

    return property(get)


class QuantizedModule(nn.Module):
    """A module with MXFP4 matrices."""

    # The shape of each one's values, by name.
    _shapes: dict[str, Shape]
    # It holds nothing, and follows `.to(dtype)` for the sake of decoded copies.
    _like: Tensor
    _prepacks: ClassVar[bool] = True

    def __init__(self, shapes: dict[str, Shape], device: Any, dtype: torch.dtype | None) -> None:
        """One whose matrices are zero."""
        # A subclass may also be an nn.Linear, whose own `__init__` would allocate a whole weight.
        nn.Module.__init__(self)
        self._shapes = shapes
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)
        is_prepacked = self._prepacks and not self._like.is_meta
        for matrix, shape in shapes.items():
            *experts, n, k = shape
            sizes = _native.sizes((experts[0] * _stacks.padded(n) if experts else n, k, "prepacked"))
            for key, size, plain in zip(keys(matrix), sizes, plain_shapes(shape), strict=True):
                self._buffers[key] = self._like.new_zeros(size if is_prepacked else plain, dtype=torch.uint8)

    def reset_parameters(self) -> None:
        """Changes nothing, since quantised weights are loaded and never drawn at random."""

    def _add_bias(self, name: str, shape: Shape, is_present: bool) -> None:
        zeros = nn.Parameter(self._like.new_zeros(shape), requires_grad=False) if is_present else None
        self.register_parameter(name, zeros)

    def _held(self, matrix: str) -> Pair:
        codes, scales = keys(matrix)
        return getattr(self, codes), getattr(self, scales)

    def _hold(self, matrix: str, pair: Pair) -> None:
        for key, x in zip(keys(matrix), pair, strict=True):
            setattr(self, key, nn.Parameter(x, requires_grad=False) if key in self._parameters else x)

    def _hold_as_parameters(self) -> None:
        """accelerate offloads parameters, but leaves buffers on the GPU unless it is told otherwise."""
        for key in self._keys():
            self._parameters[key] = nn.Parameter(getattr(self, key), requires_grad=False)
            del self._buffers[key]

    def _keys(self) -> Iterator[str]:
        return (key for matrix in self._shapes for key in keys(matrix))

    def _plain(self, matrix: str) -> Pair:
        (codes, scales), shape = self._held(matrix), self._shapes[matrix]
        if codes.ndim == 1 and len(shape) == 2:
            codes, scales = _torch.call(ConvertOp, None, codes, scales, *shape, "prepacked", "plain")
        elif codes.ndim == 1:
            codes, scales = _stacks.unpack((shape[0], shape[1], shape[2]), codes, scales)
        return _shaped(shape, codes.detach(), scales.detach())

    def _prepack(self) -> None:
        for matrix, shape in self._shapes.items():
            codes, scales = self._held(matrix)
            if self._prepacks and codes.ndim > 1 and not codes.is_meta:
                self._hold(matrix, _prepacked(shape, codes, scales))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        scales = self._held(next(iter(self._shapes)))[1]
        if fn(scales[:0]).dtype is not torch.uint8:
            raise TypeError("`type` would convert the packed weights too; use `to`")
        was_meta = scales.is_meta
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if was_meta:
            self._prepack()
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for matrix in self._shapes:
            if self._held(matrix)[0].ndim == 1 or self._held(matrix)[0].is_meta:
                destination.update(zip(keys(prefix + matrix), self._plain(matrix), strict=True))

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
        """Puts the state in the layout that is held. torch then copies it into memory that graphs may use."""
        state, assigns = dict(state_dict), local_metadata.get("assign_to_params_buffers")
        for matrix, shape in self._shapes.items():
            names = keys(prefix + matrix)
            codes, scales = (state.pop(name, None) for name in names)
            if codes is None or scales is None:
                continue
            try:
                pair = _checked(shape, codes, scales)
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{names[0]} and {names[1]} do not fit: {error}")
                continue
            if assigns:
                pair = _prepacked(shape, *pair) if self._prepacks else pair
                self._hold(matrix, pair)
                self._like = codes.new_empty(0, dtype=self._like.dtype)
            elif self._held(matrix)[0].ndim == 1:
                pair = _prepacked(shape, *pair)
            state.update(zip(names, pair, strict=True))
        super()._load_from_state_dict(
            state, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        buffers, parameters = dict(self._buffers), dict(self._parameters)
        for matrix in self._shapes:
            for key, x in zip(keys(matrix), self._plain(matrix), strict=True):
                if key in buffers:
                    buffers[key] = x
                else:
                    parameters[key] = nn.Parameter(x, requires_grad=False)
        return state | {"_buffers": buffers, "_parameters": parameters}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._prepack()


def _shaped(shape: Shape, codes: Tensor, scales: Tensor) -> Pair:
    codes_shape, scales_shape = plain_shapes(shape)
    return codes.reshape(codes_shape).contiguous(), scales.reshape(scales_shape).contiguous()


def _checked(shape: Shape, codes: Tensor, scales: Tensor) -> Pair:
    _, codes, scales = as_bytes(codes, scales)
    _checks.plain(codes, scales)
    if (found := (*scales.shape[:-1], scales.shape[-1] * BLOCK)) != shape:
        raise ValueError(f"they are {found}, not {shape}")
    return _shaped(shape, codes, scales)


def _prepacked(shape: Shape, codes: Tensor, scales: Tensor) -> Pair:
    if len(shape) == 3:
        return _stacks.prepack((shape[0], shape[1], shape[2]), codes, scales)
    codes, scales = _torch.call(ConvertOp, None, codes, scales, *shape, "plain", "prepacked")
    return codes, scales


def check_settings(activations: str, rule: str) -> None:
    if activations not in get_args(Activations):
        raise ValueError(f"activations must be {' or '.join(get_args(Activations))}, not {activations!r}")
    if rule not in get_args(mxfp4.Rule):
        raise ValueError(f"rule must be one of {get_args(mxfp4.Rule)}, not {rule!r}")


def narrowed(
    x: Tensor, activations: Activations
) -> tuple[Tensor, Literal["bf16", "f16", "fp8", "mxfp4"], torch.dtype]:
    """A module's input as the kernels take it, their `activations`, and the type of the module's output."""
    if x.dtype not in _INPUT_TYPES:
        _checks.dtype(x.dtype, (*_checks.FLOATS, "float64"), "the input")
    if x.dtype is not torch.float64 and not x.is_meta and torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    if x.dtype is torch.float16 and activations == "bf16":
        return x, "f16", x.dtype
    return x.to(torch.bfloat16), activations, x.dtype


_INPUT_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)

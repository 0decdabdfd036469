"""How the modules of `kernwright.torch` hold their 4-bit matrices.

A matrix `X` is the two uint8 tensors `X_blocks` and `X_scales`, which are buffers or frozen parameters. Their
shape tells their layout, so that whatever a loader or an offloading hook assigns is read rightly:

    plain      (..., N, K/32, 16) and (..., N, K/32)   in a state_dict or a pickle, and on the meta device
    prepacked  flat                                    the fastest to multiply by

NVFP4 has K/16 and 8 there, and in both layouts a third tensor: `X_tensor_scales` (..., N), always in float32.
"""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

import torch
from torch import Tensor, nn

from . import _checks, _native, _plain, _stacks, _torch, mxfp4
from ._checks import SPANS
from ._ops.mxfp4_convert import CONVERT
from ._plain import Format, Parts

# A module takes "f16" by itself, for an input of that type.
Activations: TypeAlias = Literal["bf16", "fp8", "mxfp4", "nvfp4"]
Shape: TypeAlias = tuple[int, ...]

_PARTS = ("blocks", "scales", "tensor_scales")
_INPUT_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


def keys(matrix: str, format: Format) -> list[str]:
    """The names of a matrix's parts."""
    return [f"{matrix}_{part}" for part in (_PARTS if format == "nvfp4" else _PARTS[:2])]


def plain_shapes(shape: Shape, format: Format) -> list[Shape]:
    """Those of the parts of values of `shape`."""
    scales = (*shape[:-1], shape[-1] // SPANS[format])
    return [(*scales, SPANS[format] // 2), scales, *([shape[:-1]] if format == "nvfp4" else [])]


def stored(matrix: str, part: str) -> Any:
    """The attribute for one of the `keys` of `matrix`."""
    key, at = f"{matrix}_{part}", _PARTS.index(part)

    def get(module: "QuantizedModule") -> Tensor:
        x = module._buffers[key] if key in module._buffers else module._parameters.get(key)
        if x is None:
            raise AttributeError(key)
        # An offloading hook moves the tensor to the meta device, then compares its shape with the state's.
        if x.is_meta and x.ndim == 1:
            return x.new_empty(plain_shapes(module._shapes[matrix], module.format)[at])
        return x

    return property(get)


class QuantizedModule(nn.Module):
    """A module with 4-bit matrices."""

    format: Format = "mxfp4"

    # The shape of each one's values, by name.
    _shapes: dict[str, Shape]
    # It holds nothing, and follows `.to(dtype)` for the sake of decoded copies.
    _like: Tensor
    _prepacks: ClassVar[bool] = True

    def __init__(
        self, shapes: dict[str, Shape], format: Format, device: Any, dtype: torch.dtype | None
    ) -> None:
        """One whose matrices are zero."""
        # A subclass may also be an nn.Linear, whose own `__init__` would allocate a whole weight.
        nn.Module.__init__(self)
        _checks.known_format(format)
        self._shapes, self.format = shapes, format
        self.register_buffer("_like", torch.empty(0, dtype=dtype, device=device), persistent=False)
        is_prepacked = self._prepacks and not self._like.is_meta
        for matrix, shape in shapes.items():
            *experts, n, k = shape
            sizes = _native.sizes((experts[0] * _stacks.padded(n) if experts else n, k, "prepacked", format))
            names = keys(matrix, format)
            for key, size, plain in zip(names, sizes, plain_shapes(shape, format), strict=False):
                self._buffers[key] = self._like.new_zeros(size if is_prepacked else plain, dtype=torch.uint8)
            for key in names[2:]:
                self._buffers[key] = self._like.new_zeros(shape[:-1], dtype=torch.float32)

    def reset_parameters(self) -> None:
        """Changes nothing, since quantised weights are loaded and never drawn at random."""

    def _add_bias(self, name: str, shape: Shape, is_present: bool) -> None:
        zeros = nn.Parameter(self._like.new_zeros(shape), requires_grad=False) if is_present else None
        self.register_parameter(name, zeros)

    def _held(self, matrix: str) -> Parts:
        return tuple([getattr(self, key) for key in keys(matrix, self.format)])

    def _hold(self, matrix: str, parts: Parts) -> None:
        for key, x in zip(keys(matrix, self.format), parts, strict=True):
            setattr(self, key, nn.Parameter(x, requires_grad=False) if key in self._parameters else x)

    def _hold_as_parameters(self) -> None:
        """accelerate offloads parameters, but leaves buffers on the GPU unless it is told otherwise."""
        for key in self._keys():
            self._parameters[key] = nn.Parameter(getattr(self, key), requires_grad=False)
            del self._buffers[key]

    def _keys(self) -> Iterator[str]:
        return (key for matrix in self._shapes for key in keys(matrix, self.format))

    def _plain(self, matrix: str) -> Parts:
        (codes, scales, *tensor_scales), shape = self._held(matrix), self._shapes[matrix]
        if codes.ndim == 1 and len(shape) == 2:
            codes, scales = _torch.call(
                CONVERT[self.format], None, codes, scales, *shape, "prepacked", "plain"
            )
        elif codes.ndim == 1:
            stack = _stacks.Stack((shape[0], shape[1], shape[2]), codes, scales, None, *tensor_scales)
            codes, scales, *_ = _stacks.unpack(stack)
        return _shaped(shape, tuple([x.detach() for x in (codes, scales, *tensor_scales)]))

    def _prepack(self) -> None:
        for matrix, shape in self._shapes.items():
            parts = self._held(matrix)
            if self._prepacks and parts[0].ndim > 1 and not parts[0].is_meta:
                self._hold(matrix, _prepacked(shape, parts))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        scales = self._held(next(iter(self._shapes)))[1]
        if fn(scales[:0]).dtype is not torch.uint8:
            raise TypeError("`type` would convert the packed weights too; use `to`")
        held = {**self._buffers, **self._parameters}
        tensor_scales = {id(held[key]) for matrix in self._shapes for key in keys(matrix, self.format)[2:]}

        def sparing_tensor_scales(x: Tensor) -> Tensor:
            return fn(x.view(torch.int32)).view(torch.float32) if id(x) in tensor_scales else fn(x)

        was_meta = scales.is_meta
        super()._apply(sparing_tensor_scales, recurse)  # type: ignore[no-untyped-call]
        if was_meta:
            self._prepack()
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for matrix in self._shapes:
            if self._held(matrix)[0].ndim == 1 or self._held(matrix)[0].is_meta:
                destination.update(zip(keys(prefix + matrix, self.format), self._plain(matrix), strict=True))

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
            names = keys(prefix + matrix, self.format)
            parts = tuple(state.pop(name, None) for name in names)
            if any(x is None for x in parts):
                continue
            try:
                parts = _checked(shape, parts)
            except (TypeError, ValueError) as error:
                error_msgs.append(f"{' and '.join(names)} do not fit: {error}")
                continue
            if assigns:
                parts = _prepacked(shape, parts) if self._prepacks else parts
                self._hold(matrix, parts)
                self._like = self._held(matrix)[0].new_empty(0, dtype=self._like.dtype)
            elif self._held(matrix)[0].ndim == 1:
                parts = _prepacked(shape, parts)
            state.update(zip(names, parts, strict=True))
        super()._load_from_state_dict(
            state, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        buffers, parameters = dict(self._buffers), dict(self._parameters)
        for matrix in self._shapes:
            for key, x in zip(keys(matrix, self.format), self._plain(matrix), strict=True):
                if key in buffers:
                    buffers[key] = x
                else:
                    parameters[key] = nn.Parameter(x, requires_grad=False)
        return state | {"_buffers": buffers, "_parameters": parameters}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._prepack()


def _shaped(shape: Shape, parts: Parts) -> Parts:
    shapes = plain_shapes(shape, _plain.format_of(parts))
    return tuple([x.reshape(own).contiguous() for x, own in zip(parts, shapes, strict=True)])


def _checked(shape: Shape, parts: Parts) -> Parts:
    for tensor_scales in parts[2:]:
        _checks.dtype(tensor_scales.dtype, ["float32"], "tensor scales")
    _, found, parts = _plain.checked(*parts)
    if found != shape:
        raise ValueError(f"they are {found}, not {shape}")
    return _shaped(shape, parts)


def _prepacked(shape: Shape, parts: Parts) -> Parts:
    if len(shape) == 3:
        return _stacks.prepack((shape[0], shape[1], shape[2]), parts)
    convert = CONVERT[_plain.format_of(parts)]
    return (*_torch.call(convert, None, *parts[:2], *shape, "plain", "prepacked"), *parts[2:])


def quantized(values: Tensor, format: Format, rule: mxfp4.Rule) -> Parts:
    """The parts of a module's weights. In NVFP4, each expert gets its own tensor scale."""
    if format == "mxfp4":
        return mxfp4.quantize(values, rule=rule)
    if values.ndim == 2:
        return mxfp4.quantize(values, format=format)
    return tuple(map(torch.stack, zip(*(quantized(expert, format, rule) for expert in values), strict=True)))


def check_settings(activations: str, rule: str, format: str | None) -> None:
    if (activations, format) == ("nvfp4", "mxfp4"):
        raise ValueError("nvfp4 activations need weights in that format, but these are mxfp4")
    if activations not in get_args(Activations):
        raise ValueError(f"activations must be {' or '.join(get_args(Activations))}, not {activations!r}")
    if rule not in get_args(mxfp4.Rule):
        raise ValueError(f"rule must be one of {get_args(mxfp4.Rule)}, not {rule!r}")


def narrowed(x: Tensor, activations: Activations) -> tuple[Tensor, _plain.Activations, torch.dtype]:
    """A module's input as the kernels take it, their `activations`, and the type of the module's output."""
    if x.dtype not in _INPUT_TYPES:
        _checks.dtype(x.dtype, (*_checks.FLOATS, "float64"), "the input")
    if x.dtype is not torch.float64 and not x.is_meta and torch.is_autocast_enabled(x.device.type):
        x = x.to(torch.get_autocast_dtype(x.device.type))
    if x.dtype is torch.float16 and activations == "bf16":
        return x, "f16", x.dtype
    return x.to(torch.bfloat16), activations, x.dtype

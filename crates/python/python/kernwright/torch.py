"""Modules for PyTorch with frozen 4-bit weights, in the `format` "mxfp4" or "nvfp4".

Their `state_dict`s and pickles hold the plain layout, under the names that `kernwright quantize` writes: a
matrix `X` is `X_blocks` and `X_scales`, and in NVFP4 `X_tensor_scales`. An input is rounded to bfloat16
unless it is float16. With `activations` "fp8" it is then quantised to E4M3, with "mxfp4" by `rule`, and with
"nvfp4" under a measured scale. The output has the input's type, and passes a gradient back to it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self, TypeAlias, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import _modules, _read_only, _routing, _torch, experts, mxfp4
from ._modules import Activations, QuantizedModule, stored
from ._ops.mxfp4_linear import LinearOp, Nvfp4LinearOp
from ._ops.mxfp4_matmul import MatmulOp
from ._stacks import Stack
from ._warm import warm

__all__ = ["Embedding", "Experts", "Linear", "dequantize", "prepack", "warm"]

_Model = TypeVar("_Model", bound=nn.Module)
_Gating: TypeAlias = experts.SwiGlu | Literal["silu", "gelu", "gelu_tanh"] | Callable[[Tensor], Tensor]

_GATE_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


class _OneMatrix(QuantizedModule):
    weight_blocks = stored("weight", "blocks")
    weight_scales = stored("weight", "scales")
    weight_tensor_scales = stored("weight", "tensor_scales")
    _refuses_writes = False

    @property
    def weight(self) -> Tensor:
        """A decoded copy, for modules that read their children's weights. It is made anew each time."""
        values = self._decoded()
        if not self._refuses_writes or torch.compiler.is_compiling():
            return values
        guarded = values.as_subclass(_read_only.ReadOnly)
        guarded.owner = self
        return guarded

    @weight.setter
    def weight(self, value: Tensor) -> None:
        # PEFT gives a layer its own weight back when it takes an adapter off.
        if getattr(value, "owner", None) is not self:
            raise AttributeError(_read_only.REFUSAL)

    def _decoded(self) -> Tensor:
        values: Tensor = mxfp4.dequantize(*self._plain("weight"))
        return values.to(self._like.dtype)

    def _quantize(self, weight: Tensor, rule: mxfp4.Rule, **others: Tensor) -> None:
        parts = _modules.quantized(weight, self.format, rule)
        state = dict(zip(_modules.keys("weight", self.format), parts, strict=True))
        self.load_state_dict(state | others)


class Linear(_OneMatrix, nn.Linear):
    """A `torch.nn.Linear` with 4-bit weights."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        activations: Activations = "bf16",
        rule: mxfp4.Rule = "even",
        format: mxfp4.Format = "mxfp4",
    ) -> None:
        """One whose weights and bias are zero, to load a `state_dict` into."""
        _modules.check_settings(activations, rule, format)
        super().__init__({"weight": (out_features, in_features)}, format, device, dtype)
        self.in_features, self.out_features = in_features, out_features
        self.activations, self.rule = activations, rule
        self._add_bias("bias", (out_features,), bias)

    @classmethod
    def from_linear(
        cls,
        linear: nn.Linear,
        *,
        activations: Activations = "bf16",
        rule: mxfp4.Rule = "even",
        format: mxfp4.Format = "mxfp4",
    ) -> Self:
        """Quantises the weight of `linear` by `rule`, and copies its bias."""
        if not isinstance(linear, nn.Linear):
            raise TypeError(
                f"a torch.nn.Linear is needed, not a {type(linear).__name__}, whose weight may lie otherwise"
            )
        weight, bias = linear.weight, linear.bias
        n, k = weight.shape
        layer = cls(
            k,
            n,
            bias is not None,
            weight.device,
            weight.dtype,
            activations=activations,
            rule=rule,
            format=format,
        )
        layer._quantize(weight, rule, **({} if bias is None else {"bias": bias}))
        return layer.train(linear.training)

    def forward(self, x: Tensor) -> Tensor:
        """Maps (..., in_features) to (..., out_features)."""
        a, activations, dtype = _modules.narrowed(x, self.activations)
        codes, scales, bias = self.weight_blocks, self.weight_scales, self.bias
        layout = "prepacked" if codes.ndim == 1 else "plain"
        settings = (self.out_features, self.in_features, layout, activations, self.rule, False)
        is_fused = bias is not None and bias.dtype is dtype is a.dtype
        if self.format == "nvfp4":
            more = (bias if is_fused else None, self.weight_tensor_scales, None)
            y = _torch.call(Nvfp4LinearOp, None, a, codes, scales, *settings, *more)[0].to(dtype)
        elif is_fused:
            y = _torch.call(LinearOp, None, a, codes, scales, *settings, bias)[0]
        else:
            y = _torch.call(MatmulOp, None, a, codes, scales, *settings)[0].to(dtype)
        return y if bias is None or is_fused else y.add_(bias)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self.format}, activations={self.activations}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_shapes" not in state:
            # Version 0.1 had other names for the same plain tensors.
            renamed = dict(zip(("_codes", "_scales"), _modules.keys("weight", "mxfp4"), strict=True))
            state = state | {
                "_shapes": {"weight": (state["out_features"], state["in_features"])},
                "_buffers": {renamed.get(key, key): x for key, x in state["_buffers"].items()},
                "_non_persistent_buffers_set": state["_non_persistent_buffers_set"] - renamed.keys(),
            }
        super().__setstate__(state)


class Embedding(_OneMatrix, nn.Embedding):
    """A `torch.nn.Embedding` with a 4-bit table, which decodes only the rows that are looked up."""

    _prepacks, _refuses_writes = False, True
    max_norm, norm_type, scale_grad_by_freq, sparse = None, 2.0, False, False

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        format: mxfp4.Format = "mxfp4",
    ) -> None:
        """One whose table is zero, to load a `state_dict` into. Its rows come out as `dtype`."""
        super().__init__({"weight": (num_embeddings, embedding_dim)}, format, device, dtype)
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx

    @classmethod
    def from_embedding(
        cls, embedding: nn.Embedding, *, rule: mxfp4.Rule = "even", format: mxfp4.Format = "mxfp4"
    ) -> Self:
        """Quantises the table of `embedding` by `rule`."""
        if type(embedding) is not nn.Embedding or embedding.max_norm is not None:
            raise TypeError(
                f"a torch.nn.Embedding with no subclass and no max_norm is needed, not {embedding}"
            )
        weight = embedding.weight
        table = cls(
            weight.shape[0],
            weight.shape[1],
            embedding.padding_idx,
            weight.device,
            weight.dtype,
            format=format,
        )
        table._quantize(weight, rule)
        return table.train(embedding.training)

    def forward(self, ids: Tensor) -> Tensor:
        """Maps (...) to (..., embedding_dim)."""
        rows: Tensor = mxfp4.dequantize(*[x.index_select(0, ids.flatten()) for x in self._held("weight")])
        return rows.to(self._like.dtype).view(*ids.shape, self.embedding_dim)


class Experts(QuantizedModule):
    """A routed layer of experts, named as gpt-oss's: `gate_up_proj` [E, 2 I, H] and `down_proj` [E, H, I].

    `gating` turns 2 I sums into I values. It is a `SwiGlu`, which the kernels apply; or "silu", "gelu" or
    "gelu_tanh", for that function of the gate times the other half; or any function of float32 (rows, 2 I).
    With a name, the gates are the first I rows of `gate_up_proj`, or its even ones if it is `interleaved`.
    """

    gate_up_proj_blocks = stored("gate_up_proj", "blocks")
    gate_up_proj_scales = stored("gate_up_proj", "scales")
    gate_up_proj_tensor_scales = stored("gate_up_proj", "tensor_scales")
    down_proj_blocks = stored("down_proj", "blocks")
    down_proj_scales = stored("down_proj", "scales")
    down_proj_tensor_scales = stored("down_proj", "tensor_scales")
    gate_up_proj_bias: nn.Parameter | None
    down_proj_bias: nn.Parameter | None

    def __init__(
        self,
        num_experts: int,
        hidden_size: int,
        intermediate_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: torch.dtype | None = None,
        *,
        gating: _Gating = experts.SwiGlu(),  # noqa: B008 (it cannot be changed)
        interleaved: bool = False,
        activations: Activations = "bf16",
        rule: mxfp4.Rule = "even",
        format: mxfp4.Format = "mxfp4",
    ) -> None:
        """One whose weights and biases are zero, to load a `state_dict` into."""
        _modules.check_settings(activations, rule, format)
        if not (isinstance(gating, experts.SwiGlu) or callable(gating) or gating in _GATE_FUNCTIONS):
            raise ValueError(
                f"gating must be a SwiGlu, {', '.join(_GATE_FUNCTIONS)} or a function, not {gating!r}"
            )
        up = (num_experts, 2 * intermediate_size, hidden_size)
        down = (num_experts, hidden_size, intermediate_size)
        super().__init__({"gate_up_proj": up, "down_proj": down}, format, device, dtype)
        self.num_experts = num_experts
        self.hidden_size, self.intermediate_size = hidden_size, intermediate_size
        self.gating, self.interleaved = gating, interleaved
        self.activations, self.rule = activations, rule
        self._add_bias("gate_up_proj_bias", up[:2], bias)
        self._add_bias("down_proj_bias", down[:2], bias)

    def forward(self, x: Tensor, ids: Tensor, gates: Tensor) -> Tensor:
        """Maps (..., H) to (..., H), as `experts.layer` does with `ids` and `gates` (..., top_k)."""
        a, activations, dtype = _modules.narrowed(x, self.activations)
        gating, gates = self.gating, gates.float() if gates.dtype is torch.float64 else gates
        up = self._weights("gate_up_proj", self.gate_up_proj_bias)
        down = self._weights("down_proj", self.down_proj_bias)
        how: dict[str, Any] = {"activations": activations, "rule": self.rule}
        if isinstance(gating, experts.SwiGlu):
            rounded = torch.float32 if dtype is torch.float64 else dtype
            return experts.layer(a, ids, gates, up, down, swiglu=gating, dtype=rounded, **how).to(dtype)

        def run(rows: Tensor, counts: Tensor) -> Tensor:
            sums = experts.grouped_matmul(rows, counts, up, dtype=torch.float32, **how)
            hidden = self._gated(gating, sums) if isinstance(gating, str) else gating(sums)
            return experts.grouped_matmul(hidden.to(a.dtype), counts, down, dtype=torch.float32, **how)

        return _routing.layer(a, ids, gates, self.num_experts, run).to(dtype)

    def extra_repr(self) -> str:
        sizes = (
            f"{self.num_experts}, hidden_size={self.hidden_size}, intermediate_size={self.intermediate_size}"
        )
        gating = getattr(self.gating, "__qualname__", self.gating)
        return f"{sizes}, gating={gating}, format={self.format}, activations={self.activations}"

    def _gated(self, function: str, sums: Tensor) -> Tensor:
        gate, linear = (sums[:, ::2], sums[:, 1::2]) if self.interleaved else sums.chunk(2, -1)
        return _GATE_FUNCTIONS[function](gate) * linear

    def _weights(self, matrix: str, bias: Tensor | None) -> experts.Weights[Tensor]:
        (codes, scales, *tensor_scales), (count, n, k) = self._held(matrix), self._shapes[matrix]
        if codes.ndim > 1:
            return experts.Weights(codes, scales, bias, *tensor_scales)
        return experts.Weights._of(Stack((count, n, k), codes, scales, bias, *tensor_scales))


def prepack(model: _Model) -> _Model:
    """Puts the weights that a loader has assigned to the modules of `model` in the layout that runs fastest.

    `load_state_dict`, unpickling and `kernwright.transformers` do so themselves. Offloaded ones are left.
    """
    for module in model.modules():
        if isinstance(module, QuantizedModule):
            module._prepack()
    return model


def dequantize(model: _Model) -> _Model:
    """Replaces each `Linear` and `Embedding` inside `model` with torch's own, on decoded and frozen weights.

    An adapter can then be merged without loss.
    """
    if isinstance(model, _OneMatrix):
        raise TypeError("a module cannot be replaced in itself; pass the model that holds it")
    named = [
        (name, m) for name, m in model.named_modules(remove_duplicate=False) if isinstance(m, _OneMatrix)
    ]
    for name, module in named:
        if hasattr(module, "_hf_hook") and module.weight_scales.is_meta:
            raise ValueError(f"{name} is offloaded; load the model on one device to dequantise it")
    replacements = {module: _unquantized(module) for _, module in named}
    for name, module in named:
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, replacements[module])
    return model


def _unquantized(module: _OneMatrix) -> nn.Module:
    weight = module._decoded()
    if isinstance(module, Embedding):
        table: nn.Module = nn.Embedding.from_pretrained(weight, padding_idx=module.padding_idx)  # type: ignore[no-untyped-call]
        return table.train(module.training)
    linear = nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = nn.Parameter(weight, requires_grad=False)
    linear.register_parameter("bias", module._parameters["bias"])
    return linear.train(module.training)


def _notice_adapter(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    """PEFT merges an adapter by writing to the `weight` of the module that it holds as `base_layer`."""
    if name == "base_layer" and isinstance(child, _OneMatrix):
        child._refuses_writes = True


nn.modules.module.register_module_module_registration_hook(_notice_adapter)

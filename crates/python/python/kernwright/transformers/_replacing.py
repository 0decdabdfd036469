"""Which of a model's modules have a counterpart in `kernwright.torch`, and what it is."""

from fnmatch import fnmatchcase
from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from .._checks import SPANS
from .._modules import QuantizedModule
from .._plain import Format
from ..experts import SwiGlu
from ..torch import Embedding, Experts, Linear

_EXPERT_MATRICES = ("gate_up_proj", "down_proj")
_EXPERT_BIASES = ("gate_up_proj_bias", "down_proj_bias")

# The last part of the names of routers, whose choices a small error would change.
_ROUTERS = ("gate", "router", "shared_expert_gate")


def matrices(module: nn.Module) -> tuple[str, ...]:
    """The weights that its counterpart would hold in 4 bits; none if it has no counterpart."""
    if type(module) in (nn.Linear, Conv1D) or (type(module) is nn.Embedding and module.max_norm is None):
        return ("weight",)
    return _EXPERT_MATRICES if _is_gated_experts(module) else ()


def fits(module: nn.Module, format: Format) -> bool:
    """Whether the rows of all its `matrices` are whole spans of that format."""
    return all(shape(module, name)[-1] % SPANS[format] == 0 for name in matrices(module))


def _is_gated_experts(module: nn.Module) -> bool:
    """Whether transformers' experts interface can run it, and it has no state or step beyond the usual."""
    return (
        getattr(module, "has_gate", False)
        and hasattr(module, "_apply_gate")
        and not getattr(module, "has_post_expert_norm", False)
        and set(module.state_dict()) in ({*_EXPERT_MATRICES}, {*_EXPERT_MATRICES, *_EXPERT_BIASES})
    )


def is_transposed(module: nn.Module) -> bool:
    """Whether it keeps its weights as [..., K, N]."""
    return isinstance(module, Conv1D) or getattr(module, "is_transposed", False) is True


def shape(module: nn.Module, matrix: str) -> tuple[int, ...]:
    """That of one of its weights as [..., N, K]."""
    weight = module.get_parameter(matrix)
    return tuple((weight.mT if is_transposed(module) else weight).shape)


def is_usually_quantized(model: Any, name: str, exclude: list[str]) -> bool:
    """Whether a module is no embedding, head or router, nor one that the model keeps in float32."""
    module, parts = model.get_submodule(name), name.split(".")
    in_float32 = [*(model._keep_in_fp32_modules or ()), *(model._keep_in_fp32_modules_strict or ())]
    return not (
        isinstance(module, nn.Embedding)
        or module is model.get_output_embeddings()
        or (model.base_model is not model and parts[0] != model.base_model_prefix)
        or any(part in _ROUTERS for part in parts[-2:])
        or any(f".{kept}." in f".{name}." for kept in in_float32)
        or any(fnmatchcase(name, pattern) for pattern in exclude)
    )


def counterpart(module: Any, format: Format, **settings: Any) -> QuantizedModule:
    """It takes over the biases, and its matrices are on the meta device."""
    names = matrices(module)
    where = {"device": "meta", "dtype": module.get_parameter(names[0]).dtype, "format": format}
    biases = {name: x for name, x in module.named_parameters() if name not in names}
    *_, n, k = shape(module, names[-1])
    new: QuantizedModule
    if isinstance(module, nn.Embedding):
        new = Embedding(n, k, module.padding_idx, **where)
    elif names == ("weight",):
        new = Linear(k, n, bool(biases), **where, **settings)
        new._refuses_writes = True
    else:
        is_gpt_oss = type(module).__name__ == "GptOssExperts"
        gating = SwiGlu(float(module.alpha), float(module.limit)) if is_gpt_oss else module._apply_gate
        new = Experts(len(module.down_proj), n, k, bool(biases), gating=gating, **where, **settings)
        # `gating` keeps the module alive.
        module._parameters.clear()
    for name, bias in biases.items():
        new.register_parameter(name, bias)
    new._hold_as_parameters()
    vars(new)["_is_hf_initialized"] = True
    return new

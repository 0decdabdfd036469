"""The quantizer that `from_pretrained` drives.

transformers loads the model as it built it, with float weights on the meta device. As each weight that is
to be quantised arrives, from the checkpoint or through quantising, its module is swapped for ours. So
transformers' own accounts of what is missing, and of where each weight goes, hold for these too.
"""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from transformers.core_model_loading import ConversionOps, WeightConverter
from transformers.integrations.accelerate import get_device
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .. import _checks, _modules, _plain, mxfp4
from .._checks import SPANS
from .._modules import Activations, QuantizedModule
from .._plain import Format, Parts
from ..torch import prepack
from . import _replacing
from ._stored import StoredWeights

METHOD = "kernwright"

# Half a byte for each value, and at most this much of a scale byte.
_BYTES_PER_VALUE = 1 / 2 + 1 / min(SPANS.values())
# The scales of an FP8 cache of keys and values, which NVFP4 checkpoints carry. The model's cache is not FP8.
_CACHE_SCALES = (".k_scale", ".v_scale")


@register_quantization_config(METHOD)
class Config(QuantizationConfigMixin):
    """A `quantization_config` for `from_pretrained`. Weights that the checkpoint holds in 4 bits stay so.

    With a `format`, linear layers and experts that are still floats are quantised as they load, in "mxfp4" by
    `rule`, but for heads, routers and the modules whose whole names match a pattern of `exclude`.
    `activations` is "bf16" for W4A16, "fp8" for W4A8, or "mxfp4" or "nvfp4" for W4A4.
    """

    def __init__(
        self,
        *,
        format: Format | None = None,
        activations: Activations = "bf16",
        rule: mxfp4.Rule = "even",
        exclude: Sequence[str] = (),
        quant_method: Any = METHOD,
    ) -> None:
        if format is not None:
            _checks.known_format(format)
        _modules.check_settings(activations, rule, format)
        self.quant_method, self.format, self.activations, self.rule = quant_method, format, activations, rule
        self.exclude = [exclude] if isinstance(exclude, str) else list(exclude)


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    quantization_config: Config

    def __init__(self, quantization_config: Config, **options: Any) -> None:
        super().__init__(copy.copy(quantization_config), **options)
        self._was_saved_by_us = self.pre_quantized
        # transformers then reads each tensor only when it is asked for, and offers it for quantising.
        self.pre_quantized = False
        self._device_map: Any = None
        self._model: Any = None
        # The weights that are to be in 4 bits, and those that wait for the other one of their module.
        self._chosen: set[str] = set()
        self._waiting: dict[str, Parts] = {}

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **_: Any) -> None:
        """transformers calls this again once it has worked out an automatic `device_map`."""
        self._device_map = device_map

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return param_name in self._chosen

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        return _BYTES_PER_VALUE if param_name in self._chosen else param.element_size()

    def get_quantize_ops(self) -> "_Quantize":
        return _Quantize(self)

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        if getattr(model.config, "distributed_config", None) is not None:
            raise NotImplementedError("tensor parallelism cannot split 4-bit weights; use a `device_map`")
        self._model, self._files = model, options["checkpoint_files"]
        _refuse_missing_and_extra_tensors(model)

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any = None) -> list[Any]:
        """Chooses the weights. No earlier hook knows how the checkpoint's names become the model's."""
        model, config = self._model, self.quantization_config
        stored = StoredWeights(model, self._files, weight_conversions)
        if not (stored.sources or config.format or self._was_saved_by_us):
            raise ValueError(
                'the checkpoint holds no 4-bit weights; pass format="mxfp4" or "nvfp4" to quantise it'
            )
        in_file = set(stored.sources)
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        modules = {name: module for name, module in model.named_modules() if _replacing.matrices(module)}
        is_blocked_along_n = any(_is_blocked_along_n(stored, *named) for named in modules.items())
        for name, module in modules.items():
            weights = {f"{name}.{matrix}" for matrix in _replacing.matrices(module)}
            if weights & tied or (
                is_blocked_along_n and _replacing.is_transposed(module) and weights & in_file
            ):
                continue
            if weights <= in_file or (
                config.format
                and _replacing.fits(module, config.format)
                and _replacing.is_usually_quantized(model, name, config.exclude)
            ):
                self._chosen |= weights
        if decoded := in_file - self._chosen:
            advice = "; quantise weights that lie as [K, N] with --transpose" if is_blocked_along_n else ""
            warnings.warn(
                f"{len(decoded)} 4-bit weights are decoded to floats, since they are tied or no quantised "
                f"module can take them: {_some(decoded)}{advice}",
                stacklevel=1,
            )
        return [_LoadStored(self, stored), *weight_conversions]

    def deliver(self, weight: str, plain: Parts, missing: set[str]) -> dict[str, Tensor]:
        """Takes a chosen weight. Once its module has them all, swaps it and returns its tensors."""
        name, config = weight.rpartition(".")[0], self.quantization_config
        module = self._model.get_submodule(name)
        shapes = {
            f"{name}.{matrix}": _replacing.shape(module, matrix) for matrix in _replacing.matrices(module)
        }
        format = _plain.format_of(plain)
        if (found := _plain.checked(*plain)[1]) != shapes[weight]:
            raise ValueError(f"{weight} is {found} in the checkpoint, but the model needs {shapes[weight]}")
        self._waiting[weight] = plain
        missing.discard(weight)
        if not shapes.keys() <= self._waiting.keys():
            return {}
        if any(_plain.format_of(self._waiting[arrived]) != format for arrived in shapes):
            raise ValueError(f"the weights of {name} differ in their format")
        new = _replacing.counterpart(module, format, activations=config.activations, rule=config.rule)
        self._model.set_submodule(name, new)
        tensors: dict[str, Tensor] = {}
        for arrived, shape in shapes.items():
            parts = zip(
                _modules.keys(arrived, format),
                self._waiting.pop(arrived),
                _modules.plain_shapes(shape, format),
                strict=True,
            )
            tensors |= {key: x.reshape(part_shape) for key, x, part_shape in parts}
        return tensors

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        self._model = None
        # What is saved is to load as it is, and under the model's own names.
        self.quantization_config.format, self.quantization_config.exclude = None, []
        model._weight_conversions = []
        prepack(model)

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Tensor], dict[str, str]]:
        """Moves each module's plain copies to the host as they are made, lest they double its memory."""

        def to_host(module: QuantizedModule, state: dict[str, Tensor], prefix: str, _: object) -> None:
            keys = [prefix + key for key in module._keys()]
            state.update({key: state[key].cpu() for key in keys if not state[key].is_meta})

        ours = [module for module in model.modules() if isinstance(module, QuantizedModule)]
        hooks = [module.register_state_dict_post_hook(to_host) for module in ours]  # type: ignore[no-untyped-call]
        try:
            return model.state_dict(), {}
        finally:
            for hook in hooks:
                hook.remove()


class _Quantize(ConversionOps):
    """The last step for a chosen weight that the checkpoint holds as floats."""

    def __init__(self, quantizer: Quantizer) -> None:
        self._quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], *_: Any, **options: Any) -> dict[str, Any]:
        model, config, tensors = options["model"], self._quantizer.quantization_config, {}
        for weight, given in input_dict.items():
            values = given[0] if isinstance(given, list) else given
            if not self._quantizer.param_needs_quantization(model, weight):
                tensors[weight] = values
                continue
            values = (
                values.mT
                if _replacing.is_transposed(model.get_submodule(weight.rpartition(".")[0]))
                else values
            )
            values = values.float() if values.dtype is torch.float64 else values
            plain = _modules.quantized(values, config.format or "mxfp4", config.rule)
            tensors |= self._quantizer.deliver(weight, plain, options["missing_keys"])
        return tensors


class _LoadStored(WeightConverter):
    """Claims the stored tensors of every 4-bit weight, and reads them through `Checkpoint`."""

    def __init__(self, quantizer: Quantizer, stored: StoredWeights) -> None:
        super().__init__(METHOD, METHOD, [_Quantize(quantizer)])
        self._quantizer, self._stored = quantizer, stored

    def __deepcopy__(self, memo: object) -> Self:
        """transformers copies a converter for each tensor, but this one collects nothing."""
        return self

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        weight = self._stored.weight_of.get(source_key)
        return (source_key, None) if weight is None else (weight, self.source_patterns[0])

    def add_tensor(self, target_key: str, source_key: str, source_pattern: str, future: Any) -> None:
        if source_pattern != self.source_patterns[0]:
            raise ValueError(f"{source_key} is not in 4 bits, but another tensor for {target_key} is")

    def convert(self, layer_name: str, model: Any = None, *_: Any, **options: Any) -> dict[str, Tensor]:
        device = get_device(self._quantizer._device_map, layer_name, valid_torch_device=True)
        plain = tuple(x.to(device) for x in self._stored.load(layer_name))
        if self._quantizer.param_needs_quantization(model, layer_name):
            return self._quantizer.deliver(layer_name, plain, options["loading_info"].missing_keys)
        return {layer_name: mxfp4.dequantize(*plain).to(model.get_parameter_or_buffer(layer_name).dtype)}


def _is_blocked_along_n(stored: StoredWeights, name: str, module: torch.nn.Module) -> bool:
    """Whether a weight that lies as [K, N] was quantised as it lay. A square one cannot show it."""
    weights = {matrix: f"{name}.{matrix}" for matrix in _replacing.matrices(module)}
    return any(
        weight in stored.sources
        and stored.shape(weight) == module.get_parameter(matrix).shape != _replacing.shape(module, matrix)
        for matrix, weight in weights.items()
    )


def _refuse_missing_and_extra_tensors(model: Any) -> None:
    """transformers would only log them, and draw the missing ones at random. No hook is told of them."""
    excuse = model._adjust_missing_and_unexpected_keys

    def excuse_or_refuse(report: Any) -> None:
        del model._adjust_missing_and_unexpected_keys
        excuse(report)
        report.unexpected_keys -= {name for name in report.unexpected_keys if name.endswith(_CACHE_SCALES)}
        faults = [f"lacks {_some(report.missing_keys)}"] if report.missing_keys else []
        faults += [f"has the extra {_some(report.unexpected_keys)}"] if report.unexpected_keys else []
        if faults:
            raise ValueError(f"for a {type(model).__name__}, the checkpoint {' and '.join(faults)}")

    model._adjust_missing_and_unexpected_keys = excuse_or_refuse


def _some(names: set[str], shown: int = 3) -> str:
    return ", ".join(sorted(names)[:shown]) + (
        f" and {len(names) - shown} more" if len(names) > shown else ""
    )

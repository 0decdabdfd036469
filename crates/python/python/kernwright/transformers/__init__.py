"""Whole transformers models on MXFP4 or NVFP4 weights.

Importing this registers the quantization method "kernwright", so that `from_pretrained` takes a `Config`, and
opens what `save_pretrained` wrote from such a model.
"""

import os
from collections.abc import Sequence
from typing import Any

import transformers
from transformers import AutoConfig, AutoModelForCausalLM

from .._modules import Activations
from ..mxfp4 import Format, Rule
from ._quantizer import METHOD, Config

__all__ = ["Config", "load"]

# Reading the config uses these up, and reading the weights needs them too.
_SHARED_OPTIONS = (
    *("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"),
    *("trust_remote_code", "dtype", "torch_dtype"),
)


def load(
    name_or_path: str | os.PathLike[str],
    *,
    format: Format | None = None,
    activations: Activations | None = None,
    rule: Rule | None = None,
    exclude: Sequence[str] = (),
    **options: Any,
) -> Any:
    """The model of a folder or of the hub, whichever tool stored its 4-bit weights.

    The first four settings are those of `Config`. `activations` and `rule` default to what the model was
    saved with, or else to `Config`'s. `options`, such as `device_map` and `dtype`, go to `from_pretrained`.
    """
    if "gguf_file" in options or str(name_or_path).endswith(".gguf"):
        raise NotImplementedError("GGUF names its tensors otherwise; read them with kernwright.Checkpoint")
    if "quantization_config" in options:
        raise TypeError("`load` makes the quantization_config itself, from `format` and `activations`")
    shared = {name: options[name] for name in _SHARED_OPTIONS if name in options}
    config, unused = AutoConfig.from_pretrained(
        options.pop("config", name_or_path), return_unused_kwargs=True, **options
    )
    saved = _take_quantization_config(config)
    is_ours = saved.get("quant_method") == METHOD
    given: dict[str, Any] = {"format": format, "activations": activations, "rule": rule, "exclude": exclude}
    settings = Config(**(saved if is_ours else {}) | {k: v for k, v in given.items() if v is not None})
    if is_ours:
        config.quantization_config = settings.to_dict()
    else:
        unused["quantization_config"] = settings
    named = [getattr(transformers, name, None) for name in config.architectures or []]
    model_class: Any = next(filter(None, named), AutoModelForCausalLM)
    return model_class.from_pretrained(name_or_path, config=config, **unused | shared)


def _take_quantization_config(config: Any) -> dict[str, Any]:
    """Removes what the checkpoint's writer said of it. The tensors themselves tell their format."""
    holders = (config.get_text_config(decoder=True), config)
    saved: dict[str, Any] = {}
    for holder in holders:
        saved |= vars(holder).pop("quantization_config", None) or {}
    if saved.get("transform_config"):
        raise NotImplementedError(
            "the checkpoint's `transform_config` asks for rotations, which are not applied"
        )
    return saved

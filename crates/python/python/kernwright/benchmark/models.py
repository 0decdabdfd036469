"""Whole transformers models of the real sizes, with random weights that are made on the GPU."""

import copy
import gc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
import transformers
from torch import Tensor
from transformers.cache_utils import Cache, StaticLayer

from .. import _modules, mxfp4
from ..transformers import _replacing
from . import timing
from .timing import Row

Rows: TypeAlias = Iterator[tuple[str, Row]]
_transformers: Any = transformers

CONFIGS: dict[str, Callable[..., Any]] = {
    "gpt-oss-20b": partial(_transformers.GptOssConfig, num_hidden_layers=24, num_local_experts=32),
    "llama-8b": partial(
        _transformers.LlamaConfig, vocab_size=128256, intermediate_size=14336, num_key_value_heads=8
    ),
}
BATCHES = (1, 32)
# The tokens that each sequence starts with, and the most that its cache holds.
CONTEXT, CAPACITY = 128, 256
# gpt-oss is published with only its experts in MXFP4.
ATTENTION = ["*.self_attn.*"]
# The sequences, and the tokens of each, whose logits are compared.
COMPARED = (8, 64)


class Decoder:
    """Greedy decoding, a token at a call. All its state is on the device, so that a graph can replay it."""

    def __init__(self, model: Any, batch: int) -> None:
        config, self.model = model.config, model
        # transformers' cache for a sliding window counts on the host, so a mask makes the window here.
        layer: Any = StaticLayer
        self.cache = Cache(layers=[layer(CAPACITY) for _ in range(config.num_hidden_layers)])
        shape = (2, batch, config.num_key_value_heads, CONTEXT, config.head_dim)
        for index in range(config.num_hidden_layers):
            keys, values = torch.randn(shape, device=model.device, dtype=model.dtype)
            self.cache.update(keys, values, index)
        self.tokens = torch.randint(config.vocab_size, (batch, 1), device=model.device)
        self.position = torch.full((1, 1), CONTEXT, device=model.device)
        self.slots = torch.arange(CAPACITY, device=model.device)

    @torch.no_grad()
    def __call__(self) -> Tensor:
        mask: Any = self._mask(CAPACITY)
        if window := getattr(self.model.config, "sliding_window", None):
            mask = {"full_attention": mask, "sliding_attention": self._mask(window)}
        step = self.model(
            self.tokens, attention_mask=mask, position_ids=self.position, past_key_values=self.cache
        )
        self.position += 1
        return self.tokens.copy_(step.logits.argmax(-1))

    def _mask(self, window: int) -> Tensor:
        age, dtype = self.position - self.slots, self.model.dtype
        mask = torch.zeros_like(age, dtype=dtype).masked_fill((age < 0) | (age >= window), -torch.inf)
        return mask.expand(len(self.tokens), 1, 1, CAPACITY)


def time_models(names: Sequence[str], peer: bool) -> Rows:
    """Memory is the most that torch had allocated: the weights, the cache and the graph's own."""
    for name in names:
        model = random_model(CONFIGS[name]())
        has_experts = hasattr(model.config, "num_local_experts")
        if peer and has_experts:
            for way in ("grouped_mm", "batched_mm"):
                model.set_experts_implementation(way)
                yield from _decode(model, f"{name}, bf16 by {way}")
        elif peer:
            yield from _decode(model, f"{name}, bf16")
        if has_experts:
            yield from _decode(quantize(model, exclude=ATTENTION), f"{name}, MXFP4 experts")
        yield from _decode(quantize(model, exclude=[]), f"{name}, MXFP4")
        del model


def _decode(model: Any, label: str) -> Rows:
    for batch in BATCHES:
        gc.collect()
        torch.cuda.reset_peak_memory_stats()
        microseconds = timing.replayed([Decoder(model, batch)])
        row = {"tokens/s": batch * 1e6 / microseconds, "GB": torch.cuda.max_memory_allocated() / 1e9}
        yield f"{label}, batch {batch}", row


@torch.no_grad()
def compare_logits() -> Rows:
    """Two layers of gpt-oss in bf16, ours and transformers', against the same weights in float32.

    Errors are in the 2-norm, in per cent. A token is rerouted if a layer gave it other experts than the
    reference did. "routed alike" is the error once every token is given the reference's experts.
    """
    theirs = random_model(CONFIGS["gpt-oss-20b"](num_hidden_layers=2))
    ours = quantize(copy.deepcopy(theirs), exclude=ATTENTION)
    for name, weight in theirs.named_parameters():
        if name.endswith("_proj"):
            weight.copy_(mxfp4.dequantize(*mxfp4.quantize(weight.mT), dtype=weight.dtype).mT)
    theirs.set_experts_implementation("eager")
    tokens = torch.randint(theirs.config.vocab_size, COMPARED, device=theirs.device)
    models = {"float32": copy.deepcopy(theirs).float(), "transformers": theirs, "kernwright": ours}
    free = {name: _routed(model, tokens) for name, model in models.items()}
    alike = {name: _routed(model, tokens, free["float32"][1])[0] for name, model in models.items()}
    for name, base in [
        ("transformers", "float32"),
        ("kernwright", "float32"),
        ("kernwright", "transformers"),
    ]:
        (logits, choices), (expected, right_choices) = free[name], free[base]
        is_rerouted = (choices != right_choices).any(-1).any(0)
        row = {
            "error %": _error(logits, expected),
            "rerouted %": 100 * is_rerouted.float().mean().item(),
            "routed alike %": _error(alike[name], alike[base]),
        }
        yield f"{name} against {base}", row


def _routed(model: Any, tokens: Tensor, forced: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The logits, and the sorted experts (layers, tokens, top_k) that served each token."""
    choices: list[Tensor] = []

    def watch(router: object, inputs: object, outputs: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, ...]:
        scores, _, ids = outputs
        choices.append(ids.sort().values if forced is None else forced[len(choices)])
        return scores, scores.gather(-1, choices[-1]).softmax(-1), choices[-1]

    hooks = [layer.mlp.router.register_forward_hook(watch) for layer in model.model.layers]
    logits = model(tokens, use_cache=False).logits.float()
    for hook in hooks:
        hook.remove()
    return logits, torch.stack(choices)


def _error(found: Tensor, expected: Tensor) -> float:
    return 100 * float(torch.dist(found, expected) / torch.linalg.vector_norm(expected))


def random_model(config: Any) -> Any:
    with torch.device(timing.DEVICE):
        model = _transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.eval().requires_grad_(False)


def quantize(model: Any, exclude: list[str]) -> Any:
    """Swaps the modules that `load` with format "mxfp4" would, with no checkpoint between."""
    for name in [name for name, module in model.named_modules() if _replacing.matrices(module)]:
        if not _replacing.is_usually_quantized(model, name, exclude):
            continue
        module = model.get_submodule(name)
        state = module.state_dict()
        for matrix in _replacing.matrices(module):
            weight = state.pop(matrix)
            plain = mxfp4.quantize(weight.mT if _replacing.is_transposed(module) else weight)
            state.update(zip(_modules.keys(matrix, "mxfp4"), plain, strict=True))
        model.set_submodule(name, _replacing.counterpart(module, "mxfp4"))
        model.get_submodule(name).load_state_dict(state, assign=True)
    return model

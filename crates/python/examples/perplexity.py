"""Quantises a GPT-2's linear layers, and measures its perplexity before and after. It needs transformers.

python perplexity.py [--model distilbert/distilgpt2] [--text FILE] [--tokens 8192] [--device cuda]
"""

import argparse
import copy
import json
import math
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

from kernwright import mxfp4
from kernwright.torch import Linear

WINDOW = 512


def replaced(model: nn.Module, convert: Callable[[nn.Linear], nn.Module]) -> nn.Module:
    """A copy with each block's linear layers converted. GPT-2 keeps them transposed, as Conv1D."""
    model = copy.deepcopy(model)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = nn.Linear(layer.nx, layer.nf, device="meta")
            linear.weight, linear.bias = nn.Parameter(layer.weight.T), layer.bias
            model.set_submodule(name, convert(linear))
    return model


def dequantized(linear: nn.Linear) -> nn.Linear:
    linear.weight = nn.Parameter(mxfp4.dequantize(*mxfp4.quantize(linear.weight)))
    return linear


@torch.no_grad()
def perplexity(model: nn.Module, tokens: Tensor) -> float:
    windows = [window for window in torch.split(tokens, WINDOW, dim=1) if window.numel() > 1]
    total = sum(model(window, labels=window).loss.item() * (window.numel() - 1) for window in windows)
    return math.exp(total / sum(window.numel() - 1 for window in windows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    text = arguments.text.read_text() if arguments.text else " ".join(" ".join(topics.values()).split())
    encode = AutoTokenizer.from_pretrained(arguments.model)
    tokens = encode(text, return_tensors="pt", truncation=True, max_length=arguments.tokens).input_ids
    model: Any = AutoModelForCausalLM.from_pretrained(arguments.model)
    model.to(arguments.device).eval()
    models = {
        "original": model,
        "kernwright": replaced(model, Linear.from_linear),
        "pytorch on the dequantised weights": replaced(model, dequantized),
    }
    print(
        json.dumps(
            {name: perplexity(one, tokens.to(arguments.device)) for name, one in models.items()}, indent=2
        )
    )


if __name__ == "__main__":
    main()

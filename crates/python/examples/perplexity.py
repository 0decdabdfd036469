"""Measures a model's perplexity as it is, and in each 4-bit format and mode. It needs transformers.

python perplexity.py [--model NAME] [--text FILE] [--tokens 4096] [--device cuda]
"""

import argparse
import json
import math
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import kernwright.torch
from kernwright.transformers import load

WINDOW = 512
# The activations that are tried with each format of the weights.
MODES: dict[Any, list[Any]] = {"mxfp4": ["bf16", "fp8", "mxfp4"], "nvfp4": ["bf16", "nvfp4"]}


@torch.no_grad()
def perplexity(model: Any, tokens: Tensor) -> float:
    windows = [window for window in torch.split(tokens, WINDOW, dim=1) if window.numel() > 1]
    total = sum(model(window, labels=window).loss.item() * (window.numel() - 1) for window in windows)
    return math.exp(total / sum(window.numel() - 1 for window in windows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, help="by default, Python's language reference")
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    text = arguments.text.read_text() if arguments.text else " ".join(" ".join(topics.values()).split())
    encode = AutoTokenizer.from_pretrained(arguments.model)
    tokens = encode(text, return_tensors="pt", truncation=True, max_length=arguments.tokens).input_ids
    tokens, where = tokens.to(arguments.device), {"device_map": arguments.device, "dtype": torch.float32}
    found = {"original": perplexity(AutoModelForCausalLM.from_pretrained(arguments.model, **where), tokens)}
    for format, modes in MODES.items():
        for activations in modes:
            model = load(arguments.model, format=format, activations=activations, **where)
            found[f"{format} weights, {activations} activations"] = perplexity(model, tokens)
        found[f"{format} weights, decoded, in PyTorch"] = perplexity(
            kernwright.torch.dequantize(model), tokens
        )
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main()

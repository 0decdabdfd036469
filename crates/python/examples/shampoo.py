"""A small Shampoo optimiser (Gupta, Koren and Singer, 2018).

Each layer's gradient is multiplied on both sides by the inverse fourth roots of its statistics. Those come
from the eigendecompositions of many symmetric matrices, and that call is the only difference between the two
runs that this script compares:

    python shampoo.py
"""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

import torch
from torch import Tensor, nn

import kernwright

Decompose: TypeAlias = Callable[[list[Tensor]], Sequence[tuple[Tensor, Tensor]]]


def with_torch(matrices: list[Tensor]) -> Sequence[tuple[Tensor, Tensor]]:
    return [torch.linalg.eigh(a) for a in matrices]


def with_kernwright(matrices: list[Tensor]) -> Sequence[tuple[Tensor, Tensor]]:
    return kernwright.eigh(matrices)


class Shampoo:
    BETAS = (0.9, 0.95)
    # A share of the largest eigenvalue that is added to each. Those below it are mostly rounding error.
    DAMPING = 1e-3

    def __init__(self, weights: Iterable[Tensor], decompose: Decompose, rate: float = 0.03) -> None:
        self.weights, self.decompose, self.rate, self.steps = list(weights), decompose, rate, 0
        self.means = [torch.zeros_like(w) for w in self.weights]
        self.statistics = [w.new_zeros(size, size) for w in self.weights for size in w.shape]

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor]) -> None:
        first, second = self.BETAS
        self.steps += 1
        rate = self.rate * (1 - second**self.steps) ** 0.5 / (1 - first**self.steps)
        lefts, rights = self.statistics[::2], self.statistics[1::2]
        for g, mean, left, right in zip(gradients, self.means, lefts, rights, strict=True):
            mean.lerp_(g, 1 - first)
            left.lerp_(g @ g.T, 1 - second)
            right.lerp_(g.T @ g, 1 - second)
        roots = [
            (q * (values + self.DAMPING * values[-1]) ** -0.25) @ q.T
            for values, q in self.decompose(self.statistics)
        ]
        for w, mean, left, right in zip(self.weights, self.means, roots[::2], roots[1::2], strict=True):
            w -= rate * left @ mean @ right


def train(decompose: Decompose, width: int, steps: int, device: str) -> dict[str, object]:
    """Fits one network to another."""
    torch.manual_seed(0)

    def network() -> nn.Module:
        sizes = [width // 2, width, width, width // 4]
        layers = [nn.Linear(*pair, bias=False) for pair in pairwise(sizes)]
        return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2]).to(device)

    teacher, student = network().requires_grad_(False), network()
    optimiser, losses, times = Shampoo(student.parameters(), decompose), [], []
    for _ in range(steps):
        start, x = time.perf_counter(), 2 * torch.randn(512, width // 2, device=device)
        loss = (student(x) - teacher(x)).square().sum(1).mean()
        optimiser.step(torch.autograd.grad(loss, optimiser.weights))
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    return {"median_step_ms": 1e3 * sorted(times)[steps // 2], "losses": losses}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--steps", type=int, default=100)
    arguments, device = parser.parse_args(), "cuda" if torch.cuda.is_available() else "cpu"
    runs = {"torch": with_torch, "kernwright": with_kernwright}
    print(
        json.dumps({name: train(run, arguments.width, arguments.steps, device) for name, run in runs.items()})
    )


if __name__ == "__main__":
    main()

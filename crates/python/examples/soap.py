"""A small SOAP-style optimiser: Adam in the eigenbasis of each layer's gradient statistics.

The bases follow by one step of power iteration, which is a QR of many square matrices. That call is
the only difference between the two runs that this script compares. Under torchrun, each rank factors
its share of the matrices:

    python soap.py
    torchrun --nproc-per-node 2 soap.py
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import torch
import torch.distributed as dist

# An optimiser imports this otherwise. Imported after the process group is made, it keeps the group's
# threads alive past `destroy_process_group`, and one of them can abort the exit.
import torch.distributed.nn
from torch import Tensor, nn

import kernwright

Orthogonalise: TypeAlias = Callable[[list[Tensor]], list[Tensor]]


def with_torch(matrices: list[Tensor]) -> list[Tensor]:
    return [torch.linalg.qr(a).Q for a in matrices]


def with_kernwright(matrices: list[Tensor]) -> list[Tensor]:
    return [factors.Q for factors in kernwright.qr(matrices)]


def shared(orthogonalise: Orthogonalise, matrices: list[Tensor]) -> list[Tensor]:
    """Deals the matrices to the ranks, largest first, and gives every rank all the results."""
    if not dist.is_initialized():
        return orthogonalise(matrices)
    ranks, order = dist.get_world_size(), sorted(range(len(matrices)), key=lambda i: -len(matrices[i]))
    own, results = order[dist.get_rank() :: ranks], [torch.empty_like(a) for a in matrices]
    for index, q in zip(own, orthogonalise([matrices[index] for index in own]), strict=True):
        results[index].copy_(q)
    for turn, index in enumerate(order):
        dist.broadcast(results[index], turn % ranks)
    return results


@dataclass
class Side:
    """The statistics of a gradient's rows or columns, and their approximate eigenvectors."""

    statistics: Tensor
    basis: Tensor


class Soap:
    BETAS = (0.9, 0.95)

    def __init__(self, weights: Iterable[Tensor], orthogonalise: Orthogonalise, rate: float = 3e-3) -> None:
        self.weights, self.orthogonalise, self.rate, self.steps = list(weights), orthogonalise, rate, 0
        self.means = [torch.zeros_like(w) for w in self.weights]
        self.squares = [torch.zeros_like(w) for w in self.weights]
        eyes = [[torch.eye(size, device=w.device) for size in w.shape] for w in self.weights]
        self.sides = [[Side(1e-2 * eye, eye) for eye in pair] for pair in eyes]

    @torch.no_grad()
    def step(self, gradients: Iterable[Tensor]) -> None:
        first, second = self.BETAS
        self.steps += 1
        rate = self.rate * (1 - second**self.steps) ** 0.5 / (1 - first**self.steps)
        for w, g, mean, square, (left, right) in zip(
            self.weights, gradients, self.means, self.squares, self.sides, strict=True
        ):
            mean.lerp_(g, 1 - first)
            square.lerp_((left.basis.T @ g @ right.basis) ** 2, 1 - second)
            rotated = left.basis.T @ mean @ right.basis / (square.sqrt() + 1e-5)
            w -= rate * left.basis @ rotated @ right.basis.T
            left.statistics.lerp_(g @ g.T, 1 - second)
            right.statistics.lerp_(g.T @ g, 1 - second)
        sides = [side for pair in self.sides for side in pair]
        bases = shared(self.orthogonalise, [side.statistics @ side.basis for side in sides])
        for side, basis in zip(sides, bases, strict=True):
            side.basis = basis


def train(orthogonalise: Orthogonalise, width: int, steps: int, device: str) -> dict[str, object]:
    """Fits one network to another. Every rank draws the same data, so their gradients agree."""
    torch.manual_seed(0)

    def network() -> nn.Module:
        sizes = [width // 2, width, width, width // 4]
        layers = [nn.Linear(*pair, bias=False) for pair in pairwise(sizes)]
        return nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2]).to(device)

    teacher, student = network().requires_grad_(False), network()
    optimiser, losses, times = Soap(student.parameters(), orthogonalise), [], []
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
    arguments, rank = parser.parse_args(), int(os.environ.get("LOCAL_RANK", 0))
    gpus = torch.cuda.device_count()
    device = f"cuda:{rank % gpus}" if gpus else "cpu"
    if "RANK" in os.environ:
        # NCCL needs a GPU for each rank.
        dist.init_process_group("nccl" if gpus >= int(os.environ["LOCAL_WORLD_SIZE"]) else "gloo")
    runs = {"torch": with_torch, "kernwright": with_kernwright}
    results = {name: train(run, arguments.width, arguments.steps, device) for name, run in runs.items()}
    if int(os.environ.get("RANK", 0)) == 0:
        print(json.dumps(results))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

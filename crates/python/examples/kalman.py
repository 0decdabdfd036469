"""Learns the noise of a square-root Kalman filter, by gradient descent through its QR factorisations.

Many targets move in a plane under random forces, and a sensor sees their positions. The filter keeps each
covariance as U^T U with U upper triangular, so that rounding cannot make it indefinite. The loss is the
negative log-likelihood of what was seen. The same run is made with `kernwright.linalg` and `torch.linalg`:

    python kalman.py
"""

import argparse
import json
import time
from typing import Any

import torch
from torch import Tensor

import kernwright.linalg

# The state is a position and then a velocity, and the sensor sees the position.
STATES, SEEN = 4, 2
MOTION = torch.eye(STATES) + torch.eye(STATES).roll(SEEN, 1).triu()
# Standard deviations.
PROCESS_NOISE, SENSOR_NOISE = torch.tensor([0.1, 0.1, 0.2, 0.3]), torch.tensor([0.5, 1.5])


def simulate(tracks: int, length: int) -> tuple[Tensor, Tensor]:
    """The sightings (length, tracks, SEEN), and for each how many times the usual noise it has."""
    state, sightings, haze = torch.randn(tracks, STATES), [], 0.5 + torch.rand(length, tracks, 1)
    for factor in haze:
        state = state @ MOTION.T + PROCESS_NOISE * torch.randn_like(state)
        sightings.append(state[:, :SEEN] + factor * SENSOR_NOISE * torch.randn(tracks, SEEN))
    return torch.stack(sightings), haze


def surprise(linalg: Any, sightings: Tensor, haze: Tensor, process: Tensor, sensor: Tensor) -> Tensor:
    """The mean negative log-likelihood of a sighting, but for a constant."""
    tracks, motion = sightings.shape[1], MOTION.to(sightings)
    mean = sightings.new_zeros(tracks, 1, STATES)
    root = torch.eye(STATES).to(sightings).expand(tracks, -1, -1)
    terms = []
    for seen, factor in zip(sightings, haze, strict=True):
        mean = mean @ motion.T
        predicted = torch.cat([root @ motion.T, process.diag().expand(tracks, -1, -1)], 1)
        # The R of this array holds the innovation's root, the gain times that, and the state's new root.
        noise = torch.nn.functional.pad((factor * sensor).diag_embed(), (0, STATES))
        r = linalg.qr(torch.cat([noise, torch.cat([predicted[..., :SEEN], predicted], 2)], 1)).R
        spread, gain, root = r[:, :SEEN, :SEEN], r[:, :SEEN, SEEN:], r[:, SEEN:, SEEN:]
        whitened = linalg.solve_triangular(spread, seen[:, None] - mean[..., :SEEN], upper=True, left=False)
        mean = mean + whitened @ gain
        terms.append(whitened.square().sum() / 2 + spread.diagonal(0, 1, 2).abs().log().sum())
    return torch.stack(terms).mean() / tracks


def learn(linalg: Any, sightings: Tensor, haze: Tensor, steps: int) -> dict[str, object]:
    logarithms = sightings.new_zeros(STATES + SEEN, requires_grad=True)
    optimiser, losses, times = torch.optim.Adam([logarithms], lr=0.1), [], []
    for _ in range(steps):
        start = time.perf_counter()
        loss = surprise(linalg, sightings, haze, logarithms[:STATES].exp(), logarithms[STATES:].exp())
        (logarithms.grad,) = torch.autograd.grad(loss, logarithms)
        optimiser.step()
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    noise = logarithms.exp().tolist()
    return {
        "median_step_ms": 1e3 * sorted(times)[steps // 2],
        "process_noise": noise[:STATES],
        "sensor_noise": noise[STATES:],
        "losses": losses,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tracks", type=int, default=256)
    parser.add_argument("--length", type=int, default=30)
    parser.add_argument("--steps", type=int, default=80)
    args, device = parser.parse_args(), "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    sightings, haze = (x.to(device) for x in simulate(args.tracks, args.length))
    runs = {"kernwright": kernwright.linalg, "torch": torch.linalg}
    report = {name: learn(linalg, sightings, haze, args.steps) for name, linalg in runs.items()}
    true = {"process_noise": PROCESS_NOISE.tolist(), "sensor_noise": SENSOR_NOISE.tolist()}
    print(json.dumps(report | {"true": true}))


if __name__ == "__main__":
    main()

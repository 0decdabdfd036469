"""The ways of timing. Each gives a median, in microseconds."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

Row: TypeAlias = dict[str, float]
Shape: TypeAlias = tuple[int, int, int]
Call: TypeAlias = Callable[[], object]

DEVICE = "cuda"
# Several times any L2 cache, so that no call finds its input there.
WALKED_BYTES = 256 << 20

# A median is of so many samples. Eager calls stop sooner once they have taken `_EAGER_MICROSECONDS`.
_SAMPLES = 15
_EAGER_MICROSECONDS = 2e5
_TURNS = 5
# The host is timed for so long, over bursts of calls that are too short to fill the driver's queue.
_HOST_SECONDS = 0.2
_BURST = 20


def elapsed(work: Call) -> float:
    start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return 1e3 * start.elapsed_time(end)


def eager(calls: Sequence[Call]) -> float:
    """One of `calls`, made in turn as a program would: host time included, from a cold L2."""
    calls[0]()
    samples: list[float] = []
    while len(samples) < 2 or (len(samples) < _SAMPLES and sum(samples) < _EAGER_MICROSECONDS):
        torch.cuda.synchronize()
        torch.zeros(WALKED_BYTES, dtype=torch.uint8, device=DEVICE)
        samples.append(elapsed(lambda: [call() for call in calls]))
    return statistics.median(samples) / len(calls)


def _recorded(calls: Sequence[Call]) -> Callable[[], float]:
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    graph.replay()
    return lambda: statistics.median(elapsed(graph.replay) for _ in range(_SAMPLES)) / len(calls)


def replayed(calls: Sequence[Call]) -> float:
    """One of `calls`, made in turn by a CUDA graph."""
    return _recorded(calls)()


def alternated(contenders: dict[str, Sequence[Call]]) -> Row:
    """As `replayed`, but they take turns, since a card at its power limit changes speed as it goes."""
    timers = {name: _recorded(calls) for name, calls in contenders.items()}
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in timers}


def host_time(call: Call) -> float:
    """What `call` takes of the host, with the GPU left to run behind."""

    def burst() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(_BURST):
            call()
        return (time.perf_counter() - start) * 1e6 / _BURST

    samples, end = [burst()], time.perf_counter() + _HOST_SECONDS
    while time.perf_counter() < end:
        samples.append(burst())
    return statistics.median(samples)

"""The benchmarks' work, on the CPU and with no clock."""

import pytest

from kernwright.benchmark import timing
from kernwright.benchmark.__main__ import TIMERS


@pytest.mark.parametrize("name", TIMERS)
def test_each_runs_kernwright_and_if_asked_its_peer(monkeypatch, name):
    monkeypatch.setattr(timing, "DEVICE", "cpu")
    for way in ["eager", "replayed"]:
        monkeypatch.setattr(timing, way, lambda calls: float(calls[0]() is not None))
    monkeypatch.setattr(timing, "_recorded", lambda calls: lambda: timing.replayed(calls))
    for peer in [False, True]:
        row = TIMERS[name][0]((2, 64, 32), peer)
        assert any("torch" in column for column in row) == peer
        assert all(value > 0 for value in row.values())

"""The benchmarks' work, on the CPU and with no clock."""

from functools import partial

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from kernwright.benchmark import models, timing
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


@pytest.fixture
def tiny_models(monkeypatch):
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.1}
    monkeypatch.setattr(timing, "DEVICE", "cpu")
    monkeypatch.setattr(models, "CONFIGS", {k: partial(make, **sizes) for k, make in models.CONFIGS.items()})
    torch.manual_seed(0)


def test_each_model_decodes_in_each_form(tiny_models, monkeypatch):
    monkeypatch.setattr(timing, "replayed", lambda calls: 1e6 * calls[0]().shape[1])
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda: None)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda: 0)
    rows = dict(models.time_models(list(models.CONFIGS), peer=True))
    assert [row["tokens/s"] for row in rows.values()] == [1, 32] * 6


@pytest.mark.parametrize("name", models.CONFIGS)
def test_a_recorded_step_goes_on_decoding(tiny_models, name):
    # Like a CUDA graph, the trace repeats no Python, and refuses a step that reads a tensor on the host.
    model = models.quantize(models.random_model(models.CONFIGS[name]()), exclude=[])
    steps = []
    for is_recorded in (False, True):
        torch.manual_seed(0)
        decoder = models.Decoder(model, 3)
        step = make_fx(partial(decoder))() if is_recorded else (decoder(), decoder)[1]
        steps.append(torch.cat([step().clone() for _ in range(4)], 1))
    assert torch.equal(*steps) and len(steps[0].unique()) > 3


def test_our_logits_are_as_near_to_float32s_as_transformers_own(tiny_models):
    theirs, ours, _ = dict(models.compare_logits()).values()
    assert ours["rerouted %"] > 0 and ours["error %"] > 2 * ours["routed alike %"]
    assert 0 < ours["routed alike %"] <= theirs["routed alike %"]

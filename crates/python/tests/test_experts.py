"""Grouped multiplications and expert layers, against PyTorch and transformers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from processes import succeed, torchrun
from safetensors.torch import load_file, save_file
from transformers import GptOssConfig
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts

from kernwright import Checkpoint, experts, mxfp4


def swiglu(x):
    gate, linear = x[..., ::2].clamp(max=7), x[..., 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (linear + 1)


def assert_near(found, expected, within):
    """Within a share of the largest value."""
    torch.testing.assert_close(
        found.double(), expected.double(), rtol=0, atol=within * expected.abs().max().item()
    )


class Layer:
    """Weights as a file holds them, and tokens with their routing."""

    def __init__(self, device, count, hidden, intermediate, tokens, top_k):
        torch.manual_seed(0)

        def stack(n, k):
            codes = torch.randint(0, 256, (count, n, k // 2), dtype=torch.uint8, device=device)
            scales = torch.randint(119, 123, (count, n, k // 32), dtype=torch.uint8, device=device)
            return codes, scales, torch.randn(count, n, device=device).bfloat16()

        self.up, self.down = stack(2 * intermediate, hidden), stack(hidden, intermediate)
        self.x = torch.randn(tokens, hidden, device=device).bfloat16()
        scores, self.ids = torch.randn(tokens, count, device=device).topk(top_k)
        self.gates = scores.softmax(-1)

    def run(self, **settings):
        weights = experts.Weights(*self.up), experts.Weights(*self.down)
        return experts.layer(self.x, self.ids, self.gates, *weights, **settings)

    @torch.no_grad()
    def by_transformers(self):
        count, hidden, blocks = self.down[1].shape
        config = GptOssConfig(num_local_experts=count, hidden_size=hidden, intermediate_size=32 * blocks)
        with torch.device("meta"):
            module = GptOssExperts(config)
        state = {}
        for name, (codes, scales, bias) in [("gate_up_proj", self.up), ("down_proj", self.down)]:
            state |= {name: mxfp4.dequantize(codes, scales).mT, f"{name}_bias": bias.float()}
        module.load_state_dict(state, assign=True)
        return module(self.x.float(), self.ids, self.gates)


# Only the activation is rounded, to bfloat16: each term of a sum errs by up to 2^-9, and most cancel.
ROUNDING = 2**-8


def test_a_layer_of_gpt_oss_20bs_size_is_transformers(normal):
    layer = Layer(normal(1).device, 32, 2880, 2880, 16, 4)
    assert_near(layer.run(dtype=torch.float32), layer.by_transformers(), ROUNDING)


def test_a_small_layer_on_each_device(device):
    layer = Layer("cpu", 5, 96, 160, 7, 3)
    assert_near(layer.run(dtype=torch.float32, device=device), layer.by_transformers(), ROUNDING)


@pytest.mark.parametrize("activations", ["bf16", "f16", "mxfp4"])
@pytest.mark.parametrize("gated", [False, True])
def test_grouped_matmul(normal, activations, gated):
    plain, bias = mxfp4.quantize(normal(4, 70, 96)), normal(4, 70)
    weights = pickle.loads(pickle.dumps(experts.Weights(*plain, bias).to("cpu"))).to(bias.device)
    a = normal(45, 97, dtype=torch.float16 if activations == "f16" else torch.bfloat16)[:, 1:]
    counts = torch.tensor([3, 0, 41, 1], device=a.device)
    used = mxfp4.dequantize(*mxfp4.quantize(a)) if activations == "mxfp4" else a
    owners = torch.repeat_interleave(counts)
    exact = (
        torch.einsum("mk,mnk->mn", used.double(), mxfp4.dequantize(*plain).double()[owners]) + bias[owners]
    )
    how = {"activations": activations, "swiglu": experts.SwiGlu() if gated else None}
    c = experts.grouped_matmul(a, counts, weights, dtype=torch.float32, **how)
    assert_near(c, swiglu(exact) if gated else exact, 1e-5)
    assert torch.equal(experts.grouped_matmul(a, counts.int(), weights, **how), c.to(a.dtype))


def test_a_very_negative_gate_gives_zero(device):
    weights = experts.Weights(*mxfp4.quantize(torch.zeros(2, 32)), torch.tensor([-1e35, 1]))
    a, how = torch.ones(1, 32).bfloat16(), {"swiglu": experts.SwiGlu(), "device": device}
    assert experts.grouped_matmul(a, None, weights, **how).item() == 0


def test_one_expert_is_a_matmul_with_an_epilogue():
    plain = mxfp4.quantize(np.full((2, 32), 1.5, np.float32))
    weights = experts.Weights(*plain, np.array([1, -1], np.float16))
    c = experts.grouped_matmul(np.ones((1, 3, 32), np.float16), None, weights, activations="f16", dtype="f4")
    np.testing.assert_array_equal(c, np.array([[[49, 47]] * 3], np.float32), strict=True)


def test_a_compiled_layer_gives_the_same(normal):
    layer = Layer(normal(1).device, 4, 64, 32, 5, 2)
    up, down = experts.Weights(*layer.up), experts.Weights(*layer.down)

    def program(x, ids, gates, counts):
        y = experts.layer(x, ids, gates, up, down)
        return experts.grouped_matmul(y, counts, up, swiglu=experts.SwiGlu(limit=3))

    inputs = layer.x, layer.ids, layer.gates, torch.tensor([1, 0, 2, 2], device=layer.x.device)
    assert torch.equal(torch.compile(program, fullgraph=True, backend="aot_eager")(*inputs), program(*inputs))


def test_a_mistake_is_named():
    layer = Layer("cpu", 4, 64, 32, 5, 2)
    x, ids, gates, up, down = (
        layer.x,
        layer.ids,
        layer.gates,
        experts.Weights(*layer.up),
        experts.Weights(*layer.down),
    )
    for call, error, cause in [
        (lambda: experts.layer(x, ids, gates, up, up), ValueError, "do not make a layer"),
        (lambda: experts.layer(x, ids[1:], gates[1:], up, down), ValueError, "top_k"),
        (lambda: experts.layer(x, gates, gates, up, down), TypeError, "ids must be int32 or int64"),
        (lambda: experts.layer(x.float(), ids, gates, up, down), TypeError, "must be bfloat16"),
        (lambda: experts.layer(x, ids.numpy(), gates, up, down), TypeError, "must be too"),
        (lambda: experts.layer(x, ids[1:], gates.clone().requires_grad_(), up, down), ValueError, "top_k"),
        (lambda: experts.grouped_matmul(x, None, up), ValueError, "one for each expert"),
        (lambda: experts.grouped_matmul(x, torch.ones(4).int(), up), ValueError, "share the 5 rows"),
        (lambda: experts.Weights(*layer.up[:2], layer.up[2][1:]), ValueError, "bias must have shape"),
    ]:
        with pytest.raises(error, match=cause):
            call()


def test_transformers_own_weights_quantise_with_transpose(tmp_path):
    layer, tensors = Layer("cpu", 2, 64, 64, 5, 2), {}
    for name, (codes, scales, bias) in [("gate_up_proj", layer.up), ("down_proj", layer.down)]:
        tensors |= {name: mxfp4.dequantize(codes, scales).mT.contiguous(), f"{name}_bias": bias}
    save_file(tensors, tmp_path / "a.safetensors")

    def quantize(*options):
        errors = succeed("quantize", "a.safetensors", "-o", "q.safetensors", *options, cwd=tmp_path).stderr
        return errors, Checkpoint(tmp_path / "q.safetensors")

    errors, checkpoint = quantize("--include=*", "--include=down*bias")
    assert "--transpose" in errors
    for name in ["gate_up_proj", "down_proj"]:
        with pytest.raises(ValueError, match="may have been quantised, or the weights stored transposed"):
            checkpoint.load_experts(name)
    errors, checkpoint = quantize("--include=*", "--transpose=*proj")
    weights = map(checkpoint.load_experts, ["gate_up_proj", "down_proj"])
    y = experts.layer(layer.x, layer.ids, layer.gates, *(one.to("cpu") for one in weights))
    assert not errors and torch.equal(y, layer.run())


def test_the_commands(tmp_path):
    layer, tensors = Layer("cpu", 4, 64, 32, 5, 2), {}
    halves = [[x[:, start::2].contiguous() for x in layer.up] for start in (0, 1)]
    for name, parts in zip(["up", "down", "gate", "linear"], [layer.up, layer.down, *halves], strict=True):
        tensors |= {f"{name}_{part}": x for part, x in zip(["blocks", "scales", "bias"], parts, strict=True)}
    save_file(tensors, tmp_path / "w.safetensors")
    np.savez(tmp_path / "t.npz", x=layer.x.float(), ids=layer.ids, gates=layer.gates)
    np.save(tmp_path / "a.npy", layer.x.float())

    def run(line):
        succeed(*line.split(), "--dtype=f32", "-o", "out.safetensors", cwd=tmp_path)
        return next(iter(load_file(tmp_path / "out.safetensors").values())).clone()

    start, y = "experts t.npz w.safetensors --down down", layer.run(dtype=torch.float32)
    assert torch.equal(run(f"{start} --up up"), y)
    assert_near(
        sum(run(f"{start} --gate gate --up linear --experts {part}") for part in ["0..1", "1..4"]), y, 1e-6
    )
    how = {"swiglu": experts.SwiGlu(limit=0.5), "dtype": torch.float32}
    c = experts.grouped_matmul(layer.x, torch.tensor([2, 0, 0, 3]), experts.Weights(*layer.up), **how)
    assert torch.equal(
        run("grouped a.npy w.safetensors --tensor up --counts 2,0,0,3 --swiglu --limit 0.5"), c
    )


def test_the_example_shares_experts_between_two_ranks(tmp_path):
    layer, tensors = Layer("cpu", 5, 64, 32, 1, 2), {}
    for name, parts in [("e.gate_up_proj", layer.up), ("e.down_proj", layer.down)]:
        tensors |= {f"{name}_{part}": x for part, x in zip(["blocks", "scales", "bias"], parts, strict=True)}
    save_file(tensors, tmp_path / "w.safetensors")
    script = Path(__file__).parents[1] / "examples/expert_parallel.py"
    printed = torchrun(2, script, tmp_path / "w.safetensors", "--layer=e")
    assert json.loads(printed) == {"ranks": 2, "difference": pytest.approx(0, abs=1e-6)}

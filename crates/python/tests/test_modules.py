"""The state of `kernwright.torch`'s modules, and what PEFT and accelerate do with it."""

import copy
import io
import os
import subprocess
import sys
from pathlib import Path

import accelerate
import peft
import pytest
import torch
from conftest import needs_gpu
from safetensors.torch import save_file
from test_experts import Layer, assert_near
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import kernwright.torch
from kernwright import mxfp4
from kernwright.torch import Embedding, Experts, Linear


class Model(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.embed, self.mix = Embedding(20, 64, **settings), Linear(64, 64, **settings)
        self.fused, self.gated = Experts(3, 64, 32, **settings), Experts(3, 64, 32, gating="silu", **settings)

    def forward(self, ids):
        x = self.mix(self.embed(ids))
        gates, choices = x[..., :3].softmax(-1).topk(2)
        return self.fused(x, choices, gates) + self.gated(x, choices, gates)


@pytest.fixture
def state():
    torch.manual_seed(0)

    def drawn(name, like):
        low, high = (120, 124) if name.endswith("scales") else (0, 256)
        return (
            torch.randn(like.shape)
            if like.is_floating_point()
            else torch.randint(low, high, like.shape).byte()
        )

    return {name: drawn(name, like) for name, like in Model(device="meta").state_dict().items()}


def loaded(state, model=None, **how):
    model = model or Model()
    model.load_state_dict(state, **how)
    return model


IDS = torch.tensor([[3, 19, 0], [3, 7, 8]])


def test_every_way_of_loading_gives_the_same_state_and_results(state, tmp_path):
    model, pickled = loaded(state), io.BytesIO()
    assert state.keys() <= dict(model.named_buffers()).keys() | dict(model.named_parameters()).keys()
    torch.save(model, pickled)
    assert state["fused.down_proj_blocks"].numpy().tobytes() in pickled.getvalue()
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    by_accelerate = Model(device="meta")
    accelerate.load_checkpoint_in_model(by_accelerate, str(tmp_path / "model.safetensors"), {"": "cpu"})
    assert by_accelerate.mix.weight_blocks.ndim == 3
    expected = model(IDS)
    assert_close(by_accelerate(IDS), expected)
    for same in [
        loaded(state, Model(device="meta"), assign=True),
        loaded(state, Model(device="meta").to_empty(device="cpu")),
        loaded(state, Model().to("meta"), assign=True),
        torch.load(io.BytesIO(pickled.getvalue()), weights_only=False),
        copy.deepcopy(model),
        kernwright.torch.prepack(by_accelerate),
    ]:
        assert same.mix.weight_blocks.ndim == same.fused.down_proj_blocks.ndim == 1, "it is prepacked"
        assert_close(dict(same.state_dict()), state, rtol=0, atol=0)
        assert torch.equal(same(IDS), expected)
    assert Model(device="meta")(IDS.to("meta")).shape == expected.shape


def test_prepacked_bytes_and_half_a_matrix_are_not_loaded(state):
    model = loaded(state)
    with pytest.raises(RuntimeError, match="mix.weight_blocks and mix.weight_scales do not fit"):  # noqa: RUF043
        model.load_state_dict(state | {"mix.weight_blocks": model.mix.weight_blocks})
    report = model.load_state_dict({"embed.weight_scales": state["embed.weight_scales"] + 1}, strict=False)
    assert "embed.weight_scales" in report.missing_keys
    assert_close(dict(model.state_dict()), state, rtol=0, atol=0)


def test_offloading_takes_the_weights_off_the_device(state, normal):
    device = normal(1).device
    model = loaded(state).to(device)
    expected = model(IDS.to(device))
    accelerate.cpu_offload(model, device, offload_buffers=True)
    for _ in range(2):
        assert all(x.is_meta for x in model.state_dict().values())
        assert_near(model(IDS.to(device)), expected, 2**-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "tracer",
    [
        lambda model, ids: torch.compile(model, fullgraph=True, backend="aot_eager"),
        lambda model, ids: torch.export.export(model, (ids,)).module(),
        lambda model, ids: torch.jit.trace(nn.Sequential(model.embed, model.mix), ids),
    ],
    ids=["compile", "export", "jit"],
)
def test_a_traced_model_gives_the_same(state, normal, tracer):
    model, ids = loaded(state).to(normal(1).device), IDS.to(normal(1).device)
    traced = tracer(model, ids)
    eager = nn.Sequential(model.embed, model.mix) if isinstance(traced, torch.jit.ScriptModule) else model
    assert_near(traced(ids.flip(1)), eager(ids.flip(1)), 1e-6)
    assert model.mix.weight_blocks.ndim == 1


@needs_gpu
def test_a_captured_model_follows_its_input(state):
    model, ids, graph = loaded(state).cuda(), IDS.cuda(), torch.cuda.CUDAGraph()
    model(ids)
    with torch.cuda.graph(graph):
        y = model(ids)
    ids.copy_(IDS.flip(1))
    graph.replay()
    assert torch.equal(y, model(ids))


def test_warming_calls_each_kind_of_module_at_each_size(state):
    model, rows = nn.Sequential(loaded(state), Linear(64, 64), Linear(64, 32)), {}
    for name, module in model.named_modules():
        module.register_forward_hook(lambda _, given, y, name=name: rows.setdefault(name, []).append(len(y)))
    kernwright.torch.warm(model, IDS, tokens=22)
    sizes = [len(IDS), 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 22]
    assert [name for name in rows if rows[name] == sizes] == ["0.mix", "0.fused", "0.gated", "2"]


@needs_gpu
def test_after_warming_no_call_compiles(tmp_path):
    program = """
import os, pathlib, torch, kernwright.torch
from test_modules import Model
model, ids = kernwright.torch.prepack(Model().cuda().bfloat16()), torch.zeros(200, dtype=int, device="cuda")
compiled = lambda: set(pathlib.Path(os.environ["KERNWRIGHT_CACHE_DIR"]).rglob("*"))
kernwright.torch.warm(model, ids[:3], tokens=len(ids))
before = compiled()
with torch.no_grad():
    for tokens in range(1, len(ids) + 1):
        model(ids[:tokens])
assert len(before) > 5 and compiled() == before
"""
    environment = os.environ | {"KERNWRIGHT_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=Path(__file__).parent, check=True)


def test_an_embedding_looks_up_decoded_rows(normal):
    original = nn.Embedding(20, 64, device=normal(1).device)
    table, ids = Embedding.from_embedding(original).bfloat16(), IDS.to(original.weight.device)
    assert torch.equal(table(ids), mxfp4.dequantize(*mxfp4.quantize(original.weight)).bfloat16()[ids])
    assert table(ids[:0]).shape == (0, 3, 64)
    with pytest.raises(TypeError, match="max_norm"):
        Embedding.from_embedding(nn.Embedding(2, 32, max_norm=1))


@pytest.mark.parametrize(
    ("gating", "interleaved", "function"),
    [
        ("silu", False, functional.silu),
        ("gelu", True, functional.gelu),
        ("gelu_tanh", False, lambda x: functional.gelu(x, approximate="tanh")),
    ],
)
def test_plain_gating(normal, gating, interleaved, function):
    layer = Layer(normal(1).device, 4, 64, 32, 9, 2)
    module = Experts(4, 64, 32, device=layer.x.device, gating=gating, interleaved=interleaved)
    names = [
        f"{matrix}_{part}"
        for matrix in ("gate_up_proj", "down_proj")
        for part in ("blocks", "scales", "bias")
    ]
    module.load_state_dict(dict(zip(names, (*layer.up, *layer.down), strict=True)))
    up, down = (mxfp4.dequantize(*stack[:2]).double()[layer.ids] for stack in (layer.up, layer.down))
    sums = torch.einsum("th,tcnh->tcn", layer.x.double(), up) + layer.up[2][layer.ids]
    gate, linear = (sums[..., ::2], sums[..., 1::2]) if interleaved else sums.chunk(2, -1)
    rows = torch.einsum("tci,tchi->tch", function(gate) * linear, down) + layer.down[2][layer.ids]
    assert_near(
        module(layer.x.float(), layer.ids, layer.gates), (rows * layer.gates[..., None]).sum(1), 2**-8
    )


def adapted(state):
    config = peft.LoraConfig(target_modules=["embed", "mix"], init_lora_weights=False)
    return peft.get_peft_model(loaded(state), config)


@pytest.mark.parametrize("safe_merge", [False, True])
def test_merging_into_quantised_weights_is_refused(state, safe_merge):
    model = adapted(state)
    expected = model(IDS)
    for layer in (model.embed, model.mix):
        with pytest.raises(RuntimeError, match=r"kernwright\.torch\.dequantize"):
            layer.merge(safe_merge=safe_merge)
    assert torch.equal(model(IDS), expected)
    assert torch.equal(model.unload()(IDS), loaded(state)(IDS))


def test_an_adapter_merges_into_dequantised_weights(state):
    model = adapted(state)
    expected, without = model.mix(model.embed(IDS)), loaded(state)
    merged = kernwright.torch.dequantize(model).merge_and_unload()
    assert (type(merged.embed), type(merged.mix)) == (nn.Embedding, nn.Linear)
    assert_near(merged.mix(merged.embed(IDS)), expected, 2**-7)
    assert (without.mix(without.embed(IDS)) - expected).abs().max() > expected.abs().max() / 2


def test_no_write_to_a_guarded_weight_is_lost():
    table = Embedding(4, 32)
    for write in [
        lambda: table.weight.add_(1),
        lambda: table.weight.data[1:].T.fill_(1),
        lambda: table.weight.__setitem__(0, 1),
        lambda: setattr(table.weight, "data", torch.ones(4, 32)),
        lambda: torch.ones(4, 32, out=table.weight),
        lambda: nn.init.normal_(table.weight),
        lambda: setattr(table, "weight", Embedding(4, 32).weight),
    ]:
        with pytest.raises((RuntimeError, AttributeError), match="would be lost"):
            write()
    assert type(table.weight.clone().add_(1)) is type(table.weight @ torch.ones(32)) is torch.Tensor

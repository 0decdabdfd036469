"""NVFP4, from arrays to whole models."""

import copy
import json
import pickle

import gguf
import ml_dtypes
import numpy as np
import pytest
import torch
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from processes import succeed
from safetensors.torch import load_file, save_file
from test_experts import assert_near
from test_transformers import CONFIGS, ROUNDING, kinds, logits, quantize, rewrite
from transformers import AutoModelForCausalLM

import kernwright.torch
from kernwright import Checkpoint, experts, mxfp4
from kernwright.torch import Embedding, Experts, Linear
from kernwright.transformers import load

BF16 = torch.bfloat16


def nvfp4(x, **options):
    return mxfp4.quantize(x, format="nvfp4", **options)


def decoded(codes, scales, tensor_scale):
    """By compressed-tensors' table of codes, and torch's FP8."""
    flat = codes.cpu().reshape(-1, codes.shape[-1])
    values = unpack_fp4_from_uint8(flat, len(flat), 2 * flat.shape[1], torch.float32).to(codes.device)
    units = scales.view(torch.float8_e4m3fn).float() * tensor_scale[..., None]
    return values.view(*codes.shape[:-1], -1) * units.repeat_interleave(16, -1)


def rounded(x):
    return decoded(*nvfp4(x)) if x.ndim == 2 else torch.stack([rounded(expert) for expert in x])


def test_a_round_trip_loses_less_than_in_mxfp4(normal):
    x = 0.02 * normal(3, 70, 96)
    q = nvfp4(x)
    assert (q.codes.shape, q.scales.shape, q.tensor_scale.shape) == ((3, 70, 48), (3, 70, 6), (3, 70))
    assert (q.tensor_scale.cpu() == x.abs().max().cpu() / (6 * 448)).all()
    values = mxfp4.dequantize(*q)
    assert torch.equal(values, decoded(*q))
    assert torch.dist(values, x) < 0.9 * torch.dist(mxfp4.dequantize(*mxfp4.quantize(x)), x)
    as_files_have_it = (q.codes, q.scales.view(torch.float8_e4m3fn), q.tensor_scale[0, 0].item())
    assert torch.equal(mxfp4.dequantize(*as_files_have_it, dtype=BF16), values.to(BF16))
    assert (nvfp4(x, tensor_scale=0.5).tensor_scale == 0.5).all()


def test_host_data_gives_the_same_bytes_on_each_device(device):
    random = np.random.default_rng(0)
    w, a = (
        random.standard_normal((37, 48), np.float32),
        random.standard_normal((5, 48)).astype(ml_dtypes.bfloat16),
    )
    q = nvfp4(w, device=device)
    for found, expected in zip(q, nvfp4(torch.from_numpy(w)), strict=True):
        np.testing.assert_array_equal(found, expected.numpy())
    c = mxfp4.matmul(a, mxfp4.Weights(*q), activations="bf16", device=device)
    expected = a.astype(np.float32) @ mxfp4.dequantize(*q, device=device).T
    np.testing.assert_allclose(c.astype(np.float32), expected, rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("rows", [3, 200])
def test_each_part_of_a_fused_projection_keeps_its_tensor_scale(rows, normal):
    parts = [nvfp4(size * normal(n, 208)) for n, size in [(64, 1), (16, 0.01), (16, 30)]]
    fused = mxfp4.Nvfp4(*map(torch.cat, zip(*parts, strict=True)))
    weights, a = mxfp4.Weights(*fused), normal(rows, 208, dtype=BF16)
    assert (weights.format, weights.shape) == ("nvfp4", (96, 208))
    for activations, input_scale, values in [
        ("bf16", None, a.float()),
        ("nvfp4", 0.01, decoded(*nvfp4(a, tensor_scale=0.01))),
    ]:
        c = mxfp4.matmul(a, weights, activations=activations, input_scale=input_scale)
        expected = values.double() @ decoded(*fused).double().T
        for columns in (slice(0, 64), slice(64, 80), slice(80, 96)):
            assert_near(c[:, columns], expected[:, columns], 2**-8)
    torch.testing.assert_close(pickle.loads(pickle.dumps(weights)).unpack(), fused, rtol=0, atol=0)


@pytest.mark.parametrize("tokens", [1, 40])
def test_a_layer_of_experts_and_its_gradient(tokens, normal):
    up, down = nvfp4(0.1 * normal(3, 96, 80)), nvfp4(0.1 * normal(3, 80, 48))
    own = torch.tensor([[1.0], [0.5], [3.0]], device=up.codes.device)
    up = up._replace(tensor_scale=own * up.tensor_scale[0, 0])
    x, gates = normal(tokens, 80, dtype=BF16).requires_grad_(), normal(tokens, 2)
    ids = normal(tokens, 3).topk(2).indices
    stacks = [experts.Weights(q.codes, q.scales, tensor_scale=q.tensor_scale) for q in (up, down)]
    stacks = pickle.loads(pickle.dumps(stacks))

    sums = torch.einsum("th,tknh->tkn", x.float(), decoded(*up)[ids])
    gate, linear = sums[..., ::2].clamp(max=7), sums[..., 1::2].clamp(-7, 7)
    hidden = gate * torch.sigmoid(1.702 * gate) * (linear + 1)
    expected = torch.einsum("tk,tki,tkhi->th", gates, hidden, decoded(*down)[ids])
    assert_near(experts.layer(x.detach(), ids, gates, *stacks), expected.detach(), ROUNDING)
    found = torch.autograd.grad(experts.layer(x, ids, gates, *stacks).float().square().sum(), x)[0]
    assert_near(found, torch.autograd.grad(expected.square().sum(), x)[0], 2 * ROUNDING)


def test_mistakes_are_named():
    x = torch.ones(4, 32)
    q, a = nvfp4(x), x.to(BF16)
    for message, mistake in [
        ("NVFP4 needs its `tensor_scale`", lambda: mxfp4.Weights(q.codes, q.scales)),
        ("broadcast to the rows", lambda: mxfp4.dequantize(q.codes, q.scales, torch.ones(3))),
        ("multiple of 16", lambda: nvfp4(x[:, :24])),
        ("`rule` is for mxfp4", lambda: nvfp4(x, rule="floor")),
        ("must be within", lambda: nvfp4(x, tensor_scale=0.0)),
        ("mxfp4 or nvfp4", lambda: mxfp4.quantize(x, format="nf4")),
        ("goes with nvfp4", lambda: mxfp4.matmul(a, mxfp4.Weights(*q), input_scale=1.0)),
        (
            "need NVFP4 weights",
            lambda: mxfp4.matmul(a, mxfp4.Weights(*mxfp4.quantize(x)), activations="nvfp4"),
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()


def test_modules_keep_their_tensor_scales_in_float32(normal):
    device = normal(1).device
    table, layer = torch.nn.Embedding(9, 48, device=device), torch.nn.Linear(48, 20, device=device)
    model = torch.nn.Sequential(
        Embedding.from_embedding(table, format="nvfp4"), Linear.from_linear(layer, format="nvfp4")
    )
    ids, state = torch.tensor([3, 0, 8], device=device), copy.deepcopy(model.state_dict())
    expected = (rounded(table.weight)[ids] @ rounded(layer.weight).T + layer.bias).detach()
    assert_near(model(ids), expected, ROUNDING)
    assert_near(torch.compile(model.to(BF16), fullgraph=True, backend="aot_eager")(ids), expected, ROUNDING)
    assert torch.equal(model.state_dict()["1.weight_tensor_scales"], state["1.weight_tensor_scales"])

    with torch.device("meta"):
        empty = torch.nn.Sequential(Embedding(9, 48, format="nvfp4"), Linear(48, 20, format="nvfp4"))
    empty.load_state_dict(state, assign=True)
    assert_near(pickle.loads(pickle.dumps(empty))(ids), expected, ROUNDING)
    x = normal(5, 48).requires_grad_()
    assert_near(
        torch.autograd.grad(empty[1](x).sum(), x)[0], rounded(layer.weight).sum(0).expand(5, 48), ROUNDING
    )


def test_gguf_decodes_to_the_gguf_packages_values(tmp_path):
    kind, random = gguf.GGMLQuantizationType.NVFP4, np.random.default_rng(0)
    blocks = random.integers(0, 255, (3, 5, 72), np.uint8)
    blocks[0, 0, 0] = 0x7F
    writer, scales = gguf.GGUFWriter(tmp_path / "m.gguf", "llama"), np.float32([1, 0.5, 4])
    writer.add_tensor("blk.0.ffn_up_exps.weight", blocks, raw_dtype=kind)
    writer.add_tensor("blk.0.ffn_up_exps.scale", scales)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    expected = gguf.dequantize(blocks, kind) * scales[:, None, None]
    found = Checkpoint(tmp_path / "m.gguf").load(
        "blk.0.ffn_up_exps.weight", experts=range(0, 3), columns=range(0, 112)
    )
    np.testing.assert_array_equal(mxfp4.dequantize(*found), expected[..., :112])


def test_the_command_quantises_multiplies_and_decodes(tmp_path):
    def run(*arguments):
        return json.loads(succeed(*arguments, "--json", cwd=tmp_path).stdout)

    w = torch.randn(2, 6, 48) * torch.tensor([1, 1e-3]).view(2, 1, 1)
    save_file({"stack": w, "one": w[0].clone()}, tmp_path / "w.safetensors")
    run("quantize", "w.safetensors", "-o", "q.safetensors", "--format=nvfp4")
    run("dequantize", "q.safetensors", "--tensor=stack", "-o", "v.npy")
    assert torch.equal(torch.from_numpy(np.load(tmp_path / "v.npy")), rounded(w))
    for options in (["--activations=bf16"], ["--activations=nvfp4", "--input-scale=0.01"]):
        assert run("matmul", "--random=3x48", "q.safetensors", "--tensor=one", "--check", *options)["check"][
            "passed"
        ]
    np.save(tmp_path / "a.npy", a := np.ones((3, 48), np.float32))
    run("grouped", "a.npy", "q.safetensors", "--tensor=stack", "--counts=0,3", "-o", "c.npy", "--dtype=f32")
    assert_near(torch.from_numpy(np.load(tmp_path / "c.npy")), torch.from_numpy(a) @ rounded(w[1]).T, 1e-5)


def saved(kind, folder):
    """A float32 model in `folder`, and the same with its layers' weights rounded."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(CONFIGS[kind]()).eval().requires_grad_(False)
    model.save_pretrained(folder)
    for name, x in model.named_parameters():
        if name.removesuffix(".weight").endswith("_proj"):
            x.copy_(rounded(x.mT).mT if kind == "gpt_oss" and x.ndim == 3 else rounded(x))
    return model


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["gpt_oss", "qwen3_moe"])
def test_a_model_is_quantised_as_it_loads_and_saves_and_is_offloaded(kind, normal, tmp_path):
    expected, device = saved(kind, tmp_path / "a"), normal(1).device
    model = load(tmp_path / "a", format="nvfp4", device_map=device)
    assert kinds(model) == {Linear, Experts}
    assert_near(logits(model), logits(expected), ROUNDING)
    model.save_pretrained(tmp_path / "b")
    again = AutoModelForCausalLM.from_pretrained(tmp_path / "b", device_map=device)
    assert torch.equal(logits(again), logits(model))
    w4a4 = load(tmp_path / "b", activations="nvfp4", device_map=device)
    assert 0 < torch.dist(logits(w4a4), logits(model)) < 0.5 * logits(model).norm()

    names = ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    places = dict.fromkeys(names, "cpu") | {"model.layers.1": "disk"}
    halved = load(tmp_path / "b", dtype=BF16, device_map="cpu")
    offloaded = load(tmp_path / "b", dtype=BF16, device_map=places, offload_folder=tmp_path / "offloaded")
    assert torch.equal(logits(offloaded), logits(halved))
    name = "model.layers.0.self_attn.q_proj.weight_tensor_scales"
    assert torch.equal(halved.state_dict()[name], model.state_dict()[name].cpu())


def test_a_model_as_modelopt_lays_it_out(tmp_path):
    def theirs(state):
        for name in [name for name in state if name.endswith("_proj.weight")]:
            codes, scales, tensor_scale = nvfp4(state[name])
            expected[name], module = decoded(codes, scales, tensor_scale), name.removesuffix("weight")
            state |= {name: codes, f"{name}_scale": scales.view(torch.float8_e4m3fn)}
            state |= {f"{name}_scale_2": tensor_scale[0].clone(), f"{module}input_scale": torch.tensor(0.25)}
        return state | {"model.layers.0.self_attn.k_proj.k_scale": torch.ones(())}

    expected = {}
    saved("qwen3_moe", tmp_path / "a")
    saved("qwen3_moe", tmp_path / "b")
    rewrite(tmp_path / "a", theirs, quantization_config={"quant_method": "modelopt"})
    rewrite(tmp_path / "b", lambda state: state | expected)
    assert Checkpoint(tmp_path / "a").input_scale("model.layers.0.mlp.experts.*.up_proj.weight") == 0.25
    assert_near(
        logits(load(tmp_path / "a")), logits(AutoModelForCausalLM.from_pretrained(tmp_path / "b")), ROUNDING
    )


@pytest.mark.filterwarnings("ignore")
def test_what_the_command_writes_loads_in_compressed_tensors(tmp_path):
    saved("llama", tmp_path / "a")
    quantize(tmp_path / "a", tmp_path / "b", "--format=nvfp4", "--layout=compressed-tensors")
    state = load_file(tmp_path / "b/model.safetensors")
    fused = {state[f"model.layers.0.self_attn.{name}_proj.weight_global_scale"].item() for name in "qkv"}
    assert len(fused) == 1, "vLLM keeps one for the three"
    theirs, ours = AutoModelForCausalLM.from_pretrained(tmp_path / "b", dtype=BF16), load(tmp_path / "b")
    assert not kinds(theirs) and kinds(ours) == {Linear}
    assert_near(logits(ours), logits(theirs), 2 * ROUNDING)
    original = load_file(tmp_path / "a/model.safetensors")["model.layers.0.mlp.down_proj.weight"]
    assert_near(
        kernwright.torch.dequantize(ours).model.layers[0].mlp.down_proj.weight, rounded(original), 1e-6
    )

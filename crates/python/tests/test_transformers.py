"""Tiny random models, against transformers' own on the dequantised weights."""

import json
import re

import peft
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from processes import succeed
from safetensors.torch import load_file, save_file
from test_experts import assert_near
from transformers import AutoModelForCausalLM

import kernwright.torch
from kernwright import mxfp4
from kernwright.torch import Embedding, Experts, Linear
from kernwright.transformers import Config, load

SIZES = {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"num_key_value_heads": 2, "head_dim": 32, "intermediate_size": 64, "initializer_range": 0.1}
SIZES |= {"bos_token_id": 1, "eos_token_id": None}
# Every expert serves each token, so that rounding cannot change a choice; the gates still tell them apart.
MOE = SIZES | {"num_experts_per_tok": 3}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**SIZES, tie_word_embeddings=True),
    "gpt_oss": lambda: transformers.GptOssConfig(**MOE, num_local_experts=3),
    "qwen3_moe": lambda: transformers.Qwen3MoeConfig(**MOE, num_experts=3, moe_intermediate_size=32),
    "mixtral": lambda: transformers.MixtralConfig(**MOE, num_local_experts=3),
    "gpt2": lambda: transformers.GPT2Config(
        vocab_size=96, n_positions=16, n_embd=64, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=None
    ),
}
IDS = torch.arange(14).view(2, 7) * 5 + 3

# Each layer's input is rounded to bfloat16. Quantising the weights moves the logits by 0.2 of the largest.
ROUNDING = 0.02


def rounded(x):
    return mxfp4.dequantize(*mxfp4.quantize(x))


def saved(kind, folder, **how):
    """A float32 model in `folder`, and the same with its layers' weights rounded to MXFP4."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(CONFIGS[kind]()).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(std=0.1)
    model.save_pretrained(folder, **how)
    for name, x in model.named_parameters():
        if re.search(r"(_proj|c_attn|c_fc)(\.weight)?$", name):
            is_transposed = kind == "gpt2" or (kind == "gpt_oss" and x.ndim == 3)
            x.copy_(rounded(x.mT).mT if is_transposed else rounded(x))
    return model


def quantize(source, target, *options):
    succeed("quantize", source, "-o", target, *options)


def rewrite(folder, change, **config):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))


@torch.no_grad()
def logits(model):
    return model(IDS.to(model.device if model.device.type != "meta" else "cpu")).logits.cpu()


def kinds(model):
    return {type(module) for module in model.modules()} & {Embedding, Experts, Linear}


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_model_is_quantised_as_it_loads_and_generates_saves_and_loads_again(kind, normal, tmp_path):
    expected, device = saved(kind, tmp_path / "a"), normal(1).device
    model = load(tmp_path / "a", format="mxfp4", device_map=device)
    assert type(model) is type(expected) and kinds(model) == {Linear} | (
        {Experts} if "num_experts_per_tok" in vars(model.config) else set()
    )
    assert all(x.ndim == 1 for name, x in model.named_parameters() if name.endswith("_blocks")), (
        "it is prepacked"
    )
    assert_near(logits(model), logits(expected), ROUNDING)
    assert_near(model(IDS.to(device)).logits.detach().cpu(), logits(expected), ROUNDING)

    tokens = model.generate(IDS.to(device), max_new_tokens=3, do_sample=False).cpu()
    scores = expected(tokens).logits[:, -4:-1]
    assert_near(scores.gather(-1, tokens[:, -3:, None])[..., 0], scores.amax(-1), 2 * ROUNDING)

    model.save_pretrained(tmp_path / "b", max_shard_size="60KB")
    again = AutoModelForCausalLM.from_pretrained(tmp_path / "b", device_map=device)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(logits(again), logits(model))
    w4a8, w4a4 = (
        torch.dist(logits(load(tmp_path / "b", activations=mode, device_map=device)), logits(model))
        for mode in ("fp8", "mxfp4")
    )
    assert 0 < w4a8 < w4a4 / 2


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("qwen3_moe", ["--include=*_proj.weight"]),
        ("mixtral", ["--include=*_proj.weight", "--include=*.experts.*"]),
        ("gpt_oss", ["--include=*_proj", "--include=*_proj.weight", "--transpose=*experts*_proj"]),
    ],
)
def test_what_the_command_writes_loads(kind, options, tmp_path):
    expected = saved(kind, tmp_path / "a", max_shard_size="200KB")
    quantize(tmp_path / "a", tmp_path / "b", *options)
    model = load(tmp_path / "b")
    assert kinds(model) == {Linear, Experts}
    assert_near(logits(model), logits(expected), ROUNDING)


@pytest.mark.parametrize(
    ("kind", "decoded", "quantised"),
    [
        ("llama", "1 4-bit .*embed_tokens", {Linear}),
        ("gpt_oss", "6 4-bit .*--transpose", {Linear, Embedding}),
    ],
)
def test_what_no_module_can_take_is_decoded(kind, decoded, quantised, tmp_path):
    saved(kind, tmp_path / "a")
    quantize(tmp_path / "a", tmp_path / "b")
    rewrite(
        tmp_path / "a",
        lambda state: {k: rounded(x) if x.ndim > 1 and "bias" not in k else x for k, x in state.items()},
    )
    with pytest.warns(UserWarning, match=decoded):
        model = load(tmp_path / "b")
    assert kinds(model) == quantised
    assert_near(logits(model), logits(AutoModelForCausalLM.from_pretrained(tmp_path / "a")), ROUNDING)


def test_gpt_oss_as_it_is_published(tmp_path):
    def published(state):
        for name in [name for name in state if name.endswith("_proj")]:
            codes, scales = mxfp4.quantize(state.pop(name).mT)
            state |= {f"{name}_blocks": codes.view(*scales.shape, 16), f"{name}_scales": scales}
        return {name: x.bfloat16() if x.is_floating_point() else x for name, x in state.items()}

    saved("gpt_oss", tmp_path)
    rewrite(tmp_path, published, dtype=None, quantization_config={"quant_method": "mxfp4"})
    assert load(tmp_path).dtype == torch.bfloat16
    model = load(tmp_path, dtype=torch.float32, use_cache=False)
    assert kinds(model) == {Experts} and not model.config.use_cache
    theirs = AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=transformers.Mxfp4Config(dequantize=True)
    )
    assert_near(logits(model), logits(theirs.float()), ROUNDING)


@pytest.mark.parametrize(("codes", "method"), [("weight_packed", "compressed-tensors"), ("weight", "quark")])
def test_other_tools_names(codes, method, tmp_path):
    def theirs(state):
        for name in [name.removesuffix("weight") for name in state if name.endswith("_proj.weight")]:
            state[name + codes], state[name + "weight_scale"] = mxfp4.quantize(state.pop(name + "weight"))
        return state

    expected = saved("qwen3_moe", tmp_path)
    rewrite(tmp_path, theirs, quantization_config={"quant_method": method})
    assert_near(logits(load(tmp_path)), logits(expected), ROUNDING)


def without(*endings):
    return lambda state: {name: x for name, x in state.items() if not name.endswith(endings)}


UP = "model.layers.1.mlp.experts.gate_up_proj"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without(f"{UP}_blocks", f"{UP}_scales"), "lacks .*1.mlp.experts.gate_up_proj$"),
        (
            without("0.self_attn.q_proj.weight_scales"),
            "q_proj.weight. is codes that lack their scales",
        ),
        (without("model.norm.weight"), "lacks model.norm.weight"),
        (lambda state: state | {"model.more": torch.ones(1)}, "extra model.more"),
        (
            lambda state: state | {k: x[:2] for k, x in state.items() if UP in k},
            r"is \(2, 64, 64\) in the checkpoint",
        ),
        (lambda state: state | {f"{UP}_scales": state[f"{UP}_scales"].view(torch.float8_e4m3fn)}, "NVFP4"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_checkpoint_that_does_not_fit_is_refused(change, message, tmp_path):
    saved("qwen3_moe", tmp_path)
    load(tmp_path, format="mxfp4").save_pretrained(tmp_path / "b")
    rewrite(tmp_path / "b", change)
    with pytest.raises(ValueError, match=message):
        AutoModelForCausalLM.from_pretrained(tmp_path / "b")


def test_the_choice_of_what_to_quantise(tmp_path):
    saved("llama", tmp_path)
    with pytest.raises(ValueError, match='pass format="mxfp4"'):
        load(tmp_path)
    config = Config(format="mxfp4", exclude=["*.self_attn.*", "*.0.*"], rule="ceil")
    model = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=config)
    names = [name for name, module in model.named_modules() if isinstance(module, Linear)]
    assert names == [f"model.layers.1.mlp.{name}_proj" for name in ("gate", "up", "down")]
    original = load_file(tmp_path / "model.safetensors")[f"{names[0]}.weight"]
    assert torch.equal(
        model.state_dict()[f"{names[0]}.weight_scales"], mxfp4.quantize(original, rule="ceil").scales
    )
    assert config.format == "mxfp4", "the caller's config is left as it was"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_layer_is_offloaded(is_stored, normal, tmp_path):
    expected, device = saved("gpt_oss", tmp_path / "a"), normal(1).device
    if is_stored:
        load(tmp_path / "a", format="mxfp4").save_pretrained(tmp_path / "a")
    names = ["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb", "lm_head"]
    places = dict.fromkeys(names, 0 if device.type == "cuda" else "cpu")
    places["model.layers.1"] = "cpu" if device.type == "cuda" else "disk"
    model = load(tmp_path / "a", format="mxfp4", device_map=places, offload_folder=tmp_path / "offloaded")
    assert_near(logits(model), logits(expected), ROUNDING)
    assert all(x.is_meta for x in model.model.layers[1].state_dict().values())
    model.save_pretrained(tmp_path / "b")
    assert_near(logits(load(tmp_path / "b")), logits(expected), ROUNDING)


@pytest.mark.filterwarnings("ignore")
def test_a_model_compiles_whole(tmp_path):
    saved("qwen3_moe", tmp_path)
    model = load(tmp_path, format="mxfp4", use_cache=False, num_hidden_layers=2)
    assert_near(logits(torch.compile(model, fullgraph=True, backend="eager")), logits(model), 1e-6)


@pytest.mark.parametrize("kind", ["gpt_oss", "qwen3_moe"])
def test_lora_learns_as_on_dequantised_weights_and_its_merge_is_kept(kind, normal, tmp_path):
    device = normal(1).device
    ids = IDS.to(device)

    def train(model):
        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj", "o_proj"]))
        optimiser, losses = torch.optim.SGD([x for x in model.parameters() if x.requires_grad], lr=0.3), []
        for _ in range(8):
            optimiser.zero_grad()
            loss = model(ids, labels=ids).loss
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
        return model, losses

    _, expected = train(saved(kind, tmp_path / "a").to(device))
    model, losses = train(load(tmp_path / "a", format="mxfp4", device_map=device))
    assert losses[-1] < 0.8 * losses[0]
    assert losses == pytest.approx(expected, rel=0.01)

    trained = logits(model)
    with pytest.raises(RuntimeError, match="would be lost"):
        model.merge_and_unload()
    kernwright.torch.dequantize(model).merge_and_unload().save_pretrained(tmp_path / "b")
    assert_near(logits(load(tmp_path / "b")), trained, ROUNDING)


def test_a_real_model_answers_after_each_way_of_loading_it(tmp_path):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    except OSError:
        pytest.skip(f"{name} could not be fetched")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    question = [
        {"role": "system", "content": ""},
        {"role": "user", "content": "What is the capital of France?"},
    ]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")

    def answer(model):
        assert kinds(model) == {Linear}
        tokens = model.generate(**prompt.to(model.device), max_new_tokens=7, do_sample=False)
        return tokenizer.decode(tokens[0, prompt.input_ids.shape[1] :])

    where = {"device_map": "cuda" if torch.cuda.is_available() else "cpu"}
    model = load(folder, format="mxfp4", **where)
    assert "Paris" in answer(model)
    model.save_pretrained(tmp_path / "saved")
    quantize(folder, tmp_path / "written", "--include=*_proj.weight")
    for other in (
        AutoModelForCausalLM.from_pretrained(tmp_path / "saved", **where),
        load(tmp_path / "written", **where),
    ):
        torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
        assert "Paris" in answer(other)

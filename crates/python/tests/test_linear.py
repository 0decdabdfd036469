"""`kernwright.torch.Linear`."""

import copy
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import needs_gpu
from processes import succeed
from safetensors.torch import load_file, save_file
from transformers.pytorch_utils import Conv1D

from kernwright import mxfp4
from kernwright.torch import Linear


def model(layer, **settings):
    return torch.nn.Sequential(layer(64, 96, **settings), torch.nn.ReLU(), layer(96, 10, False, **settings))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_it_is_linear_on_the_dequantised_weights(normal, dtype):
    x = normal(2, 3, 64, dtype=torch.bfloat16).to(dtype)
    original = torch.nn.Linear(64, 50)
    y = Linear.from_linear(original).to(x.device, dtype)(x)
    weight = mxfp4.dequantize(*mxfp4.quantize(original.weight))
    assert y.dtype == dtype
    torch.testing.assert_close(
        y.float().cpu(), x.float().cpu() @ weight.T + original.bias, rtol=2**-7, atol=2**-8
    )


def test_its_state_is_what_the_command_writes(tmp_path):
    original, x = model(torch.nn.Linear), torch.randn(4, 64)
    save_file(original.state_dict(), tmp_path / "a.safetensors")
    succeed("quantize", "a.safetensors", "-o", "b.safetensors", cwd=tmp_path)
    state = load_file(tmp_path / "b.safetensors")
    converted = torch.nn.Sequential(
        Linear.from_linear(original[0]), original[1], Linear.from_linear(original[2])
    )
    torch.testing.assert_close(dict(converted.state_dict()), state, rtol=0, atol=0)

    loaded, assigned, pickled = model(Linear), model(Linear, device="meta"), io.BytesIO()
    loaded.load_state_dict(state)
    assigned.load_state_dict(state, assign=True)
    torch.save(converted, pickled)
    assert state["0.weight_blocks"].numpy().tobytes() in pickled.getvalue()
    unpickled = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)
    compiled = torch.compile(loaded, fullgraph=True, backend="aot_eager")
    for same in [loaded, assigned.to("cpu"), unpickled, copy.deepcopy(converted), compiled]:
        assert torch.equal(same(x), converted(x))

    swapped = {key.replace("0.weight", "2.weight"): value for key, value in state.items() if "0." in key}
    for wrong, cause in [(original.state_dict(), "Missing.*weight_blocks"), (state | swapped, "do not fit")]:
        with pytest.raises(RuntimeError, match=cause):
            loaded.load_state_dict(wrong)


@torch.no_grad()
def test_it_serves_where_a_linear_is_expected():
    block, x = torch.nn.TransformerEncoderLayer(64, 2, 96, batch_first=True).eval(), torch.randn(2, 5, 64)
    converted = copy.deepcopy(block)
    converted.linear1 = layer = Linear.from_linear(block.linear1)
    block.linear1.weight.copy_(mxfp4.dequantize(*mxfp4.quantize(block.linear1.weight)))
    torch.testing.assert_close(converted(x), block(x), rtol=0, atol=0.01)
    with torch.autocast("cpu"):
        assert layer(x).dtype == block.linear1(x).dtype == torch.bfloat16
    assert layer.half().weight.dtype == torch.float16
    for wrong in [lambda: layer.type(torch.float16), lambda: Linear.from_linear(Conv1D(64, 64))]:
        with pytest.raises(TypeError):
            wrong()


@needs_gpu
def test_a_captured_call_sees_new_inputs_and_weights():
    first, second = (Linear.from_linear(torch.nn.Linear(64, 50)).cuda() for _ in range(2))
    x, graph = torch.zeros(4, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = first(x)
    x.normal_()
    first.load_state_dict(second.state_dict())
    graph.replay()
    assert torch.equal(y, second(x))


def test_the_perplexity_example():
    example = Path(__file__).parents[1] / "examples/perplexity.py"
    ran = subprocess.run([sys.executable, example, "--tokens=128"], capture_output=True, text=True)
    if "OSError" in ran.stderr:
        pytest.skip("SmolLM2 could not be fetched")
    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout)
    ours = {format: found[f"{format} weights, bf16 activations"] for format in ("mxfp4", "nvfp4")}
    for format, perplexity in ours.items():
        assert perplexity == pytest.approx(found[f"{format} weights, decoded, in PyTorch"], rel=0.01)
        assert found["original"] < 0.98 * perplexity

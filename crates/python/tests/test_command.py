"""The command on what NumPy and SciPy write, and transformers on what the command writes."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from processes import command

A = np.random.default_rng(0).standard_normal((5, 3))


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.txt", lambda name: np.savetxt(name, A, header="three columns")),
        ("a.csv", lambda name: np.savetxt(name, A, delimiter=",", header="x,y,z", comments="")),
        ("dense.mtx", lambda name: scipy.io.mmwrite(name, A)),
        ("sparse.mtx", lambda name: scipy.io.mmwrite(name, scipy.sparse.csr_array(A))),
        ("a.npz", lambda name: np.savez(name, a=A, names=["x", "y"], notes={}, mask=A > 0, z=1j * A[0])),
    ],
)
def test_a_matrix_is_read_however_it_was_saved(name, save):
    save(name)
    ran = command("qr", name, "--mode=r", "-o", "r.npy")
    assert (ran.returncode, ran.stderr) == (0, "")
    np.testing.assert_allclose(np.load("r.npy"), np.linalg.qr(A, "r"), atol=1e-13)


def test_a_real_and_a_complex_matrix_in_one_file_need_a_choice():
    np.savez("a.npz", a=A, z=1j * A)
    assert "choose one with --tensor" in command("qr", "a.npz").stderr
    assert command("qr", "a.npz", "--tensor=z", "--check").returncode == 0


def test_what_scipy_saves_in_its_own_formats_is_named():
    scipy.io.savemat("a.mat", {"a": A})
    scipy.sparse.save_npz("a.npz", scipy.sparse.coo_array(A))
    assert "MATLAB .mat file" in command("qr", "a.mat").stderr
    assert "sparse matrix of SciPy's" in command("qr", "a.npz").stderr


# Its weights lie on MXFP4's grid, so the quantised model must give the very same logits.
ROUND_TRIP = """
import subprocess, sys, torch
from transformers import AutoModelForCausalLM, Qwen3MoeConfig

config = Qwen3MoeConfig(
    vocab_size=64, hidden_size=64, moe_intermediate_size=32, num_experts=2, num_experts_per_tok=1,
    num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2, tie_word_embeddings=True,
)
torch.manual_seed(0)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
for weights in model.parameters():
    weights.data = torch.randint_like(weights, -4, 5) / 16
model.save_pretrained("model")
quantize = ["quantize", "model", "--layout=compressed-tensors", "-o", "out"]
assert "10 quantised" in subprocess.check_output([sys.executable, "-m", "kernwright", *quantize], text=True)

sys.modules["kernwright"] = None
loaded, faults = AutoModelForCausalLM.from_pretrained("out", output_loading_info=True)
assert not any(faults.values()), faults
ids = torch.arange(8)[None]
torch.testing.assert_close(loaded(ids).logits, model(ids).logits, rtol=0, atol=0)
"""


def test_transformers_loads_the_compressed_tensors_layout_without_kernwright():
    ran = subprocess.run([sys.executable, "-c", ROUND_TRIP], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

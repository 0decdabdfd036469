"""What was written against an earlier release, or stored with it, still works. See released/write.py."""

import json
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import torch
from released.write import signature
from safetensors.torch import load_file
from torch.testing import assert_close

import kernwright
from kernwright import experts, mxfp4
from kernwright.torch import Linear

FIRST = Path(__file__).parent / "released/0.1.0"


@pytest.fixture(params=sorted({FIRST, *FIRST.parent.glob("*.*.*/")}), ids=lambda folder: folder.name)
def release(request):
    return request.param


def wide(x):
    return x.double() if isinstance(x, torch.Tensor) else torch.from_numpy(x.astype(np.float64))


def assert_same(found, expected, within=0):
    """A product's last bits are not promised, so results are compared `within` a share of the largest."""
    for x, y in zip(found, expected, strict=True):
        assert type(x) is type(y) and x.dtype == y.dtype
        assert_close(wide(x), wide(y), rtol=0, atol=within * wide(y).abs().max().item())


def test_every_name_takes_what_it_took(release):
    for path, released in json.loads((release / "interface.json").read_text())["names"].items():
        value = pkgutil.resolve_name(path)
        if released is None:
            continue
        now = signature(value)
        positional = [parameter for parameter in released if "POSITIONAL" in parameter]
        assert now[: len(positional)] == positional and set(released) <= set(now), path
        assert all(" = " in added for added in set(now) - set(released)), path
        if isinstance(value, type) and issubclass(value, tuple):
            assert now == released, f"{path} is unpacked, so it can gain no field"
    assert [kernwright.Status[name] for name in ("SOLVED", "ILL_CONDITIONED", "NOT_FINITE")] == [0, 1, 2]


def test_every_op_takes_what_it_took(release):
    for text in json.loads((release / "interface.json").read_text())["schemas"]:
        released = torch._C.parse_schema(text)
        now = getattr(torch.ops.kernwright, released.name.removeprefix("kernwright::")).default._schema
        assert now.is_backward_compatible_with(released), f"{now} was {released}"


def test_exported_programs_reach_every_routine(normal):
    a, b = normal(2, 9, 5), normal(2, 9, 3)
    # Within an rcond of 0.01, the second matrix has dependent columns.
    a[1, :, 0] = a[1, :, 1] + 0.001 * a[1, :, 0]
    h, tau = kernwright.geqrf(a)
    for name, inputs, settings, expected in [
        ("geqrf", [a], [], (h, tau)),
        ("qr", [a], [0.0, 1.0], kernwright.qr(a, nonnegative=True)),
        ("qr", [a], [1.0, 0.0], kernwright.qr(a, "complete")),
        ("qr", [a], [2.0, 0.0], (a[..., :0], kernwright.qr(a, "r").R)),
        ("orgqr", [h, tau], [], [kernwright.orgqr(h, tau)]),
        ("ormqr", [h, tau, b], [1.0, 1.0], [kernwright.ormqr(h, tau, b, transpose=True)]),
        ("ormqr", [h, tau, b.mT], [0.0, 0.0], [kernwright.ormqr(h, tau, b.mT, left=False)]),
        ("lstsq", [a, b], [0.5], kernwright.lstsq(a, b, ridge=0.5)),
        ("lstsq", [a, b], [0.0, 0.01], kernwright.lstsq(a, b, rcond=0.01)),
    ]:
        found = torch.ops.kernwright.routine(name, inputs, settings, "full", False, None)
        assert_close(found, list(expected), equal_nan=True)
    assert found[2].tolist() == [0, 1]
    with pytest.raises(ValueError, match="no routine `svd`"):
        torch.ops.kernwright.routine("svd", [a], [], "full", False, None)


@pytest.mark.parametrize("name", ["numpy.pickle", "torch.pt"])
def test_pickles_open_whole(release, name):
    path = release / name
    stored = torch.load(path, weights_only=False) if name == "torch.pt" else pickle.loads(path.read_bytes())
    x, a = stored["x"], stored["a"]
    assert type(stored["swiglu"]) is experts.SwiGlu and stored["swiglu"] == (1.5, 3.0)
    assert stored["status"] is kernwright.Status.ILL_CONDITIONED
    assert type(stored["quantized"]) is mxfp4.Quantized
    assert_same(stored["quantized"], stored["weights"]["own"][1])
    for weights, plain, product in stored["weights"].values():
        assert_same(weights.unpack(), plain)
        assert_same([mxfp4.matmul(x, weights)], [product], 2**-8)
    for weights, plain, product in stored["experts"].values():
        assert_same(weights.unpack(), plain)
        found = experts.grouped_matmul(x, stored["counts"], weights, swiglu=stored["swiglu"])
        assert_same([found], [product], 2**-8)
    assert_same([stored["experts"]["biased"][0].bias], [stored["bias"]])
    results = {
        "geqrf": kernwright.geqrf(a),
        "qr": kernwright.qr(a),
        "lstsq": kernwright.lstsq(a, stored["b"]),
    }
    for routine, found in results.items():
        assert type(stored[routine]) is type(found)
        assert_same(found, stored[routine], 1e-5)


def test_the_classes_keep_the_names_that_torch_load_is_told_to_trust(release):
    results = [kernwright.QR, kernwright.Geqrf, kernwright.Lstsq, kernwright.Status, mxfp4.Quantized]
    with torch.serialization.safe_globals([*results, mxfp4.Weights, experts.Weights, experts.SwiGlu]):
        assert torch.load(release / "torch.pt", weights_only=True)["weights"]["own"][0].shape == (16, 64)


def test_a_pickled_model_and_its_state_open_whole(release):
    stored = torch.load(release / "linear.pt", weights_only=False)
    models = [stored["model"]]
    assert not models[0].training and (models[0][1].activations, models[0][1].rule) == ("mxfp4", "rceil")
    for state in [torch.load(release / "state_dict.pt"), load_file(release / "state_dict.safetensors")]:
        for device in ("cpu", "meta"):
            second = Linear(32, 5, False, device, activations="mxfp4", rule="rceil")
            models.append(torch.nn.Sequential(Linear(64, 32, device=device), second).bfloat16())
            models[-1].load_state_dict(state, assign=device == "meta")
    for model in models:
        assert_close(dict(model.state_dict()), state, rtol=0, atol=0)
        assert_same([model[0].weight], [stored["weight"]])
        assert_same([model(stored["x"])], [stored["y"]], 2**-8)

"""Writes what users may have stored with the installed release, and its interface, into a folder.

A folder is written once, by its own release: `0.1.0` by commit 47f7654. test_released.py reads them all.
"""

import inspect
import json
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.torch
import torch

import kernwright
import kernwright.transformers
from kernwright import experts, linalg, mxfp4
from kernwright.torch import Linear


def signature(function):
    """Each parameter's name, kind and default."""
    return [
        f"{p.name} {p.kind.name}" + ("" if p.default is p.empty else f" = {p.default!r}")
        for p in inspect.signature(function).parameters.values()
    ]


def interface():
    """Every public name with its signature, if it has one, and the ops' schemas."""
    names = {}
    for module in (kernwright, mxfp4, experts, linalg, kernwright.torch, kernwright.transformers):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            is_class = inspect.isclass(value)
            has_signature = inspect.isfunction(value) or (is_class and not issubclass(value, int))
            names[path] = signature(value) if has_signature else None
            for member in vars(value) if is_class else []:
                if not member.startswith("_"):
                    found = getattr(value, member)
                    names[f"{path}.{member}"] = signature(found) if inspect.isroutine(found) else None
    ops = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("kernwright::")]
    schemas = [
        str(getattr(torch.ops.kernwright, name.split("::")[1]).default._schema) for name in sorted(ops)
    ]
    return {"names": names, "schemas": schemas}


def objects(convert):
    """One of each class that pickles, with its `plain` contents and what it computed from `x`."""
    random = np.random.default_rng(0)

    def normal(*shape, dtype=np.float32):
        return convert(random.standard_normal(shape).astype(dtype))

    x, a, b = normal(3, 64, dtype=ml_dtypes.bfloat16), normal(2, 4, 3), normal(2, 4)
    matrix, stack, bias = mxfp4.quantize(normal(16, 64)), mxfp4.quantize(normal(2, 6, 64)), normal(2, 6)
    noise = convert(random.integers(120, 130, 2048, np.uint8))
    weights = {
        "own": mxfp4.Weights(*matrix),
        "aiter": mxfp4.Weights.from_aiter(matrix.codes, noise),
        "nvidia": mxfp4.Weights.from_nvidia(matrix.codes, noise[:512]),
        "nvfp4": mxfp4.Weights(*mxfp4.quantize(normal(16, 64), format="nvfp4")),
    }
    stacks = {"biased": experts.Weights(*stack, bias), "bare": experts.Weights(*stack)}
    counts, swiglu = convert(np.array([1, 2])), experts.SwiGlu(1.5, 3.0)
    return {
        "x": x,
        "counts": counts,
        "bias": bias,
        "swiglu": swiglu,
        "status": kernwright.Status.ILL_CONDITIONED,
        "quantized": matrix,
        "weights": {name: (w, tuple(w.unpack()), mxfp4.matmul(x, w)) for name, w in weights.items()},
        "experts": {
            name: (w, tuple(stack), experts.grouped_matmul(x, counts, w, swiglu=swiglu))
            for name, w in stacks.items()
        },
        "a": a,
        "b": b,
        "geqrf": kernwright.geqrf(a),
        "qr": kernwright.qr(a),
        "lstsq": kernwright.lstsq(a, b),
    }


def tensor(x):
    if x.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(x.astype(np.float32)).bfloat16()
    return torch.from_numpy(x)


def write(folder):
    folder.mkdir()
    (folder / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n")
    (folder / "numpy.pickle").write_bytes(pickle.dumps(objects(np.asarray)))
    torch.save(objects(tensor), folder / "torch.pt")

    torch.manual_seed(0)
    first = Linear.from_linear(torch.nn.Linear(64, 32))
    second = Linear.from_linear(torch.nn.Linear(32, 5, bias=False), activations="mxfp4", rule="rceil")
    model, x = torch.nn.Sequential(first, second).bfloat16().eval(), torch.randn(3, 64).bfloat16()
    torch.save({"model": model, "x": x, "y": model(x), "weight": first.weight}, folder / "linear.pt")
    torch.save(model.state_dict(), folder / "state_dict.pt")
    safetensors.torch.save_file(model.state_dict(), folder / "state_dict.safetensors")


if __name__ == "__main__":
    write(Path(sys.argv[1]))

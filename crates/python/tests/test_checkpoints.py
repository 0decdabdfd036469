"""Files that the `safetensors` and `gguf` packages write, and what `kernwright quantize` writes for them."""

import json
import os
import signal
import subprocess
import time

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors
import torch
from processes import COMMAND, command
from safetensors.numpy import save_file
from safetensors.torch import load_file
from safetensors.torch import save_file as save_torch

from kernwright import Checkpoint, mxfp4

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 256, (3, 5, 48), np.uint8)
SCALES = RANDOM.integers(0, 253, (3, 5, 3), np.uint8)
BIAS = RANDOM.standard_normal((3, 5), np.float32)


def decode(codes, scales):
    nibbles = np.stack([codes & 15, codes >> 4], -1).reshape(*scales.shape, 32)
    values = nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    return np.ldexp(values, scales[..., None].astype(int) - 127).reshape(
        *scales.shape[:-1], 32 * scales.shape[-1]
    )


def write_gguf(path, tensors, alignment, **options):
    writer = gguf.GGUFWriter(path, "gpt-oss", **options)
    writer.add_custom_alignment(alignment)
    writer.add_token_list(["a", "bc"])
    writer.add_array("nested", [[1, 2], [3]])
    for name, (values, kind) in tensors.items():
        writer.add_tensor(name, gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_sharded(folder, shards):
    folder.mkdir()
    names = [f"model-{index + 1:05}-of-{len(shards):05}.safetensors" for index in range(len(shards))]
    for name, shard in zip(names, shards, strict=True):
        save_file(shard, folder / name, {"format": "pt"})
    places = {key: name for name, shard in zip(names, shards, strict=True) for key in shard}
    index = {"metadata": {"total_size": 0, "note": "kept"}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize("typed", [False, True], ids=["u8", "f4"])
@pytest.mark.parametrize(
    ("name", "codes", "scales", "bias"),
    [
        ("down_proj", "down_proj_blocks", "down_proj_scales", "down_proj_bias"),
        ("mlp2_weight", "mlp2_weight.blocks", "mlp2_weight.scales", "mlp2_bias"),
        ("up.weight", "up.weight", "up.weight_scale", "up.bias"),
        ("up.weight", "up.weight_packed", "up.weight_scale", "up.bias"),
    ],
    ids=["gpt-oss", "original gpt-oss", "Quark", "compressed-tensors"],
)
def test_each_naming_decodes_exactly(tmp_path, typed, name, codes, scales, bias):
    parts = [
        torch.from_numpy(x)
        for x in (CODES.reshape(3, 5, 3, 16) if "blocks" in codes else CODES, SCALES, BIAS)
    ]
    if typed:
        parts[:2] = parts[0].view(torch.float4_e2m1fn_x2), parts[1].view(torch.float8_e8m0fnu)
    save_torch(dict(zip((codes, scales, bias), parts, strict=True)), tmp_path / "model.safetensors")
    checkpoint = Checkpoint(tmp_path / "model.safetensors")
    assert checkpoint.shapes == {name: (3, 5, 96)}
    assert mxfp4.dequantize(*checkpoint.load(name)).tobytes() == decode(CODES, SCALES).tobytes()
    weights = checkpoint.load_experts(name, experts=range(1, 3), rows=range(2, 4), to="cpu")
    np.testing.assert_array_equal(mxfp4.dequantize(*weights.unpack()), decode(CODES, SCALES)[1:, 2:4])
    np.testing.assert_array_equal(weights.bias, BIAS[1:, 2:4])


@pytest.fixture(params=["sharded", "apart", "gguf", "split gguf"])
def stored(request, tmp_path):
    """A checkpoint's path, the name of weights [3, 5, 96] in it, and their values."""
    if request.param == "sharded":
        write_sharded(tmp_path / "model", [{"w_blocks": CODES}, {"w_scales": SCALES, "w_bias": BIAS}])
        return tmp_path / "model", "w", decode(CODES, SCALES)
    if request.param == "apart":
        parts = [
            {f"{e}.weight": CODES[e], f"{e}.weight_scale": SCALES[e], f"{e}.bias": BIAS[e]} for e in range(3)
        ]
        write_sharded(tmp_path / "model", parts)
        return tmp_path / "model/model.safetensors.index.json", "*.weight", decode(CODES, SCALES)
    kinds, values = gguf.GGMLQuantizationType, RANDOM.standard_normal((3, 5, 96), np.float32)
    tensors = {"other": (values, kinds.Q8_0), "w.weight": (values, kinds.MXFP4), "w.bias": (BIAS, kinds.F32)}
    is_split = request.param == "split gguf"
    write_gguf(tmp_path / "model.gguf", tensors, 32 if is_split else 256, split_max_tensors=int(is_split))
    return (
        min(tmp_path.iterdir()),
        "w.weight",
        gguf.dequantize(gguf.quantize(values, kinds.MXFP4), kinds.MXFP4),
    )


def test_any_aligned_slice_loads(stored, tmp_path):
    path, name, values = stored
    checkpoint = Checkpoint(path)
    for experts in [None, range(1, 2), range(2, 2)]:
        for rows in [None, range(1, 4)]:
            for columns in [None, range(32, 96), range(32, 32)]:
                picked = tuple(
                    slice(None) if r is None else slice(r.start, r.stop) for r in (experts, rows, columns)
                )
                weights = checkpoint.load_experts(name, experts=experts, rows=rows, columns=columns)
                np.testing.assert_array_equal(
                    mxfp4.dequantize(*weights.unpack()), values[picked], strict=True
                )
                np.testing.assert_array_equal(weights.bias, BIAS[picked[:2]], strict=True)
    for wrong, cause in [
        ({"columns": range(16, 48)}, "multiples of 32"),
        ({"experts": range(4)}, "has no experts 0..4"),
        ({"rows": range(0, 4, 2)}, "must be a range"),
    ]:
        with pytest.raises(ValueError, match=cause):
            checkpoint.load(name, **wrong)
    ran = command(
        "dequantize", path, "--tensor", name, "--experts=1..3", "--columns=0..64", "-o", tmp_path / "w.npy"
    )
    assert ran.returncode == 0, ran.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "w.npy"), values[1:, :, :64])


def test_a_missing_expert_is_named(tmp_path):
    tensors = {
        f"{e}.w{ending}": x[e - 1] for e in (1, 2) for ending, x in [("_blocks", CODES), ("_scales", SCALES)]
    }
    save_file(tensors | {"3.w": BIAS}, tmp_path / "model.safetensors")
    checkpoint = Checkpoint(tmp_path)
    np.testing.assert_array_equal(checkpoint.load("*.w", experts=range(1, 3)).codes, CODES[:2])
    for experts, missing in [(None, "0.w"), (range(1, 4), "3.w")]:
        with pytest.raises(ValueError, match=f'no 4-bit tensor "{missing}"'):
            checkpoint.load("*.w", experts=experts)


def zeros(*shape, dtype=torch.uint8):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("named", "tensors"),
    [
        (
            "NVFP4 that lacks its tensor scale",
            {"w_packed": zeros(4, 32), "w_scale": zeros(4, 4, dtype=torch.float8_e4m3fn)},
        ),
        (
            "blocks of 32 under a tensor scale",
            {"w": zeros(4, 32), "w_scale": zeros(4, 2), "w_scale_2": torch.ones(())},
        ),
        ("MXFP8", {"w": zeros(4, 64, dtype=torch.float8_e4m3fn), "w_scale": zeros(4, 2)}),
        ("MXFP6", {"w": zeros(4, 48), "w_scale": zeros(4, 2)}),
        ("FP8", {"w": zeros(4, 64, dtype=torch.float8_e4m3fn), "w_scale_inv": torch.ones(1, 1)}),
        ("scaled integers", {"w_packed": zeros(4, 8, dtype=torch.int32), "w_scale": torch.ones(4, 2)}),
        ("GPTQ or AWQ", {"w.qweight": zeros(8, 4, dtype=torch.int32), "w.scales": torch.ones(1, 4)}),
        ("bitsandbytes", {"w": zeros(128, 1), "w.absmax": torch.ones(4)}),
        (
            "u8 of shape [4, 32] with u8 scales of shape [3, 2]",
            {"w_blocks": zeros(4, 32), "w_scales": zeros(3, 2)},
        ),
    ],
)
def test_another_format_is_named(tmp_path, named, tensors):
    save_torch(tensors, tmp_path / "model.safetensors")
    checkpoint = Checkpoint(tmp_path)
    assert checkpoint.shapes == {}
    with pytest.raises(ValueError, match="not MXFP4") as error:
        checkpoint.load(next(iter(tensors)))
    assert f"is {named}" in str(error.value)


def test_what_cannot_be_opened_is_named(tmp_path):
    write_gguf(tmp_path / "q8.gguf", {"w": (BIAS.repeat(32, 1), gguf.GGMLQuantizationType.Q8_0)}, 32)
    write_gguf(
        tmp_path / "x.gguf",
        dict.fromkeys("ab", (BIAS, gguf.GGMLQuantizationType.F32)),
        64,
        split_max_tensors=1,
    )
    assert (
        "GGUF's Q8_0, not MXFP4"
        in command("dequantize", tmp_path / "q8.gguf", "-o", tmp_path / "w.npy").stderr
    )
    torch.save({"w": torch.ones(2)}, tmp_path / "model.pt")
    write_sharded(tmp_path / "twice", [{"a": BIAS, "b": BIAS}, {"a": BIAS}])
    (tmp_path / "twice/model.safetensors.index.json").unlink()
    (tmp_path / "far.json").write_text('{"weight_map": {"w": "../model.safetensors"}}')
    for name, cause in [
        ("model.pt", "PyTorch .pt"),
        ("x-00002-of-00002.gguf", "differ in alignment"),
        ("twice", '"a" twice'),
        ("far.json", "not a file beside it"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Checkpoint(tmp_path / name)
    next((tmp_path / "twice").glob("model-00002*")).unlink()
    with pytest.raises(FileNotFoundError, match="model-00002"):
        Checkpoint(tmp_path / "twice")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_gives_what_npy_does(tmp_path, save):
    a = RANDOM.standard_normal((2, 40, 30))
    np.save(tmp_path / "a.npy", a)
    save(tmp_path / "données 1.npz", a=np.asfortranarray(a, ">f8"), b=np.arange(3))
    path = (tmp_path / "données 1.npz").rename(tmp_path / "données 1.NPZ")
    for source, output in [(tmp_path / "a.npy", "clean.npy"), (path, "zipped.npy")]:
        assert command("qr", source, "--mode=r", "-o", tmp_path / output).returncode == 0
    assert (tmp_path / "clean.npy").read_bytes() == (tmp_path / "zipped.npy").read_bytes()
    damaged = bytearray(path.read_bytes())
    damaged[9000] ^= 1
    path.write_bytes(damaged)
    assert "zip archive is damaged" in command("qr", path).stderr


def test_a_checkpoint_is_quantised_and_the_rest_carried_over(tmp_path):
    up = RANDOM.standard_normal((2, 8, 64)).astype(ml_dtypes.bfloat16)
    kept = {
        "embed.weight": ("excluded", np.ones((4, 32), np.float16)),
        "ids": ("it holds i64", np.ones((2, 32), np.int64)),
        "norm": ("not a matrix", np.ones(32, np.float32)),
        "odd": ("K must be a multiple of 32, but it is 5", BIAS),
        "up_bias": ("a bias", np.ones((2, 32), np.float32)),
        "w_blocks": ("quantised already", CODES),
        "w_scales": ("quantised already", SCALES),
    }
    write_sharded(tmp_path / "model", [{"up": up}, {name: x for name, (_, x) in kept.items()}])
    (tmp_path / "model/config.json").write_text("{}")
    (tmp_path / "model/extra").mkdir()
    (tmp_path / "out").mkdir(0o700)
    (tmp_path / "one.safetensors").touch(0o600)
    for output in ["new", "out", "one.safetensors"]:
        ran = command("quantize", tmp_path / "model", "--exclude=embed.*", "--json", "-o", tmp_path / output)
        assert ("not copied:\n  extra" in ran.stderr) == ("." not in output)
        rows = {row["name"]: row for row in json.loads(ran.stdout)["tensors"]}
        assert {name: row["skipped"] for name, row in rows.items()} == {"up": None} | {
            n: k[0] for n, k in kept.items()
        }
        found = {}
        for file in [tmp_path / output] if "." in output else (tmp_path / output).glob("*.safetensors"):
            found |= load_file(file)
            assert safetensors.safe_open(file, "pt").metadata() == {"format": "pt"}
        assert found.keys() == {"up_blocks", "up_scales", *kept}
        for name, (_, x) in kept.items():
            np.testing.assert_array_equal(found[name].numpy(), x, strict=True)
        values, exact = decode(found["up_blocks"].numpy(), found["up_scales"].numpy()), up.astype(float)
        np.testing.assert_array_equal(values, decode(*mxfp4.quantize(up)))
        assert rows["up"]["relative_error"] == pytest.approx(
            np.linalg.norm(values - exact) / np.linalg.norm(exact)
        )
        assert (rows["up"]["bytes_before"], rows["up"]["bytes_after"]) == (2048, 544)

    index = json.loads((tmp_path / "out/model.safetensors.index.json").read_text())
    assert index["metadata"] == {"total_size": sum(x.nbytes for x in found.values()), "note": "kept"}
    assert Checkpoint(tmp_path / "out").shapes == {"up": (2, 8, 64), "w": (3, 5, 96)}
    assert (tmp_path / "out/config.json").read_text() == "{}"
    assert "not an empty folder" in command("quantize", tmp_path / "model", "-o", tmp_path / "out").stderr
    ran = command("quantize", tmp_path / "model", "--include=mlp", "-o", tmp_path / "none")
    assert ran.returncode == 1 and 'matches "mlp"' in ran.stderr and "nothing to quantise" in ran.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"model", "new", "out", "one.safetensors"}
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ["out", "one.safetensors"]] == [0o700, 0o600]
    assert sorted(os.listdir(tmp_path / "out")) == sorted(os.listdir(tmp_path / "new"))


def has_begun(path):
    """The empty file that tests whether a folder can be written comes and goes first."""
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:
        return False


def test_an_interrupted_run_leaves_the_earlier_file_and_nothing_else(tmp_path):
    np.lib.format.open_memmap(tmp_path / "w.npy", "w+", np.float16, (1 << 16, 1 << 16))
    (tmp_path / "out.safetensors").write_text("earlier")
    child = subprocess.Popen([*COMMAND, "quantize", "w.npy", "-o", "out.safetensors"], cwd=tmp_path)
    while child.poll() is None and not any(map(has_begun, tmp_path.glob(".kern*"))):
        time.sleep(0.05)
    child.send_signal(signal.SIGINT)
    assert child.wait() == 1
    assert {path.name for path in tmp_path.iterdir()} == {"w.npy", "out.safetensors"}
    assert (tmp_path / "out.safetensors").read_text() == "earlier"

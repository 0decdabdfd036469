"""MXFP4 on NumPy arrays, against ml_dtypes' own E2M1 and E8M0."""

import pickle

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float8_e8m0fnu

from kernwright import mxfp4


def normal(*shape, dtype=bfloat16):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def decode(codes, scales):
    values = np.stack([codes & 15, codes >> 4], -1).view(float4_e2m1fn).astype(np.float64)
    values = values.reshape(*scales.shape, 32) * scales.view(float8_e8m0fnu).astype(np.float64)[..., None]
    return values.reshape(*scales.shape[:-1], -1)


def rounded(x, rule="even"):
    blocks = x.astype(np.float64).reshape(*x.shape[:-1], -1, 32)
    half, exponent = np.frexp(np.abs(blocks).max(-1, keepdims=True))
    doubles = {"even": half >= 0.875, "floor": half < 0, "rceil": half > 0.75, "ceil": half > 0.5}[rule]
    scale = 2.0 ** (exponent - 3 + doubles)
    return (np.clip(blocks / scale, -6, 6).astype(float4_e2m1fn).astype(np.float64) * scale).reshape(x.shape)


def assert_product(c, a, weights):
    assert c.dtype == bfloat16
    np.testing.assert_allclose(c.astype(np.float64), a @ weights.T, rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("rule", ["even", "floor", "rceil", "ceil"])
@pytest.mark.parametrize("dtype", [bfloat16, np.float16, np.float32])
def test_quantize_rounds_by_the_rule(device, rule, dtype):
    x = normal(2, 9, 128, dtype=dtype)[:, ::2]
    codes, scales = mxfp4.quantize(x, rule=rule, device=device)
    assert (codes.shape, scales.shape) == ((2, 5, 64), (2, 5, 4))
    np.testing.assert_array_equal(decode(codes, scales), rounded(x, rule))


@pytest.mark.parametrize("dtype", [None, bfloat16, np.float16, "float32"])
def test_dequantize_is_exact(device, dtype):
    codes, scales = (
        np.arange(256, dtype=np.uint8).reshape(4, 64),
        np.arange(120, 136, dtype=np.uint8).reshape(4, 4),
    )
    for arrays in [(codes, scales), (codes.reshape(4, 4, 16), scales.view(float8_e8m0fnu))]:
        values = mxfp4.dequantize(*arrays, dtype=dtype, device=device)
        assert values.dtype == np.dtype(dtype or np.float32)
        np.testing.assert_array_equal(values.astype(np.float64), decode(codes, scales))


@pytest.mark.parametrize("leading", [(), (5,), (2, 3), (0,)])
def test_matmul(device, leading):
    a, w = normal(*leading, 96), normal(37, 96)
    weights = mxfp4.Weights(*mxfp4.quantize(w))
    assert weights.shape == (37, 96)
    assert_product(mxfp4.matmul(a, weights, activations="bf16", device=device), a.astype(float), rounded(w))
    if a.size:
        assert_product(mxfp4.matmul(a, weights, rule="ceil", device=device), rounded(a, "ceil"), rounded(w))


def test_f16_activations_keep_every_bit(device):
    a, w = normal(5, 96, dtype=np.float16), normal(37, 96)
    c = mxfp4.matmul(a, mxfp4.Weights(*mxfp4.quantize(w)), activations="f16", device=device)
    assert c.dtype == np.float16
    np.testing.assert_allclose(c, a.astype(float) @ rounded(w).T, rtol=2**-11, atol=1e-5)


def test_other_libraries_layouts_are_taken_as_they_are(device):
    a, (codes, scales) = normal(3, 320), mxfp4.quantize(normal(48, 320))
    padded = np.full((256, 16), 255, np.uint8)
    padded[:48, :10] = scales
    aiter = mxfp4.Weights.from_aiter(
        codes.reshape(3, 16, 10, 16).swapaxes(1, 2).reshape(48, 160),
        padded.reshape(8, 2, 16, 2, 2, 4).transpose(0, 3, 5, 2, 4, 1).reshape(256, 16),
    )
    nvidia = mxfp4.Weights.from_nvidia(codes, padded[:128, :12].reshape(4, 32, 3, 4).transpose(2, 1, 0, 3))
    for weights in (aiter, nvidia):
        assert_product(mxfp4.matmul(a, weights, device=device), rounded(a), decode(codes, scales))
        np.testing.assert_array_equal(weights.unpack().scales, scales)


def test_a_pickle_holds_plain_mxfp4():
    codes, scales = mxfp4.quantize(normal(5, 96))
    stored = pickle.dumps(mxfp4.Weights(codes, scales))
    assert codes.tobytes() in stored
    np.testing.assert_array_equal(decode(*pickle.loads(stored).unpack()), decode(codes, scales))


def test_nothing_gives_nothing_of_the_right_shape(device):
    codes, scales = mxfp4.quantize(np.zeros((0, 64), np.float32), device=device)
    assert mxfp4.dequantize(codes, scales, device=device).shape == (0, 64)
    assert mxfp4.matmul(normal(3, 64), mxfp4.Weights(codes, scales), device=device).shape == (3, 0)


CODES, SCALES = np.zeros((16, 32), np.uint8), np.zeros((16, 2), np.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mxfp4.quantize(normal(2, 33)), ValueError, "multiple of 32"),
        (lambda: mxfp4.quantize(np.zeros(32)), TypeError, "bfloat16 or float16 or float32, not float64"),
        (lambda: mxfp4.quantize(normal(32), rule="up"), ValueError, "even, floor, rceil and ceil"),
        (lambda: mxfp4.dequantize(CODES, SCALES[1:]), ValueError, r"not \(16, 32\) and \(15, 2\)"),
        (lambda: mxfp4.dequantize(CODES.view(np.int8), SCALES), TypeError, "codes must be uint8"),
        (lambda: mxfp4.dequantize(CODES, SCALES, dtype=int), TypeError, "not int64"),
        (lambda: mxfp4.Weights(CODES[0], SCALES[0]), ValueError, r"\(N, K/32\)"),
        (lambda: mxfp4.Weights.from_aiter(CODES, SCALES), ValueError, "need 2048 scales"),
        (lambda: mxfp4.Weights.from_aiter(CODES[1:], SCALES), ValueError, "multiple of 16 rows"),
        (lambda: mxfp4.matmul(normal(64), CODES), TypeError, "Weights, not ndarray"),
        (lambda: mxfp4.matmul(normal(32), mxfp4.Weights(CODES, SCALES)), ValueError, r"\(..., 64\)"),
        (lambda: mxfp4.matmul(np.ones(64), mxfp4.Weights(CODES, SCALES)), TypeError, "must be bfloat16"),
        (
            lambda: mxfp4.matmul(normal(64), mxfp4.Weights(CODES, SCALES), activations="int8"),
            ValueError,
            "bf16",
        ),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()

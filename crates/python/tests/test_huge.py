"""Tensors of more than 2^31 elements, whose ends must be as right as a small tensor is."""

import pytest
import torch

import kernwright
from kernwright import mxfp4

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_properties(0).total_memory < 60 << 30,
    reason="PyTorch finds no CUDA GPU of 60 GiB",
)
ENDS = [slice(0, 40), slice(-40, None)]


def huge(*shape, dtype=torch.float32):
    torch.cuda.empty_cache()
    x = torch.randn(shape, device="cuda", dtype=dtype)
    assert x.numel() > 2**31
    return x


@pytest.mark.parametrize("shape", [(5_500_000, 20, 20), (33_000, 256, 256)], ids=str)
def test_many_matrices(shape):
    a = huge(*shape)
    q, r = kernwright.qr(a)
    for end in ENDS:
        torch.testing.assert_close(q[end].double() @ r[end].double(), a[end].double(), rtol=0, atol=5e-5)
        eye = torch.eye(shape[2], device="cuda", dtype=torch.float64).expand(40, -1, -1)
        torch.testing.assert_close(q[end].mT.double() @ q[end].double(), eye, rtol=0, atol=5e-6)


def test_one_tall_matrix():
    a = huge(58_720_256, 37)
    q, r = kernwright.qr(a)
    for end in ENDS:
        torch.testing.assert_close(q[end].double() @ r.double(), a[end].double(), rtol=0, atol=1e-2)
    gram = sum(part.mT.double() @ part.double() for part in q.split(1 << 22))
    torch.testing.assert_close(gram, torch.eye(37, device="cuda", dtype=torch.float64), rtol=0, atol=2e-5)


def test_the_codec_and_long_weights():
    w = huge(525_000, 4096, dtype=torch.bfloat16)
    codes, scales = mxfp4.quantize(w)
    values = mxfp4.dequantize(codes, scales, dtype=torch.bfloat16)
    a = torch.randn(3, 4096, device="cuda", dtype=torch.bfloat16)
    c = mxfp4.matmul(a, mxfp4.Weights(codes, scales), activations="bf16")
    for end in ENDS:
        expected = mxfp4.dequantize(*mxfp4.quantize(w[end].cpu()), dtype=torch.bfloat16)
        assert torch.equal(values[end].cpu(), expected)
        torch.testing.assert_close(
            c[:, end].double(), a.double() @ values[end].double().T, rtol=1e-2, atol=1e-2
        )


@pytest.mark.parametrize("activations", ["mxfp4", "bf16"])
def test_many_rows_of_a_and_c(activations):
    a = huge(2_100_000, 1024, dtype=torch.bfloat16)
    plain = mxfp4.quantize(torch.randn(1024, 1024, device="cuda"))
    c = mxfp4.matmul(a, mxfp4.Weights(*plain), activations=activations)
    for end in ENDS:
        rows = a[end] if activations == "bf16" else mxfp4.dequantize(*mxfp4.quantize(a[end]))
        expected = rows.double() @ mxfp4.dequantize(*plain).double().T
        torch.testing.assert_close(c[end].double(), expected, rtol=1e-2, atol=1e-2)

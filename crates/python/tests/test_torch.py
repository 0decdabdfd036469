"""Torch tensors, on the CPU and on a GPU where there is one."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import kernwright
from kernwright import mxfp4


def assert_same(found, expected):
    torch.testing.assert_close(tuple(found), tuple(expected), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(5, 5), (3, 70, 33), (2, 3, 20, 50), (0, 4, 3), (2, 0, 3), (2, 3, 0)])
def test_geqrf_is_torchs(normal, shape):
    a = normal(*shape)
    found, expected = kernwright.geqrf(a), torch.geqrf(a.double())
    torch.testing.assert_close(found.a, expected.a.float(), rtol=0, atol=1e-4, check_stride=a.numel() > 0)
    torch.testing.assert_close(found.tau, expected.tau.float(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.mT,
        lambda a: a.transpose(0, 1),
        lambda a: a[:, ::2, 1:, ::3],
        lambda a: a[:1, :1].expand(3, 2, -1, -1),
        lambda a: a.permute(3, 2, 0, 1),
        lambda a: torch.complex(a, a).conj().imag,
        lambda a: torch.nn.Parameter(a, requires_grad=False),
    ],
    ids=["transposed", "batch permuted", "sliced", "expanded", "batch inside", "lazily negated", "parameter"],
)
def test_a_view_gives_the_bits_of_its_copy(normal, view):
    a = view(normal(3, 4, 40, 36))
    assert_same(kernwright.geqrf(a), kernwright.geqrf(torch.zeros(a.shape, device=a.device) + a))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_the_codec_agrees_with_the_numpy_path(normal, dtype):
    x = normal(2, 7, 129, dtype=dtype)[..., 1:]
    codes, scales = mxfp4.quantize(x, rule="rceil")
    expected = mxfp4.quantize(x.float().cpu().numpy(), rule="rceil")
    assert_same((codes.cpu(), scales.cpu()), map(torch.from_numpy, expected))
    values = mxfp4.dequantize(
        codes.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e8m0fnu), dtype=dtype
    )
    assert_same([values.cpu()], [torch.from_numpy(mxfp4.dequantize(*expected)).to(dtype)])


@pytest.mark.parametrize("leading", [(), (3,), (2, 150), (0,)])
def test_matmul(normal, leading):
    a, plain = normal(*leading, 193, dtype=torch.bfloat16)[..., 1:], mxfp4.quantize(normal(50, 192))
    weights, wide = copy.deepcopy(mxfp4.Weights(*plain)), mxfp4.dequantize(*plain).double()
    rounded = mxfp4.dequantize(*mxfp4.quantize(a))
    for activations, given, used in [("bf16", a, a), ("f16", a.half(), a.half()), ("mxfp4", a, rounded)]:
        c = mxfp4.matmul(given, weights, activations=activations)
        torch.testing.assert_close(c.double(), used.double() @ wide.T, rtol=2**-8, atol=1e-4)


def test_matmul_with_fp8_activations(normal):
    a, plain = normal(70, 256, dtype=torch.bfloat16), mxfp4.quantize(normal(50, 256))
    a *= 2.0 ** torch.arange(-35, 35, device=a.device)[:, None]
    scale, wide = 2 ** (a.double().abs().amax(1, True).log2().floor() - 7), mxfp4.dequantize(*plain).double()
    used = (a / scale).to(torch.float8_e4m3fn).double() * scale
    c, expected = mxfp4.matmul(a, mxfp4.Weights(*plain), activations="fp8"), used @ wide.T
    # Hopper's FP8 tensor cores round their sums.
    sums = (2**-6 if a.is_cuda else 2**-20) * (used.abs() @ wide.abs().T)
    assert ((c - expected).abs() <= 2**-8 * expected.abs() + sums).all()


def test_the_aiter_example(normal):
    a, b = normal(3, 256, dtype=torch.bfloat16), normal(256, 256)
    codes, scales = mxfp4.quantize(b)
    b_shuffle = codes.view(16, 16, 8, 16).transpose(1, 2).reshape(256, 128).view(torch.float4_e2m1fn_x2)
    b_scale_sh = scales.view(8, 2, 16, 2, 4).permute(0, 4, 2, 3, 1).reshape(256, 8).view(torch.float8_e8m0fnu)
    kernel = runpy.run_path(Path(__file__).parents[1] / "examples/mxfp4_aiter.py")["custom_kernel"]
    expected = mxfp4.dequantize(*mxfp4.quantize(a)).double() @ mxfp4.dequantize(codes, scales).double().T
    c = kernel((a, b, codes, b_shuffle, b_scale_sh))
    torch.testing.assert_close(c.double(), expected, rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize(
    "tracer",
    [
        lambda f, *inputs: torch.compile(f, fullgraph=True),
        lambda f, *inputs: torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager"),
        lambda f, *inputs: make_fx(f)(*inputs),
        lambda f, *inputs: torch.jit.trace(f, inputs),
    ],
    ids=["compile", "dynamic", "make_fx", "jit"],
)
@pytest.mark.filterwarnings("ignore")
def test_a_traced_program_runs_the_operations_again(normal, tracer):
    weights = mxfp4.Weights(*mxfp4.quantize(normal(48, 64)))

    def program(a, x):
        h, tau = kernwright.geqrf(2 * a)
        x = mxfp4.dequantize(*mxfp4.quantize(x), dtype=torch.bfloat16)
        return h + 1, tau, mxfp4.matmul(x, weights)

    def inputs():
        return normal(3, 40, 36), normal(5, 64)

    torch.compiler.reset()
    traced = tracer(program, *inputs())
    for fresh in (inputs(), inputs()):
        assert_same(traced(*fresh), program(*fresh))


def test_the_custom_ops_describe_their_results_truly(normal):
    ops, (codes, scales) = torch.ops.kernwright, mxfp4.quantize(normal(16, 64))
    a = normal(2, 3, 64, dtype=torch.bfloat16)
    torch.library.opcheck(ops.routine, ("geqrf", [normal(2, 9, 5)], [], "full", False, None))
    torch.library.opcheck(ops.mxfp4_quantize, (a, "even", None))
    torch.library.opcheck(ops.mxfp4_dequantize, (codes, scales, torch.bfloat16, None))
    torch.library.opcheck(ops.mxfp4_convert, (codes, scales, 16, 64, "plain", "aiter"))
    torch.library.opcheck(ops.mxfp4_matmul, (a, codes, scales, 16, 64, "plain", "mxfp4", "even", False, None))


@pytest.mark.filterwarnings("ignore")
def test_a_gradient_is_never_dropped_silently(normal):
    a, weights = normal(32, 32), mxfp4.Weights(*mxfp4.quantize(normal(4, 32).requires_grad_()))
    for call, x in [(kernwright.geqrf, a.clone()), (lambda x: mxfp4.matmul(x, weights), a.bfloat16())]:
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match="needs a gradient"):
            call(forward_ad.make_dual(x, x))
        with torch.no_grad():
            assert_same(call(x.requires_grad_()), call(x.detach()))
    with pytest.raises(RuntimeError, match="needs a gradient"):
        kernwright.geqrf(a.requires_grad_())


def test_bad_input_is_named(normal):
    plain = mxfp4.quantize(normal(4, 64))
    weights, a = mxfp4.Weights(*plain), normal(2, 64, dtype=torch.bfloat16)
    for call, error, message in [
        (lambda: kernwright.geqrf(a.long()), TypeError, "not int64"),
        (lambda: kernwright.geqrf(normal(3)), ValueError, r"shape \(..., m, n\)"),
        (lambda: kernwright.geqrf(normal(3, 3).to_sparse()), TypeError, "dense"),
        (lambda: kernwright.geqrf(normal(3, 3), accuracy="exact"), ValueError, "full or fast"),
        (lambda: mxfp4.quantize(normal(3, 40)), ValueError, "multiple of 32"),
        (lambda: mxfp4.dequantize(*plain, dtype=torch.int8), TypeError, "not int8"),
        (lambda: mxfp4.dequantize(plain.codes, plain.scales.cpu().numpy()), TypeError, "both"),
        (lambda: mxfp4.matmul(a.float(), weights), TypeError, "must be bfloat16"),
        (lambda: mxfp4.matmul(a[:, :32], weights), ValueError, r"\(..., 64\)"),
        (lambda: mxfp4.matmul(a.to("meta"), weights), ValueError, "with the weights, not on meta"),
    ]:
        with pytest.raises(error, match=message):
            call()

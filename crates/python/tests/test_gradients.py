"""Gradients through MXFP4 weights, against autograd on the decoded weights in float64."""

import pytest
import torch
from test_experts import Layer, assert_near, swiglu

from kernwright import experts, mxfp4
from kernwright.torch import Linear

# A backward pass rounds its operand and its result to bfloat16, each within 2^-9 of its own size.
ROUNDING = 2**-7


def gradients(program, *inputs):
    """The result, and the inputs' gradients of a fixed mixture of its entries."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = program(*inputs)
    mixture = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y)
    return y, *torch.autograd.grad(y, inputs, mixture)


def assert_same_gradients(program, exact, *inputs, within=ROUNDING):
    expected = gradients(exact, *(x.double() for x in inputs))
    for found, right in zip(gradients(program, *inputs), expected, strict=True):
        assert_near(found, right, within)


@pytest.mark.parametrize("activations", ["bf16", "f16"])
def test_matmul(normal, activations):
    plain = mxfp4.quantize(normal(50, 96))
    weights, decoded = mxfp4.Weights(*plain), mxfp4.dequantize(*plain).double()
    a = normal(2, 3, 96, dtype=torch.float16 if activations == "f16" else torch.bfloat16)
    assert_same_gradients(
        lambda a: mxfp4.matmul(a, weights, activations=activations), lambda a: a @ decoded.T, a
    )


def test_a_linear_layer_and_its_bias(normal):
    a, bias = normal(2, 3, 96, dtype=torch.bfloat16), normal(50, dtype=torch.bfloat16)
    layer = Linear.from_linear(torch.nn.Linear(96, 50)).to(a)
    assert_same_gradients(
        lambda a, bias: torch.func.functional_call(layer, {"bias": bias}, a),
        lambda a, bias: a @ layer.weight.double().T + bias,
        a,
        bias,
    )


def test_quantising_the_activations_passes_the_gradient_straight_through(normal):
    weights, a = mxfp4.Weights(*mxfp4.quantize(normal(50, 96))), normal(3, 96, dtype=torch.bfloat16)
    _, quantised = gradients(lambda a: mxfp4.matmul(a, weights), a)
    assert torch.equal(quantised, gradients(lambda a: mxfp4.matmul(a, weights, activations="bf16"), a)[1])


def test_only_the_packed_weights_are_kept_for_the_backward_pass(normal):
    weights, kept = mxfp4.Weights(*mxfp4.quantize(normal(64, 256))), []
    with torch.autograd.graph.saved_tensors_hooks(kept.append, lambda x: x):
        mxfp4.matmul(normal(3, 256, dtype=torch.bfloat16).requires_grad_(), weights)
    assert sum(x.nbytes for x in kept) == weights.nbytes


@pytest.mark.parametrize("gated", [False, True])
def test_grouped_matmul(normal, gated):
    # The sums are large enough for SwiGLU to clamp many.
    plain, bias, a = mxfp4.quantize(normal(4, 70, 96)), normal(4, 70), normal(45, 96, dtype=torch.bfloat16)
    counts = torch.tensor([3, 0, 41, 1], device=a.device)
    owners = torch.repeat_interleave(counts)

    def program(a, bias):
        how = {"swiglu": experts.SwiGlu() if gated else None, "dtype": torch.float32}
        return experts.grouped_matmul(a, counts, experts.Weights(*plain, bias), **how)

    def exact(a, bias):
        sums = torch.einsum("mk,mnk->mn", a, mxfp4.dequantize(*plain).double()[owners]) + bias[owners]
        return swiglu(sums) if gated else sums

    assert_same_gradients(program, exact, a, bias)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_layer_whose_ids_may_name_no_expert(normal, compiled):
    layer = Layer(normal(1).device, 4, 64, 32, 7, 3)
    layer.ids[0, 0], layer.ids[1, 2] = -1, 4
    up, down = experts.Weights(*layer.up), experts.Weights(*layer.down)

    def program(x, gates):
        return experts.layer(x, layer.ids, gates, up, down, dtype=torch.float32)

    def exact(x, gates):
        ids = layer.ids.clamp(0, 3)
        first, second = (mxfp4.dequantize(*stack[:2]).double()[ids] for stack in (layer.up, layer.down))
        hidden = swiglu(torch.einsum("th,tcnh->tcn", x, first) + layer.up[2][ids])
        rows = torch.einsum("tci,tchi->tch", hidden, second) + layer.down[2][ids]
        return torch.einsum("tch,tc->th", rows, gates * (ids == layer.ids))

    tested = torch.compile(program, fullgraph=True, backend="aot_eager") if compiled else program
    assert_same_gradients(tested, exact, layer.x, layer.gates)
    assert_near(gradients(tested, layer.x, layer.gates)[0], program(layer.x, layer.gates), 2**-8)

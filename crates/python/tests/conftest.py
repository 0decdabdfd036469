import pytest
import torch

import kernwright


@pytest.fixture(params=["cpu", "wgpu"])
def device(request):
    """Where host data is sent. `cargo xtask test-all-backends --install` fetches a wgpu driver."""
    assert f"({request.param}" in kernwright.device(request.param)
    return request.param


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def normal(request):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, device=request.param).to(dtype)

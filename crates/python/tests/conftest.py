import pytest

import kernwright


@pytest.fixture(params=["cpu", "wgpu"])
def device(request):
    """Where host data is sent. `cargo xtask test-all-backends --install` fetches a wgpu driver."""
    assert f"({request.param}" in kernwright.device(request.param)
    return request.param

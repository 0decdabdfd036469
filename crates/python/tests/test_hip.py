"""ROCm tensors, on the stand-in for the HIP runtime that `cargo xtask test-all-backends` builds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parents[3] / "target/debug/deps/libhip_stand_in.so"

pytestmark = pytest.mark.skipif(
    not STAND_IN.exists() and "CI" not in os.environ, reason="the stand-in runtime has not been built"
)

# Its device memory is the host's, so an array can pose as a ROCm tensor by a change to its capsule.
SHARED = """
import ctypes, os
import numpy as np, scipy.linalg
from kernwright import _native

hip = ctypes.CDLL(os.environ["KERNWRIGHT_ROCM"])
pointer = ctypes.pythonapi.PyCapsule_GetPointer
pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]

def on_device(array, kind=10, index=1):
    capsule = array.__dlpack__()
    (ctypes.c_int * 2).from_address(pointer(capsule, b"dltensor") + 8)[:] = kind, index
    return capsule

a = np.random.default_rng(0).standard_normal((70, 100), np.float32)
h, tau = np.zeros_like(a, order="F"), np.zeros(70, np.float32)
plan = _native.plan_geqrf(("hip", 1), (1, 70, 100), (0, 100, 1), "full", (False, False))
tensors = [a, h, tau, np.zeros(plan.scratch_bytes, np.uint8)]
stream = ctypes.c_void_p()
assert hip.hipSetDevice(1) == hip.hipStreamCreateWithFlags(ctypes.byref(stream), 1) == 0
assert plan.run(stream.value, *map(on_device, tensors))
assert not tau.any(), "the call waited"
assert hip.hipStreamSynchronize(stream) == 0
np.testing.assert_allclose(h, scipy.linalg.lapack.sgeqrf(a)[0], atol=2e-4)

for kind, index in [(2, 1), (10, 0)]:
    try:
        plan.run(stream.value, *(on_device(x, kind, index) for x in tensors))
    except ValueError as error:
        print(error)
"""


def run(tmp_path, *arguments):
    environment = os.environ | {"KERNWRIGHT_ROCM": str(STAND_IN), "KERNWRIGHT_CACHE_DIR": str(tmp_path)}
    ran = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_rocm_tensors_are_shared_on_the_callers_stream(tmp_path):
    assert run(tmp_path, "-c", SHARED).count("every tensor must be on cuda:1") == 2


def test_the_wheels_command_holds_trials_in_a_child(tmp_path):
    out = run(tmp_path, "-m", "kernwright", "verify", "--backend=hip", "--filter=qr/shape/2x33x33")
    assert "trial of qr:mfma: 2 passed, 0 failed" in out

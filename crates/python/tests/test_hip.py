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


def run(tmp_path, *arguments):
    environment = os.environ | {"KERNWRIGHT_ROCM": str(STAND_IN), "KERNWRIGHT_CACHE_DIR": str(tmp_path)}
    ran = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def test_rocm_tensors_are_shared(tmp_path):
    tests = Path(__file__).with_name("on_stand_in.py")
    assert "2 passed" in run(tmp_path, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", tests)


def test_the_wheels_command_holds_trials_in_a_child(tmp_path):
    out = run(tmp_path, "-m", "kernwright", "verify", "--backend=hip", "--filter=qr/shape/2x33x33")
    assert "trial of qr:mfma: 2 passed, 0 failed" in out


def test_verifying_from_python_takes_that_programs_runtime(tmp_path):
    # The child finds the runtime only if `verify` passes on the one that its parent has opened.
    program = """
import os, kernwright
kernwright.device("hip")
del os.environ["KERNWRIGHT_ROCM"]
print(kernwright.verify("hip", filter="qr/shape/2x33x33")["failed"])
"""
    assert run(tmp_path, "-c", program) == "[]\n"

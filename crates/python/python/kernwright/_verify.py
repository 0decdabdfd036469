"""The conformance suite, on the runtime that this process uses."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from . import _native


def verify(
    device: str | None = None, *, quick: bool = False, longest: bool = False, filter: str | None = None
) -> dict[str, Any]:
    """Runs `kernwright verify` on `device`, by default the best, with this process's compiler and runtime.

    Unproven kernels that pass then serve this program. Progress goes to standard error. It returns what
    `--json` prints for the device, and raises RuntimeError if a case fails. The settings are the command's.
    """
    backend, variables = _native.runtime(device)
    index = (device or "").partition(":")[2] or "0"
    options = [f"--backend={backend}", f"--device={index}", *["--quick"] * quick, *["--longest"] * longest]
    options += [] if filter is None else [f"--filter={filter}"]
    # The child must be this very package, however this process came to find it.
    path = [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = (
        os.environ | dict(variables) | {"PYTHONPATH": os.pathsep.join(part for part in path if part)}
    )
    command = [sys.executable, "-P", "-m", "kernwright", "verify", "--json", *options]
    ran = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)

    # Plans that were made before the proof keep their slower kernels.
    if cuda := sys.modules.get("kernwright._cuda"):
        for plans in cuda.PLANS.values():
            plans.cache_clear()

    reports = json.loads(ran.stdout or "null")
    if not isinstance(reports, list) or not reports or (ran.returncode and not reports[0]["failed"]):
        raise RuntimeError(
            f"`kernwright verify` ended with status {ran.returncode}; its standard error says why"
        )
    report: dict[str, Any] = reports[0]
    if ran.returncode:
        failures = "".join(f"\n  {failure['case']}: {failure['reason']}" for failure in report["failed"])
        raise RuntimeError(f"{report['device']} failed verification:{failures}")
    return report

"""Fast, accurate GPU kernels for PyTorch tensors and NumPy arrays: batched QR, eigh and 4-bit products."""

import importlib
import sys
from types import ModuleType

from . import _arrays, _native, experts, mxfp4
from ._checkpoint import Checkpoint
from ._native import __version__
from ._ops import mxfp4_linear as _linear  # noqa: F401 (it declares its op)
from ._ops import routine as _routine  # noqa: F401 (it declares its op)
from ._ops.eigh import Eigh, eigh, eigvalsh
from ._ops.geqrf import geqrf
from ._ops.least_norm import least_norm
from ._ops.lstsq import lstsq
from ._ops.orgqr import orgqr
from ._ops.ormqr import ormqr
from ._ops.pivoted_qr import pivoted_qr
from ._ops.qr import qr
from ._ops.solve_triangular import solve_triangular
from ._qr import QR, Geqrf, LeastNorm, Lstsq, PivotedQR, Status
from ._verify import verify

__all__ = [
    "QR",
    "Checkpoint",
    "Eigh",
    "Geqrf",
    "LeastNorm",
    "Lstsq",
    "PivotedQR",
    "Status",
    "__version__",
    "device",
    "eigh",
    "eigvalsh",
    "experts",
    "geqrf",
    "least_norm",
    "lstsq",
    "mxfp4",
    "orgqr",
    "ormqr",
    "pivoted_qr",
    "qr",
    "solve_triangular",
    "verify",
]

_native.also_search([folder for folder in sys.path if isinstance(folder, str)])

# Importing torch takes seconds, so it is left to programs that use it.
if sys.modules.get("torch") is not None:
    _arrays.torch_library()


def device(name: str | None = None) -> str:
    """Describes the device called `name`, or else the one that large host arrays go to."""
    return _native.device(name)


def __getattr__(name: str) -> ModuleType:
    if name in ("linalg", "torch", "transformers"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

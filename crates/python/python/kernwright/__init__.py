"""Fast, accurate GPU kernels for PyTorch tensors and NumPy arrays: batched QR and MXFP4."""

import sys

from . import _native, mxfp4
from ._native import __version__
from ._qr import QR, Geqrf, Lstsq, Status, geqrf, lstsq, orgqr, ormqr, qr

__all__ = [
    "QR",
    "Geqrf",
    "Lstsq",
    "Status",
    "__version__",
    "device",
    "geqrf",
    "lstsq",
    "mxfp4",
    "orgqr",
    "ormqr",
    "qr",
]

_native.also_search([folder for folder in sys.path if isinstance(folder, str)])

# Importing torch takes seconds, so it is left to programs that use it.
if sys.modules.get("torch") is not None:
    from . import _torch  # noqa: F401


def device(name: str | None = None) -> str:
    """Describes the device called `name`, or else the one that large host arrays go to."""
    return _native.device(name)

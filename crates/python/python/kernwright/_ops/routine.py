"""`kernwright::routine`, by which programs that were exported with version 0.1 call five operations.

Nothing else uses it, and it takes no new ones.
"""

from collections.abc import Sequence
from typing import Any

from .._operation import TORCH_OPS, Operation, TorchOp
from .geqrf import GeqrfOp
from .lstsq import LstsqOp
from .orgqr import OrgqrOp
from .ormqr import OrmqrOp
from .qr import MODES, QrOp


def _translate(
    name: str, inputs: Sequence[Any], settings: Sequence[float], accuracy: str, reproducible: bool
) -> Operation:
    match name, inputs, settings:
        case "geqrf", [a], []:
            return GeqrfOp(a, accuracy, reproducible)
        case "qr", [a], [mode, nonnegative] if mode in range(len(MODES)):
            return QrOp(a, MODES[int(mode)], bool(nonnegative), accuracy, reproducible)
        case "orgqr", [a, tau], []:
            return OrgqrOp(a, tau)
        case "ormqr", [a, tau, other], [left, transpose]:
            return OrmqrOp(a, tau, other, bool(left), bool(transpose))
        case "lstsq", [a, b], [ridge]:
            return LstsqOp(a, b, None, ridge, None, reproducible)
        case "lstsq", [a, b], [ridge, rcond]:
            return LstsqOp(a, b, None, ridge, rcond, reproducible)
    raise ValueError(f"there is no routine `{name}` with such operands")


TORCH_OPS["routine"] = TorchOp(
    "(str name, Tensor[] inputs, float[] settings, str accuracy, bool reproducible, str? where) -> Tensor[]",
    _translate,
)

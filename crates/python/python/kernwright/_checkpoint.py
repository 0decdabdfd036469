"""Reads MXFP4 weights from checkpoints."""

import os
from functools import partial
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._checks import BLOCK
from ._interrupt import interruptibly
from .experts import Weights
from .mxfp4 import Quantized

_Ranges = list[tuple[int, int] | None]


class Checkpoint:
    """The MXFP4 weights of a safetensors or GGUF file, or of a checkpoint's folder or index.

    Files are mapped, and only what is loaded is read. A `*` in a name stands for the numbers of experts
    that are stored apart, and stacks them. `experts`, `rows` and `columns` are ranges of [E, N, K];
    the ends of `columns` are multiples of 32. Arrays are NumPy's, or torch's on the device `to`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = _native.Checkpoint(path)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of the values of each MXFP4 tensor, by name."""
        return {name: tuple(shape) for name, shape in self._file.shapes()}

    def load(
        self,
        name: str,
        *,
        experts: range | None = None,
        rows: range | None = None,
        columns: range | None = None,
        to: Any = None,
    ) -> Quantized[Any]:
        """Plain codes and scales."""
        (*leading, k), codes, scales = interruptibly(
            partial(self._file.mxfp4, name, _ranges(experts, rows, columns))
        )
        return Quantized(
            _moved(codes.reshape(*leading, k // 2), to), _moved(scales.reshape(*leading, k // BLOCK), to)
        )

    def load_experts(
        self,
        name: str,
        *,
        experts: range | None = None,
        rows: range | None = None,
        columns: range | None = None,
        bias: bool = True,
        to: Any = None,
    ) -> Weights[Any]:
        """Weights for `kernwright.experts`, with the bias that lies beside them unless `bias` is false.

        Where `columns` shares K among devices, only one of them should add the bias.
        """
        codes, scales = self.load(name, experts=experts, rows=rows, columns=columns, to=to)
        found = self._file.bias(name, _ranges(experts, rows, columns)) if bias else None
        return Weights(codes, scales, None if found is None else _moved(found.reshape(scales.shape[:-1]), to))


def _ranges(*ranges: range | None) -> _Ranges:
    for given in ranges:
        if given is not None and not (
            isinstance(given, range) and given.step == 1 and 0 <= given.start <= given.stop
        ):
            raise ValueError(f"a slice must be a range such as range(0, 16), not {given!r}")
    return [None if given is None else (given.start, given.stop) for given in ranges]


def _moved(array: NDArray[Any], to: Any) -> Any:
    if to is None:
        return array
    import torch

    return torch.from_numpy(array).to(torch.device(to))

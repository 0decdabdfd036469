"""Reads 4-bit weights from checkpoints."""

import os
from functools import partial
from typing import Any

from numpy.typing import NDArray

from . import _native, _plain
from ._checks import SPANS
from ._interrupt import interruptibly
from .experts import Weights

_Ranges = list[tuple[int, int] | None]


class Checkpoint:
    """The MXFP4 and NVFP4 weights of a safetensors or GGUF file, or of a checkpoint's folder or index.

    Files are mapped, and only what is loaded is read. A `*` in a name stands for the numbers of experts
    that are stored apart, and stacks them. `experts`, `rows` and `columns` are ranges of [E, N, K];
    the ends of `columns` are multiples of 32, or of 16 in NVFP4. Arrays are NumPy's, or torch's on the
    device `to`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._file = _native.Checkpoint(path)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of the values of each 4-bit tensor, by name."""
        return {name: tuple(shape) for name, shape in self._file.shapes()}

    def load(
        self,
        name: str,
        *,
        experts: range | None = None,
        rows: range | None = None,
        columns: range | None = None,
        to: Any = None,
    ) -> Any:
        """Its plain parts: a `mxfp4.Quantized`, or an `mxfp4.Nvfp4`."""
        read = partial(self._file.weights, name, _ranges(experts, rows, columns))
        (*leading, k), format, (codes, scales, tensor_scales) = interruptibly(read)
        parts = [codes.reshape(*leading, k // 2), scales.reshape(*leading, k // SPANS[format])]
        parts += [tensor_scales.reshape(leading)] if format == "nvfp4" else []
        return _plain.named(tuple(_moved(x, to) for x in parts))

    def input_scale(self, name: str) -> float | None:
        """The scale that the file gives for quantising the input of these weights to NVFP4."""
        return self._file.input_scale(name)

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
        codes, scales, *tensor_scales = self.load(name, experts=experts, rows=rows, columns=columns, to=to)
        found = self._file.bias(name, _ranges(experts, rows, columns)) if bias else None
        added = None if found is None else _moved(found.reshape(scales.shape[:-1]), to)
        return Weights(codes, scales, added, *tensor_scales)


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

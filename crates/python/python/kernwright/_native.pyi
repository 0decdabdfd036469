from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Bytes: TypeAlias = NDArray[np.uint8]
_Tensor: TypeAlias = object
_Format: TypeAlias = tuple[int, int, str]
_Triple: TypeAlias = tuple[int, int, int]

__version__: str

def also_search(folders: list[str]) -> None: ...
def command(arguments: list[str]) -> int: ...
def device(name: str | None) -> str: ...
def sizes(matrix: _Format) -> tuple[int, int]: ...
def geqrf(
    a: NDArray[np.float32], shape: _Triple, accuracy: str, reproducible: bool, device: str | None
) -> tuple[NDArray[np.float32], NDArray[np.float32]]: ...
def quantize(values: _Bytes, dtype: str, rule: str, device: str | None) -> tuple[_Bytes, _Bytes]: ...
def dequantize(codes: _Bytes, scales: _Bytes, dtype: str, device: str | None) -> NDArray[Any]: ...
def convert(codes: _Bytes, scales: _Bytes, matrix: _Format, layout: str) -> tuple[_Bytes, _Bytes]: ...
def matmul(
    a: NDArray[np.uint16],
    rows: int,
    codes: _Bytes,
    scales: _Bytes,
    weights: _Format,
    how: tuple[str, str, bool],
    device: str | None,
) -> NDArray[np.uint16]: ...

@final
class Geqrf:
    scratch_bytes: int
    def __init__(
        self, device: int, shape: _Triple, strides: _Triple, accuracy: str, how: tuple[bool, bool]
    ) -> None: ...
    def run(self, stream: int, a: _Tensor, h: _Tensor, tau: _Tensor, scratch: _Tensor | None) -> bool: ...

@final
class Quantize:
    def __init__(self, device: int, blocks: int, dtype: str, rule: str) -> None: ...
    def run(self, stream: int, values: _Tensor, codes: _Tensor, scales: _Tensor) -> bool: ...

@final
class Dequantize:
    def __init__(self, device: int, blocks: int, dtype: str) -> None: ...
    def run(self, stream: int, codes: _Tensor, scales: _Tensor, values: _Tensor) -> bool: ...

@final
class Convert:
    def __init__(self, device: int, matrix: _Format, layout: str) -> None: ...
    def run(
        self, stream: int, codes: _Tensor, scales: _Tensor, new_codes: _Tensor, new_scales: _Tensor
    ) -> bool: ...

@final
class Matmul:
    scratch_bytes: int
    def __init__(
        self, device: int, rows: int, weights: _Format, activations: str, rule: str, how: tuple[bool, bool]
    ) -> None: ...
    def run(
        self,
        stream: int,
        a: _Tensor,
        codes: _Tensor,
        scales: _Tensor,
        c: _Tensor,
        scratch: _Tensor | None,
    ) -> bool: ...

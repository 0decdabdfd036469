"""Batched Householder QR."""

from typing import Generic, Literal, NamedTuple

from ._arrays import Array, library


class Geqrf(NamedTuple, Generic[Array]):
    """A factorisation in LAPACK's compact form, with the field names of `torch.geqrf`."""

    a: Array
    """R on and above the diagonal, and the reflectors below it: (..., m, n)."""
    tau: Array
    """The reflectors' scalars: (..., min(m, n))."""


def geqrf(
    a: Array,
    *,
    accuracy: Literal["full", "fast"] = "full",
    reproducible: bool = False,
    device: str | None = None,
) -> Geqrf[Array]:
    """Factors float32 matrices of shape (..., m, n), as `torch.geqrf` does. `a` is not changed.

    `accuracy` is "full" for LAPACK's, or "fast" for about three digits. With `reproducible`, a
    matrix gives the same bits in any batch. `device` says where host data is to be factored:
    "cuda", "hip", "wgpu" or "cpu", with an optional ":N".
    """
    return Geqrf(*library(a, "a").geqrf(a, accuracy, reproducible, device))

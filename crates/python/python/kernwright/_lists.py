"""Lists of matrices, gathered into few batches.

Those of one size are stacked. On a GPU, where a small batch takes as long as a far larger one, those of
other sizes join them, padded with zeros. That leaves each one's factors as they are, at its own place in the
batch's, as long as it starts on the diagonal.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from ._arrays import library

Shape: TypeAlias = tuple[int, ...]
Enclosing: TypeAlias = Callable[[Shape, Shape], Shape | None]
# What a matrix must have in common with the others of a batch, whether padding can pay for it, and its shape.
Member: TypeAlias = tuple[object, bool, Shape]

# These estimate an H100. A matrix costs m n (min(m, n) + _ENTRY_COST), the second term being for moving its
# entries. A batch of its own costs _COLUMN_COST (min(m, n) + _CALL_COLUMNS) more, or a microsecond a column.
_ENTRY_COST = 128
_COLUMN_COST = 2e7
_CALL_COLUMNS = 32

# A padded batch holds at most so many times the entries of its matrices.
_MOST_GROWTH = 4
_LISTS_KEPT = 32
# The columns that a GPU factors together.
_STRIP = 32


class Group(NamedTuple):
    """Matrices that share a batch."""

    indices: list[int]
    shape: Shape
    """That of each member of the batch."""
    sizes: Sequence[Shape] = ()
    """Their own rows and columns."""
    starts: Sequence[int] = ()
    """Their `late_starts`."""


def pads(x: Any) -> bool:
    """Whether padding can pay where `x` is. The host's time goes with the work."""
    return bool(getattr(x, "is_cuda", False))


def corner(first: Shape, second: Shape) -> Shape | None:
    """The least shape that holds both."""
    return max(first[0], second[0]), max(first[1], second[1])


def groups(matrices: Sequence[Any], *, may_pad: bool, enclosing: Enclosing = corner) -> list[Group]:
    """Sorts `matrices` into batches. `enclosing` gives the shape that serves two others, if one can."""
    modules: dict[type, Any] = {}
    for index, x in enumerate(matrices):
        if type(x) not in modules:
            modules[type(x)] = library(x, f"a[{index}]")
    # Padding makes R singular, and its derivative NaN.
    may_pad = may_pad and not any(module.are_differentiated(*matrices) for module in modules.values())
    members = tuple([((type(x), x.dtype, _place(x)), may_pad and pads(x), x.shape) for x in matrices])
    is_traced = any(module.is_dynamo_compiling() for module in modules.values())
    return (_grouped if is_traced else _remembered)(members, enclosing)


def _grouped(members: tuple[Member, ...], enclosing: Enclosing) -> list[Group]:
    kinds: dict[tuple[object, bool], dict[Shape, list[int]]] = {}
    for index, (kind, may_pad, shape) in enumerate(members):
        if len(shape) < 2:
            raise ValueError(f"a[{index}] must have shape (..., m, n), not {tuple(shape)}")
        kinds.setdefault((kind, may_pad), {}).setdefault(tuple(shape), []).append(index)
    found: list[Group] = []
    for (_, may_pad), shapes in kinds.items():
        paddable: list[Group] = []
        for shape, indices in shapes.items():
            (paddable if may_pad and len(shape) == 2 and all(shape) else found).append(Group(indices, shape))
        found += _merged(paddable, enclosing)
    sizes = [[tuple(members[index][2][-2:]) for index in group.indices] for group in found]
    return [
        Group(group.indices, group.shape, own, late_starts(own, group.shape))
        for group, own in zip(found, sizes, strict=True)
    ]


# An optimiser brings the same list at every step, and the GPU waits while it is sorted.
_remembered = lru_cache(_LISTS_KEPT)(_grouped)


def _place(x: Any) -> object:
    """Its device, as a key. CuPy's cannot be hashed, but has a number."""
    device = getattr(x, "device", None)
    return getattr(device, "id", device)


def _cost(shape: Shape) -> float:
    m, n = shape
    return m * n * (min(m, n) + _ENTRY_COST)


def _merged(alike: list[Group], enclosing: Enclosing) -> list[Group]:
    """From the largest matrices down, each size joins the first batch where that costs less than its own."""
    merged: list[Group] = []
    entries: list[int] = []
    for indices, own, *_ in sorted(alike, key=lambda group: _cost(group.shape), reverse=True):
        own_entries = len(indices) * own[0] * own[1]
        apart = len(indices) * _cost(own) + _COLUMN_COST * (min(own) + _CALL_COLUMNS)
        for at, (members, other, *_) in enumerate(merged):
            if (shape := enclosing(other, own)) is None:
                continue
            count = len(members) + len(indices)
            fits = count * shape[0] * shape[1] <= _MOST_GROWTH * (entries[at] + own_entries)
            if fits and count * _cost(shape) <= len(members) * _cost(other) + apart:
                merged[at], entries[at] = Group(members + indices, shape), entries[at] + own_entries
                break
        else:
            merged.append(Group(indices, own))
            entries.append(own_entries)
    return merged


def late_starts(sizes: Sequence[Sequence[int]], shape: Shape) -> list[int]:
    """Where on the diagonal to put matrices of these `sizes`, so that all end at about the same strip.

    A square matrix's last strip is the slow one to factor, and the whole batch waits for it.
    """
    rows, columns = shape[-2:]
    return [min(rows - m, columns - n) // _STRIP * _STRIP for m, n in sizes]


def gather(matrices: Sequence[Any], shape: Shape, starts: Sequence[int] | None = None) -> Any:
    """One batch of `matrices`, each padded to `shape`, at the top left or else at its place in `starts`."""
    module = library(matrices[0], "a")
    if all(x.shape == shape for x in matrices):
        return matrices[0][None] if len(matrices) == 1 else module.stack(matrices)
    return module.padded(matrices, shape, starts or [0] * len(matrices))

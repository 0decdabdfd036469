"""What an operation tells the runtime: `_numpy`, `_torch` and `_cuda`, which know no operation by name.

An operation is a subclass of `Operation` in a module of `_ops`. Its fields are its signature, from which the
schema of its torch op follows. The first field is an `Operand`, and says where the work is done. A call
passes the fields' values in order:

    q, r = library(a, "a").call(QrOp, device, a, mode, nonnegative, accuracy, reproducible)

A CUDA call that finds its plan makes no instance, and so runs none of the operation's methods.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, TypeAlias, dataclass_transform

from numpy.typing import NDArray

from . import _native

Operand: TypeAlias = Annotated[Any, "an array or a tensor"]
OptionalOperand: TypeAlias = Annotated[Any, "an array, a tensor or None"]
Packed: TypeAlias = Annotated[Any, "bytes that the settings describe; None while planning"]
ScalarType: TypeAlias = Annotated[Any, "a type of the operands' library"]

_SCHEMA_TYPES: dict[object, str] = {
    Operand: "Tensor",
    OptionalOperand: "Tensor?",
    Packed: "Tensor",
    ScalarType: "ScalarType",
    bool: "bool",
    int: "SymInt",
    float: "float",
    float | None: "float?",
    str: "str",
    tuple[int, int, int]: "SymInt[]",
    tuple[float, float] | None: "float[]?",
}


class Result(NamedTuple):
    """One result of an operation. It is contiguous."""

    shape: tuple[int, ...]
    dtype: str
    column_major: bool = False
    """The order of a tensor's last two axes. NumPy's are always row-major."""


class Rows(NamedTuple):
    """The parts of an operation that have the rows of its first operand.

    If those operands are multiplied by an orthogonal matrix, so are those results, and the others stay.
    """

    operands: tuple[str, ...]
    results: tuple[int, ...] = ()


class Batch(NamedTuple):
    """An operand whose leading axes are merged into one. Strides count elements."""

    dtype: str
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]


class MatrixFormat(NamedTuple):
    """How the bytes of a 4-bit matrix [N, K] lie."""

    rows: int
    columns: int
    layout: str
    format: str


class Rounding(NamedTuple):
    """What values become: a 4-bit format, or another of a product's `activations`."""

    to: str
    rule: str = "even"
    """Only MXFP4 follows it."""
    tensor_scale: float | None = None
    """Only NVFP4 has one. None has it measured."""


class ExpertSettings(NamedTuple):
    """What a product with experts does before and after its sums."""

    activations: Rounding
    swiglu: tuple[float, float] | None
    dtype: str


class Gpu(NamedTuple):
    """Where a plan is to run."""

    backend: str
    ordinal: int
    is_capturing: bool


class NeedsCopy(Exception):
    """The kernels cannot walk an operand's strides, and the runtime is to pass contiguous copies."""


class TorchOp(NamedTuple):
    """An entry of `torch.ops.kernwright`."""

    schema: str
    build: Callable[..., "Operation"]
    """It takes the schema's arguments, but for `where`."""
    takes_where: bool = True
    """Whether the schema ends in `where`, the device for host data."""


# By name. `_torch` registers them, if the program uses torch.
TORCH_OPS: dict[str, TorchOp] = {}
OPERATIONS: list[type["Operation"]] = []


@dataclass_transform()
class Operation:
    """A call of an operation, with its arguments."""

    name: ClassVar[str]
    outputs: ClassVar[int]
    plans_kept: ClassVar[int] = 4096
    takes_where: ClassVar[bool] = True
    walks_strides: ClassVar[bool] = False
    """Whether its plans depend on its operands' strides. If not, one with gaps is copied."""
    detaches: ClassVar[bool] = False
    """Whether its results are integers, so that an operand which needs a gradient loses none."""
    differentiable: ClassVar[tuple[str, ...]] = ()
    """The operands that `gradients` serves. Any other that needs a gradient is an error."""
    keeps_results: ClassVar[bool] = False
    """Whether its derivatives read its results."""
    is_batched: ClassVar[bool] = False
    """Whether its operands and results all have the same leading axes, along which it works apart."""

    # These follow from the fields: their names, and the positions of each kind.
    fields: ClassVar[tuple[str, ...]]
    tensors: ClassVar[tuple[int, ...]]
    packed: ClassVar[tuple[int, ...]]
    optional: ClassVar[tuple[int, ...]]
    further_operands: ClassVar[tuple[int, ...]]
    settings: ClassVar[tuple[int, ...]]

    def __init_subclass__(cls, name: str | None = None, outputs: int = 1) -> None:
        """With a `name`, it becomes the torch op `kernwright::<name>`, which has so many `outputs`."""
        if name is None:
            return
        fields = dataclasses.fields(dataclasses.dataclass(cls))  # type: ignore[arg-type]
        types = [_SCHEMA_TYPES[field.type] for field in fields]
        cls.name, cls.outputs, cls.fields = name, outputs, tuple(field.name for field in fields)
        cls.tensors = tuple(at for at, kind in enumerate(types) if kind.startswith("Tensor"))
        cls.packed = tuple(at for at in cls.tensors if fields[at].type == Packed)
        cls.optional = tuple(at for at in cls.tensors if fields[at].type == OptionalOperand)
        cls.further_operands = tuple(at for at in cls.tensors[1:] if at not in cls.packed)
        cls.settings = tuple(at for at in range(len(fields)) if at not in cls.tensors)
        arguments = [f"{kind} {field}" for kind, field in zip(types, cls.fields, strict=True)]
        arguments += ["str? where"] if cls.takes_where else []
        returns = "Tensor" if outputs == 1 else f"({', '.join(['Tensor'] * outputs)})"
        TORCH_OPS[name] = TorchOp(f"({', '.join(arguments)}) -> {returns}", cls, cls.takes_where)
        OPERATIONS.append(cls)

    def arguments(self) -> tuple[Any, ...]:
        """The values of its fields."""
        return tuple(getattr(self, field) for field in self.fields)

    def results(self) -> Sequence[Result]:
        """Checks the operands' types and shapes, which may be symbolic, and describes the results."""
        raise NotImplementedError

    def on_host(self, device: str | None) -> Sequence[NDArray[Any]]:
        """Works on checked NumPy arrays. Each result is flat, and may be of another type of the same size."""
        raise NotImplementedError

    def plan(self, gpu: Gpu) -> _native.Plan:
        """Prepares for tensors like its checked meta tensors, or raises `NeedsCopy`.

        The plan takes the tensors in the order of the fields, then the results, then any scratch.
        """
        raise NotImplementedError

    def rows(self) -> Rows:
        """What lets it work on matrices whose rows are spread over ranks."""
        raise ValueError(f"{self.name} takes a DTensor that is sharded by batch, but not by rows")

    def kept(self) -> Sequence[str]:
        """The tensors that its derivatives read. The others are None there, and are not kept alive."""
        return [self.fields[at] for at in self.tensors]

    def gradients(
        self, results: Sequence[Any], of_results: Sequence[Any], needed: Collection[str]
    ) -> dict[str, Any]:
        """The gradients of at least the `needed` operands, by name, from those of the results.

        This and `tangents` are written in differentiable calls, from which higher derivatives follow.
        """
        raise NotImplementedError

    def tangents(self, results: Sequence[Any], of_operands: Mapping[str, Any]) -> Sequence[Any]:
        """The forward derivatives of the results, from those of the operands. Integers have None."""
        raise RuntimeError(f"an operand needs a gradient in forward mode, which {self.name} does not have")

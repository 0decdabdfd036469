"""Which of a model's weights a checkpoint holds in 4 bits, and how they are put together from its tensors."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from .._checkpoint import Checkpoint
from .._plain import Parts


class StoredWeights:
    """A model's own conversions are followed, so experts that are stored apart are stacked."""

    sources: dict[str, dict[str | None, list[str]]]
    """For each weight of the model, the checkpoint's names for it, by the pattern that they match."""
    weight_of: dict[str, str]
    """The weight that each stored tensor goes into, by its name after the model's renamings."""

    def __init__(self, model: Any, files: Sequence[str] | None, conversions: Sequence[Any]) -> None:
        self.sources, self.weight_of = defaultdict(lambda: defaultdict(list)), {}
        self._converters: dict[str, Any] = {}
        if not files or not files[0].endswith(".safetensors"):
            return
        self._checkpoint = Checkpoint(files[0] if len(files) == 1 else os.path.dirname(files[0]))
        self._shapes, state, prefix = self._checkpoint.shapes, model.state_dict(), model.base_model_prefix
        renamings = [entry for entry in conversions if isinstance(entry, WeightRenaming)]
        converters = [entry for entry in conversions if isinstance(entry, WeightConverter)]
        by_pattern = {pattern: entry for entry in converters for pattern in entry.source_patterns}
        for name, parts in sorted(self._checkpoint._file.parts(), key=lambda pair: dot_natural_key(pair[0])):
            if name not in self._shapes:
                self._checkpoint.load(name)  # It names the format.
            weight, pattern = rename_source_key(name, renamings, [], prefix, state)
            if weight not in state or state[weight].shape != self._shapes[name]:
                weight, pattern = rename_source_key(name, renamings, converters, prefix, state)
            if weight not in state:
                weight, pattern = rename_source_key(name, [], [], prefix, state)
            if weight not in state:
                # transformers will report its tensors as unexpected.
                continue
            if pattern is not None:
                self._converters[weight] = _checked(by_pattern[pattern], name)
            self.sources[weight][pattern].append(name)
            self.weight_of |= {rename_source_key(part, renamings, [])[0]: weight for part in parts}

    def shape(self, weight: str) -> tuple[int, ...] | None:
        """That of its values, if it is one tensor of the checkpoint."""
        names = self.sources[weight].get(None)
        return self._shapes[names[0]] if names else None

    def load(self, weight: str) -> Parts:
        """Its plain parts, on the host."""
        sources, converter = self.sources[weight], self._converters.get(weight)
        if converter is None:
            return tuple(self._checkpoint.load(sources[None][0], to="cpu"))
        groups = [sources[pattern] for pattern in converter.source_patterns]
        if len({len(group) for group in groups}) > 1:
            counts = " and ".join(
                f"{len(sources[pattern])} of {pattern}" for pattern in converter.source_patterns
            )
            raise ValueError(f"{weight} needs as many of each part in 4 bits, but there are {counts}")
        loaded = [[self._checkpoint.load(name, to="cpu") for name in group] for group in groups]
        if len({len(parts) for group in loaded for parts in group}) > 1:
            raise ValueError(f"{weight} is made of tensors that differ in their format")
        codes, scales = (
            _joined(converter, [[parts[at] for parts in group] for group in loaded]) for at in (0, 1)
        )
        if len(loaded[0][0]) == 2:
            return codes, scales
        # With an axis for K, the rows' tensor scales are joined along the same ones as their codes.
        columns = [[parts.tensor_scale[..., None] for parts in group] for group in loaded]
        return codes, scales, _joined(converter, columns).squeeze(-1)


def _checked(converter: Any, name: str) -> Any:
    """Only joining means the same for codes and scales as for values."""
    for operation in converter.operations:
        if type(operation) not in (MergeModulelist, Concatenate):
            raise NotImplementedError(
                f"transformers applies {type(operation).__name__} to {name}, which cannot be done in 4 bits; "
                'load the unquantised model with format="mxfp4"'
            )
    return converter


def _joined(converter: Any, groups: list[list[Tensor]]) -> Tensor:
    for operation in converter.operations:
        if isinstance(operation, MergeModulelist):
            groups = [[torch.stack(group, operation.dim)] for group in groups]
        else:
            groups = [[torch.cat([x for group in groups for x in group], operation.dim)]]
    ((joined,),) = groups
    return joined

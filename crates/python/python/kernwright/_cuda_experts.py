"""Launches mixtures of experts on CUDA tensors, as `_cuda` does the rest.

A plan depends on types and shapes alone, so a model's layers share it.
"""

import math
from functools import lru_cache
from typing import TypeAlias

import torch
from torch import Tensor

from . import _checks, _cuda, _native
from ._checks import How, Stack, type_name
from ._cuda import OTHER_PLANS, Layout, Run, Sizes

Kind: TypeAlias = tuple[Sizes, torch.dtype]
StackKind: TypeAlias = tuple[tuple[int, int, int], torch.dtype | None]
Plan: TypeAlias = tuple[Run, Layout, Layout | None]


def _kind(stack: Stack) -> StackKind:
    return stack.shape, None if stack.bias is None else stack.bias.dtype


def _named(kind: StackKind) -> tuple[tuple[int, int, int], str | None]:
    return kind[0], None if kind[1] is None else type_name(kind[1])


def _plan(plan: _native.Plan, shape: Sizes, how: How) -> Plan:
    return (
        _cuda._runner(plan.run),
        _cuda._layout(shape, getattr(torch, how[3])),
        _cuda._scratch(plan.scratch_bytes),
    )


def _run(plan: Plan, device: int, *inputs: Tensor | None) -> Tensor:
    run, layout, scratch = plan
    result, room = _cuda._empty(device, layout), scratch and _cuda._empty(device, scratch)
    if not run(_cuda._stream(device), *inputs, result, room):
        run(_cuda._stream(device), *(x if x is None else _cuda._packed(x)[0] for x in inputs), result, room)
    return result


@lru_cache(OTHER_PLANS)
def _grouped_plan(device: int, a: Kind, counts: Kind | None, stack: StackKind, how: How) -> Plan:
    shape = _checks.grouped(_cuda._meta(*a), counts and _cuda._meta(*counts), Stack(stack[0]), how)
    rows, index = math.prod(shape[:-1]), None if counts is None else type_name(counts[1])
    return _plan(_native.plan_grouped((_cuda.BACKEND, device), rows, index, _named(stack), how), shape, how)


def grouped(a: Tensor, counts: Tensor | None, stack: Stack, how: How) -> Tensor:
    device, index = a.get_device(), None if counts is None else (counts.shape, counts.dtype)
    return _run(
        _grouped_plan(device, (a.shape, a.dtype), index, _kind(stack), how), device, a, counts, *stack[1:]
    )


@lru_cache(OTHER_PLANS)
def _layer_plan(device: int, routed: tuple[Kind, ...], up: StackKind, down: StackKind, how: How) -> Plan:
    x, ids, gates = (_cuda._meta(*kind) for kind in routed)
    shape = _checks.layer(x, ids, gates, Stack(up[0]), Stack(down[0]), how)
    routing = (math.prod(shape[:-1]), ids.shape[-1], type_name(ids.dtype), type_name(gates.dtype))
    return _plan(
        _native.plan_layer((_cuda.BACKEND, device), routing, (_named(up), _named(down)), how), shape, how
    )


def layer(x: Tensor, ids: Tensor, gates: Tensor, up: Stack, down: Stack, how: How) -> Tensor:
    device, routed = x.get_device(), ((x.shape, x.dtype), (ids.shape, ids.dtype), (gates.shape, gates.dtype))
    return _run(
        _layer_plan(device, routed, _kind(up), _kind(down), how), device, x, ids, gates, *up[1:], *down[1:]
    )

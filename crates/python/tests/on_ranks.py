"""Run by test_sharded.py on each of three ranks: DTensors against the same call on the whole tensor."""

import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn  # before the process group is made, or its threads outlive it
from torch.distributed.tensor import DeviceMesh, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

import kernwright
from kernwright import linalg


def dealt(x, mesh, *placements):
    return distribute_tensor(x, mesh, placements, src_data_rank=None)


def whole(results):
    return [x.full_tensor() for x in results]


class Traffic:
    """The rows of each message that this rank sends."""

    def __enter__(self):
        self.rows, self.patch = [], pytest.MonkeyPatch()
        for name in ("send", "broadcast"):
            self.patch.setattr(dist, name, self.counting(getattr(dist, name)))
        self.patch.setattr("torch.distributed._functional_collectives.all_gather_tensor", None)
        return self.rows

    def counting(self, send):
        return lambda x, **where: (self.rows.append(x.shape[-2]), send(x, **where))

    def __exit__(self, *_):
        self.patch.undo()


def by_batch(mesh):
    # With one matrix, some ranks have none.
    for count in (5, 1):
        a, b = torch.randn(count, 9, 4, dtype=torch.float64), torch.randn(count, 9, 2, dtype=torch.float64)
        sharded, replicated = dealt(a, mesh, Shard(0)), dealt(b, mesh, Replicate())
        with Traffic() as sent:
            factors, (h, tau) = linalg.qr(sharded), kernwright.geqrf(sharded)
            fit = kernwright.lstsq(sharded, replicated, ridge=0.5)
            product = kernwright.ormqr(h, tau, replicated)
        assert not sent and all(x.placements == (Shard(0),) for x in (*factors, *fit, product))
        assert_close(whole(factors), list(linalg.qr(a)))
        assert_close(whole(fit), list(kernwright.lstsq(a, b, ridge=0.5)))
        assert_close(product.full_tensor(), kernwright.ormqr(*kernwright.geqrf(a), b))
        linalg.qr(sharded.requires_grad_()).R.full_tensor().sum().backward()
        assert_close(sharded.grad.full_tensor(), torch.func.grad(lambda a: linalg.qr(a).R.sum())(a))


def by_rows(mesh):
    # The first n rows lie on one rank, on two or on all; then ranks have no rows, and the matrix is wide.
    for shape in [(301, 7), (2, 23, 13), (7, 7), (4, 1), (1, 1), (5, 11)]:
        for dtype in (torch.float32, torch.float64):
            (m, n), a, rows = shape[-2:], torch.randn(shape, dtype=dtype), Shard(len(shape) - 2)
            with Traffic() as sent:
                factors = kernwright.qr(dealt(a, mesh, rows))
            assert max(sent) <= 2 * n and [x.placements for x in factors] == [(rows,), (Replicate(),)]
            (q, r), bound = (x.double() for x in whole(factors)), 12 * m**0.5 * torch.finfo(dtype).eps
            assert ((a - q @ r).norm(dim=-2) <= bound * a.norm(dim=-2)).all()
            assert ((q.mT @ q - torch.eye(min(m, n))).norm(dim=-2) <= bound).all()
            # The factors themselves, signs and all, are as sensitive as the matrix is ill-conditioned.
            condition = torch.linalg.cond(a[..., : min(m, n)].double()).max().item()
            assert_close(whole(factors), list(kernwright.qr(a)), rtol=bound, atol=bound * condition)

    a, b = torch.randn(50, 5, dtype=torch.float64), torch.randn(50, dtype=torch.float64)
    # No rank but the last has independent columns.
    a[:40, 0] = 0
    sharded, side = dealt(a, mesh, Shard(0)), dealt(b, mesh, Shard(0))
    assert_close(whole(kernwright.lstsq(sharded, side, ridge=2.0)), list(kernwright.lstsq(a, b, ridge=2.0)))
    assert_close(whole(kernwright.least_norm(sharded, side)), list(kernwright.least_norm(a, b)))
    assert_close(whole(kernwright.pivoted_qr(sharded)), list(kernwright.pivoted_qr(a)))
    assert_close(whole(linalg.lstsq(sharded, side, driver="gels")[:2]), linalg.lstsq(a, b, driver="gels")[:2])
    found = kernwright.qr(sharded.bfloat16(), "r", nonnegative=True)
    assert_close(found.R.full_tensor(), kernwright.qr(a.bfloat16(), "r", nonnegative=True).R)
    found = kernwright.qr([sharded, 2 * sharded])
    assert_close([whole(each) for each in found], [list(each) for each in kernwright.qr([a, 2 * a])])

    for call, error, message in [
        (lambda: kernwright.geqrf(sharded), ValueError, "not by rows"),
        (lambda: kernwright.qr(sharded, "complete"), ValueError, 'not "complete"'),
        (lambda: kernwright.qr(sharded.mT), ValueError, "redistribute it"),
        (
            lambda: kernwright.qr(type(sharded).from_local(a, mesh, [Partial()])),
            ValueError,
            "redistribute it",
        ),
        (lambda: kernwright.lstsq(sharded, b), TypeError, "but b is not"),
        (lambda: kernwright.lstsq(a, side), TypeError, "but a is not"),
        (lambda: kernwright.qr(sharded.clone().requires_grad_()), RuntimeError, "has no gradient"),
    ]:
        with pytest.raises(error, match=message):
            call()


def by_both():
    for shape in [(3, 1), (1, 3)]:
        a, mesh = torch.randn(4, 20, 3, dtype=torch.float64), DeviceMesh("cpu", torch.arange(3).view(shape))
        assert_close(whole(kernwright.qr(dealt(a, mesh, Shard(0), Shard(1)))), list(kernwright.qr(a)))


dist.init_process_group("gloo")
# The pair leaves out rank 0, so that its ranks are not the world's.
for mesh in [DeviceMesh("cpu", [0, 1, 2]), DeviceMesh("cpu", [1, 2])]:
    if mesh.get_coordinate() is not None:
        torch.manual_seed(0)
        by_batch(mesh)
        by_rows(mesh)
        print(f"passed on {mesh.size()} ranks", flush=True)
torch.manual_seed(0)
by_both()
dist.barrier()
dist.destroy_process_group()

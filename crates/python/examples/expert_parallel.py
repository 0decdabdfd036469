"""Shares the experts of a gpt-oss layer among ranks, and compares their sum with the whole layer.

    torchrun --nproc-per-node=2 expert_parallel.py gpt-oss-20b

Every rank has all the tokens and reads only its own experts. An all-reduce adds up what they give.
"""

import argparse
import json
import os

import torch
import torch.distributed as dist

# A custom op's first call imports this otherwise. Imported after the process group is made, it keeps the
# group's threads alive past `destroy_process_group`, and one of them can abort the exit.
import torch.distributed.nn
from torch import Tensor

import kernwright
from kernwright import experts


class Share:
    """Some of the experts of the layer called `name`."""

    def __init__(self, checkpoint: kernwright.Checkpoint, name: str, held: range, device: str) -> None:
        self.first = held.start
        self.up = checkpoint.load_experts(f"{name}.gate_up_proj", experts=held, to=device)
        self.down = checkpoint.load_experts(f"{name}.down_proj", experts=held, to=device)

    def __call__(self, x: Tensor, ids: Tensor, gates: Tensor) -> Tensor:
        # Other ranks' experts get ids that name none here. The sum stays in float32 until it is whole.
        y: Tensor = experts.layer(x, ids - self.first, gates, self.up, self.down, dtype=torch.float32)
        return y


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--layer", default="model.layers.0.mlp.experts")
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--top-k", type=int, default=4)
    args = parser.parse_args()

    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = f"cuda:{os.environ['LOCAL_RANK']}" if has_gpus else "cpu"
    dist.init_process_group("nccl" if has_gpus else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    checkpoint = kernwright.Checkpoint(args.checkpoint)
    count, _, hidden = checkpoint.shapes[f"{args.layer}.gate_up_proj"]
    share = Share(checkpoint, args.layer, range(count * rank // ranks, count * (rank + 1) // ranks), device)

    torch.manual_seed(0)
    x = torch.randn(args.tokens, hidden).to(device, torch.bfloat16)
    scores, ids = torch.randn(args.tokens, count).to(device).topk(args.top_k)
    y = share(x, ids, scores.softmax(-1))
    dist.all_reduce(y)

    if rank == 0:
        whole = Share(checkpoint, args.layer, range(count), device)(x, ids, scores.softmax(-1))
        print(json.dumps({"ranks": ranks, "difference": ((y - whole).norm() / whole.norm()).item()}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

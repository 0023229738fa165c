"""DTensor arguments: on two ranks with the emulator, and on one where there is a GPU."""

import os
import subprocess
import sys

import torch
import torch.distributed as dist

import tiletune
from support import DEVICE, ON_GPU, environment

RANKS = 1 if ON_GPU else 2
# Each takes two 5 x 4 matrices and a vector of 4. Five rows do not split evenly.
CALLS = {
    "broadcast": lambda t, x, y, v: t.fuse(lambda x, y, v: t.tanh(x * v) + y)(x, y, v),
    "sum": lambda t, x, y, v: t.sum(x, 1),
    "softmax": lambda t, x, y, v: t.softmax(x, -1),
    "layer_norm": lambda t, x, y, v: t.layer_norm(x, [4], v),
    "matmul": lambda t, x, y, v: t.matmul(x, y.mT),
    "topk": lambda t, x, y, v: t.topk(x, 2).values,
}


def run_rank(rank, store):
    from test_training import PYTORCH
    from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

    dist.init_process_group(
        "nccl" if ON_GPU else "gloo",
        store=dist.FileStore(store, RANKS),
        rank=rank,
        world_size=RANKS,
    )
    mesh = init_device_mesh(DEVICE, (RANKS,))
    torch.manual_seed(0)
    whole = [torch.randn(shape, device=DEVICE).requires_grad_() for shape in ((5, 4), (5, 4), (4,))]
    for name, call in CALLS.items():
        expected = call(PYTORCH, *whole)
        gradients = torch.autograd.grad(expected.square().sum(), whole, allow_unused=True)
        for placements in ([Shard(0), Replicate(), Replicate()], [Shard(1), Shard(0), Shard(0)]):
            parts = [
                distribute_tensor(x.detach(), mesh, [placement]).requires_grad_()
                for x, placement in zip(whole, placements, strict=True)
            ]
            got = call(tiletune, *parts)
            torch.testing.assert_close(got.full_tensor(), expected, msg=name)
            if placements[0] == Shard(0):
                assert got.placements == (Shard(0),), name
            got.full_tensor().square().sum().backward()
            found = [None if x.grad is None else x.grad.full_tensor() for x in parts]
            torch.testing.assert_close(found, gradients, rtol=1e-4, atol=1e-4, msg=name)
    dist.destroy_process_group()


def test_results_and_gradients_are_those_of_the_whole_tensors(tmp_path):
    env = environment() | {
        "TILETUNE_MODE": "default",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    ranks = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path / "store"], env=env)
        for rank in range(RANKS)
    ]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()


if __name__ == "__main__":
    run_rank(int(sys.argv[1]), sys.argv[2])
    if not ON_GPU:
        # Gloo's threads outlive their group, and abort if they free a tensor while Python exits.
        os._exit(0)

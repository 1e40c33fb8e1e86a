"""A compiled model under DistributedDataParallel. As a program, this file is one rank."""

import copy
import os
import subprocess
import sys

import torch
from comparing import assert_near, compiled
from torch import distributed, nn

RANKS = 2


def test_two_ranks_with_gloo_train_as_one_process_does(tmp_path):
    command = [sys.executable, __file__, (tmp_path / "meeting").as_uri()]
    env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    ranks = [subprocess.Popen([*command, str(rank)], env=env) for rank in range(RANKS)]
    try:
        assert [rank.wait(300) for rank in ranks] == [0] * RANKS
    finally:
        for rank in ranks:
            rank.kill()


def train(model, x, labels):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for _ in range(4):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return list(model.parameters())


def as_a_rank(meeting, rank):
    distributed.init_process_group("gloo", meeting, world_size=RANKS, rank=rank)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 600), nn.GELU(), nn.Linear(600, 600), nn.Linear(600, 3))
    x, labels = torch.randn(8, 8), torch.randint(3, (8,))
    expected = train(copy.deepcopy(model), x, labels)
    parallel = nn.parallel.DistributedDataParallel
    # With several buckets, Dynamo divides a graph that it finds inside the wrapper.
    for wrap in (
        lambda it: parallel(compiled(it)),
        lambda it: compiled(parallel(it, bucket_cap_mb=1)),
    ):
        torch._dynamo.reset()
        assert_near(
            train(wrap(copy.deepcopy(model)), x[rank::RANKS], labels[rank::RANKS]), expected
        )
    distributed.destroy_process_group()


if __name__ == "__main__":
    as_a_rank(sys.argv[1], int(sys.argv[2]))

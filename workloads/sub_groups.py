"""NCCL's collectives and messages, in the world and in sub-groups. Run it under torchrun with an even
number of ranks. They may share one GPU, as each claims to be on a host of its own.

sub_groups.py split    the sub-groups are split off the world, with ncclCommSplit
sub_groups.py lazy     each communicator is made from scratch, at its first use
sub_groups.py graph    an AllReduce is captured in a CUDA graph, and replayed 30 times
"""

import os
import sys
import time

rank, size, mode = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), sys.argv[1]
os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")

import torch

dist = torch.distributed
dist.init_process_group("nccl", device_id=None if mode == "lazy" else torch.device("cuda", 0))
values, other = torch.ones(1024, device="cuda"), torch.ones(1024, device="cuda")
gathered = torch.empty(1024 * size, device="cuda")
dist.all_reduce(values)

if mode == "graph":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(values)
    for _ in range(30):
        graph.replay()
    torch.cuda.synchronize()
    del graph
else:
    pairs = [dist.new_group([first, first + 1]) for first in range(0, size, 2)]
    for _ in range(10):
        # The pairs keep different paces, so their n-th collectives are unrelated.
        for _ in range(1 + rank // 2):
            dist.all_reduce(values, group=pairs[rank // 2])
        dist.all_gather_into_tensor(gathered, values)
        dist.broadcast(values, 1)
        (dist.recv if rank % 2 else dist.send)(values, rank ^ 1)
        ring = [
            dist.P2POp(dist.isend, values, (rank + 1) % size),
            dist.P2POp(dist.irecv, other, (rank - 1) % size),
        ]
        for request in dist.batch_isend_irecv(ring):
            request.wait()
        torch.cuda.synchronize()
        time.sleep(0.01)
dist.destroy_process_group()

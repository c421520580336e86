"""PyTorch's ranges that do not end in turn. Milestones show what lies before and after each end."""

import os
import threading

import torch
import torch.distributed as dist
from torch.profiler import record_function


def milestone(name: str) -> None:
    with record_function(name):
        pass


def out_of_turn() -> None:
    first, second, handed_over = map(record_function, ["first", "second", "handed_over"])
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    milestone("after_first")
    second.__exit__(None, None, None)
    handed_over.__enter__()
    thread = threading.Thread(target=handed_over.__exit__, args=(None, None, None))
    thread.start()
    thread.join()
    milestone("after_handover")


os.environ["GLOO_SOCKET_IFNAME"] = "lo"
child = os.fork()
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(child == 0), world_size=2)
if child == 0:
    dist.recv(torch.zeros(4), 0)
else:
    with record_function("posting"):
        work = dist.isend(torch.ones(4), 1)
    milestone("unrelated")
    assert work
    work.wait()
    milestone("after_wait")
    out_of_turn()
dist.barrier()
dist.destroy_process_group()
if child != 0:
    os.wait()

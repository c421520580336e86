"""What PyTorch programs do beside training. Each part prints a result that a profiler must not change.

neighbours.py loader         DataLoader workers feed the GPU
neighbours.py collectives    NCCL on one rank, inside an NVTX range
neighbours.py mixture        kernels that are bound by memory, by arithmetic and by tensor cores
neighbours.py profiler       torch.profiler counts 100 kernels, after 10 that it does not see
neighbours.py kernels FILE   runs a script under torch.profiler; prints each kernel's calls and time
neighbours.py stacks FILE    runs a script under torch.profiler with stacks, which are thrown away
"""

import json
import os
import runpy
import sys
from collections.abc import Callable

import torch


def loader() -> None:
    torch.zeros(1, device="cuda")
    batches = torch.utils.data.DataLoader(range(1000), 10, num_workers=4, pin_memory=True)
    print(sum(batch.cuda().sum().item() for batch in batches))


def collectives() -> None:
    torch.distributed.init_process_group(
        "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    values = torch.ones(1 << 18, device="cuda")
    gathered = torch.empty_like(values)
    with torch.cuda.nvtx.range("exchange"):
        for _ in range(5):
            torch.distributed.all_reduce(values)
            torch.distributed.all_gather_into_tensor(gathered, values)
    print(gathered.sum().item())
    torch.distributed.destroy_process_group()


def mixture() -> None:
    values = torch.ones(4096, 4096, device="cuda")
    halves = values.bfloat16()
    results = [values @ values, halves @ halves, values + values, values.softmax(1), values.erf()]
    print([result[0, 0].item() for result in results])


def profile(work: Callable[[], object]) -> dict[str, list[int]]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as recording:
        work()
        torch.cuda.synchronize()
    totals: dict[str, list[int]] = {}
    for event in recording.profiler.kineto_results.events():
        is_on_device = event.device_type() == torch.autograd.DeviceType.CUDA
        if is_on_device and not event.name().startswith(("Memcpy", "Memset")):
            calls, nanoseconds = totals.get(event.name(), [0, 0])
            totals[event.name()] = [calls + 1, nanoseconds + event.duration_ns()]
    return totals


def profiler() -> None:
    values = torch.ones(1024, device="cuda")
    for _ in range(10):
        values.mul_(1)
    totals = profile(lambda: [values.add_(1) for _ in range(100)])
    print([calls for calls, _ in totals.values()], values[0].item())


def kernels(script: str) -> None:
    print(json.dumps(profile(lambda: runpy.run_path(script))))


def stacks(script: str) -> None:
    with torch.profiler.profile(with_stack=True):
        runpy.run_path(script)
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

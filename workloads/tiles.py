"""Triton compiles and runs a kernel. It prints a result that a profiler must not change."""

import torch
import triton
import triton.language as tl


def square(values: tl.tensor) -> None:
    places = values + tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(places, tl.load(places) * tl.load(places) % 1009)


if __name__ == "__main__":
    kernel, numbers = triton.jit(square), torch.arange(1 << 14, device="cuda")
    for _ in range(50):
        kernel[(64,)](numbers)
    print(numbers.sum().item())

"""Encodes sentences of many lengths with a compiled attention block, on the CPU.

Fault: the block is compiled for static shapes, so each new length compiles it again. With
`repaired`, it is compiled once for all lengths. The backend needs no C++ compiler.
"""

import random
import sys

import torch

REQUESTS = 300
WIDTH = 256


def attend(tokens: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    for layer in range(4):
        queries = tokens @ weights[layer]
        scores = torch.softmax(queries @ tokens.T / WIDTH**0.5, dim=-1)
        tokens = torch.nn.functional.layer_norm(tokens + scores @ tokens, [WIDTH])
    return tokens.mean(dim=0)


def main() -> None:
    random.seed(0)
    torch._dynamo.config.recompile_limit = 64
    encode = torch.compile(attend, backend="aot_eager", dynamic="repaired" in sys.argv)
    weights = torch.randn(4, WIDTH, WIDTH)
    total = 0.0
    with torch.no_grad():
        for _ in range(REQUESTS):
            tokens = torch.randn(random.randrange(100, 130), WIDTH)
            total += encode(tokens, weights)[0].item()
    print(f"mean {total / REQUESTS:.3f}")


main()

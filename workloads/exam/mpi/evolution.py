"""An evolution strategy with mpi4py. Each rank scores its candidates, and all take the best.

Fault: rank 0 alone runs `validate` on all held-out cases in every generation, while the others
wait. With `repaired`, the ranks share those cases.
"""

import math
import random
import sys

from mpi4py import MPI

GENERATIONS = 110
CANDIDATES = 40
TRAINING_POINTS = [index / 800 for index in range(800)]
HELD_OUT_POINTS = [index / 100_000 for index in range(100_000)]


def score(weights: list[float]) -> float:
    error = 0.0
    for x in TRAINING_POINTS:
        error += (weights[0] + weights[1] * x + weights[2] * x * x - math.sin(x)) ** 2
    return error


def validate(weights: list[float], points: list[float]) -> float:
    error = 0.0
    for x in points:
        error += abs(weights[0] + weights[1] * x + weights[2] * x * x - math.sin(x))
    return error


def main() -> None:
    world = MPI.COMM_WORLD
    random.seed(world.rank)
    if "repaired" in sys.argv:
        held_out = HELD_OUT_POINTS[world.rank :: world.size]
    else:
        held_out = HELD_OUT_POINTS if world.rank == 0 else []
    best = [0.0, 0.0, 0.0]
    for _ in range(GENERATIONS):
        error = validate(best, held_out)
        candidates = [[random.gauss(weight, 0.02) for weight in best] for _ in range(CANDIDATES)]
        winner = min((score(candidate), candidate) for candidate in candidates)
        _, best = min(world.allgather(winner))
    print(f"rank {world.rank}: error {error:.3f}")


main()

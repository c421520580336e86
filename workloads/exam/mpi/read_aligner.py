"""Aligns DNA reads with mpi4py. In each round every rank aligns one, and all learn the scores.

Fault: short and long reads come in random order, so in many rounds one rank waits for another, and
not always for the same one. With `repaired`, the reads are sorted by length first.
"""

import random
import sys

from mpi4py import MPI

READS = 400
READ_LENGTHS = [20, 20, 400]
REFERENCE_LENGTH = 200


def align(read: str, reference: str) -> int:
    """Returns the score of the best local alignment."""
    best = 0
    above = [0] * (len(reference) + 1)
    for base in read:
        row = [0]
        for column, other in enumerate(reference):
            match = above[column] + (2 if base == other else -1)
            row.append(max(0, match, above[column + 1] - 1, row[column] - 1))
        best = max(best, *row)
        above = row
    return best


def random_bases(length: int) -> str:
    return "".join(random.choices("ACGT", k=length))


def main() -> None:
    world = MPI.COMM_WORLD
    random.seed(3)
    reference = random_bases(REFERENCE_LENGTH)
    reads = [random_bases(random.choice(READ_LENGTHS)) for _ in range(READS)]
    if "repaired" in sys.argv:
        reads.sort(key=len)
    scores = []
    for read in reads[world.rank :: world.size]:
        scores += world.allgather(align(read, reference))
    print(f"rank {world.rank}: total score {sum(scores)}")


main()

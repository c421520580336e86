"""Functions that share their names: in two files, in two classes, and two lambdas."""

import layers


class Encoder:
    def forward(self) -> None:
        for _ in range(1_500_000):
            pass


class Decoder:
    def forward(self) -> None:
        for _ in range(1_500_000):
            pass


def forward() -> None:
    for _ in range(1_500_000):
        pass


STEPS = [
    lambda: sum(range(1_500_000)),
    lambda: max(range(1_500_000)),
]

for step in [Encoder().forward, Decoder().forward, forward, layers.forward, *STEPS]:
    step()

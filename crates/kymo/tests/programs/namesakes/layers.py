"""A second module with a `forward` and with work at its top level."""

total = 0
for number in range(600_000):
    total += number


def forward() -> None:
    for _ in range(1_500_000):
        pass

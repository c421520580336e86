"""Prints a C header with the multiplier that hashes some keywords with the fewest collisions."""

KEYWORDS = [number * number * 7919 + 13 for number in range(200)]
CANDIDATES = 50_000


def count_collisions(multiplier: int) -> int:
    slots = set()
    for keyword in KEYWORDS:
        slots.add(keyword * multiplier % 65_521 % 512)
    return len(KEYWORDS) - len(slots)


def main() -> None:
    best = min(range(1, CANDIDATES), key=count_collisions)
    print(f"const unsigned keyword_multiplier = {best};")


main()

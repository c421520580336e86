"""`left` calls only `apple`, and `right` only `pear`. Any other pair in a stack is impossible.

The calls take under a microsecond, which is too short to measure, so only the stacks are checked.
"""

import truth


def apple() -> int:
    return sum(range(30))


def pear() -> int:
    return sum(range(30))


def left() -> int:
    return apple()


def right() -> int:
    return pear()


while truth.running():
    for _ in range(2000):
        left()
        right()
truth.finish("left;apple", "right;pear")

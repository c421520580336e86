"""A loop with a period of 2.7 ms sleeps until each tick. Every 41st tick saves, for up to 20 ms."""

import math
import time

import truth

PERIOD = 0.0027
positions = [float(index) for index in range(2500)]


def poll_input() -> int:
    pressed = 0
    for key in range(600):
        pressed += key & 1
    return pressed


def move_bodies() -> None:
    for index, position in enumerate(positions):
        positions[index] = position + math.sin(position) * math.sqrt(index) * 0.01


def draw_frame() -> str:
    return "".join(["#" if int(position) % 3 else "." for position in positions])


def save_game() -> None:
    for _ in range(10):
        repr(positions)


tick = 0
deadline = time.monotonic()
while truth.running():
    truth.measure(poll_input)
    truth.measure(move_bodies)
    truth.measure(draw_frame)
    if tick % 41 == 0:
        truth.measure(save_game)
    tick += 1
    deadline += PERIOD
    time.sleep(max(0, deadline - time.monotonic()))
truth.finish()

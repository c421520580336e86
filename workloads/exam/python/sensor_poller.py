"""Healthy: asyncio polls sensors at a fixed rate, and hands each reading to a thread to be signed.

The program is asleep for most of the time, as it is meant to be.
"""

import asyncio
import hashlib

SENSORS = 4
POLLS = 25
INTERVAL_SECONDS = 0.05


def sign(reading: str) -> bytes:
    return hashlib.pbkdf2_hmac("sha256", reading.encode(), b"sensor", 3000)


async def poll(sensor: int) -> list[bytes]:
    await asyncio.sleep(INTERVAL_SECONDS * sensor / SENSORS)
    signatures = []
    for number in range(POLLS):
        signatures.append(await asyncio.to_thread(sign, f"{sensor}:{number}"))
        await asyncio.sleep(INTERVAL_SECONDS)
    return signatures


async def main() -> None:
    logs = await asyncio.gather(*(poll(sensor) for sensor in range(SENSORS)))
    print(f"{sum(map(len, logs))} readings")


asyncio.run(main())

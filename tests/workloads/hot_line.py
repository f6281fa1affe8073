"""Nearly all of `checksum` is on one line."""

import time


def checksum(rounds: int) -> int:
    total = 0
    while rounds:
        total += sum(range(20_000))  # hot
        rounds -= 1
    return total


end = time.process_time() + 0.3
while time.process_time() < end:
    checksum(20)

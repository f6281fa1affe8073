"""Does fixed work under 20 different functions, and prints how long that took, in seconds."""

import sys
import time
from collections.abc import Callable
from typing import Any

DEPTH = 20


def work(rounds: int) -> int:
    total = 0
    for number in range(rounds):
        total += number % 7
    return total


def wrap(callee: Callable[[int], int], level: int) -> Callable[[int], int]:
    scope: dict[str, Any] = {"callee": callee}
    source = f"def level_{level}(rounds): return callee(rounds)"
    exec(compile(source, f"/srv/application/layer_{level // 4}.py", "exec"), scope)  # noqa: S102
    return scope[f"level_{level}"]


outermost: Callable[[int], int] = work
for depth in range(DEPTH - 2):
    outermost = wrap(outermost, depth)
time.sleep(float(sys.argv[2]))
began = time.monotonic()
outermost(int(sys.argv[1]))
print(time.monotonic() - began)

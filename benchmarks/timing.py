"""How long one action takes."""

import time
from collections.abc import Callable
from statistics import median

REPEATS = 5


def milliseconds(act: Callable[[], object], repeats: int = REPEATS) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        act()
        times.append((time.perf_counter() - started) * 1000)
    return median(times)

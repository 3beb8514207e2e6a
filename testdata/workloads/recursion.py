"""Works at the bottom of a recursion through lru_cache, in which each level has frames on the C stack."""

import functools
import time


@functools.lru_cache(maxsize=None)
def descend(depth: int) -> int:
    if depth == 0:
        return sum(number * number for number in range(20_000))
    return descend(depth - 1) + 1


while time.process_time() < 1.5:
    descend.cache_clear()
    descend(400)

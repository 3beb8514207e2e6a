"""Python programs whose stacks are known. Usage: scenes.py SCENE. It needs libspin.so, built from spin.c."""
import asyncio
import ctypes
import json
import multiprocessing
import sys
import threading
import time
from typing import Any, Callable, Iterator

# PyDLL keeps the GIL during a call.
c = ctypes.PyDLL("./libspin.so")


def repeat_for(seconds: float, step: Callable[[], Any]) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        step()


class Shop:
    def parse(self) -> None:
        """Many short calls."""
        for _ in range(300):
            json.loads('{"a": [1, 2, 3]}')

    def add_up(self) -> None:
        """No calls at all."""
        total = 0
        for number in range(10_000):
            total += number * number  # The hot line.

    def call_c(self) -> None:
        c.spin_for(300_000)


def phases() -> None:
    """50%, 30% and 20%."""
    shop = Shop()
    repeat_for(0.75, shop.parse)
    repeat_for(0.45, shop.add_up)
    shop.call_c()


def left() -> None:
    c.c_of_left(3000)


def right() -> None:
    c.c_of_right(1000)


def alternate() -> None:
    """Two functions take turns every few microseconds."""
    def turns() -> None:
        for _ in range(100):
            left()
            right()
    repeat_for(1.5, turns)


def helper(function: Callable[[int], None], steps: int) -> None:
    function(steps)


def left_through_helper() -> None:
    helper(c.c_of_left, 3000)


def right_through_helper() -> None:
    helper(c.c_of_right, 1000)


def share_a_helper() -> None:
    """The two callers' frames have the same size, so nothing in a sample tells them apart."""
    def turns() -> None:
        for _ in range(100):
            left_through_helper()
            right_through_helper()
    repeat_for(1.5, turns)


def descend(levels: int) -> None:
    if levels > 1:
        descend(levels - 1)
    else:
        c.spin_for(1_000_000)


def recurse() -> None:
    descend(900)


def recurse_too_deep() -> None:
    sys.setrecursionlimit(10_000)
    descend(6000)


def in_thread() -> None:
    c.spin_for(200_000)


def in_child() -> None:
    c.spin_for(200_000)


def generate() -> Iterator[int]:
    for number in range(100):
        c.spin_for(2000)
        yield number


def consume() -> None:
    for _ in generate():
        pass


async def fetch() -> None:
    for _ in range(50):
        c.spin_for(2000)
        await asyncio.sleep(0)


async def serve() -> None:
    await fetch()


async def gather() -> None:
    await asyncio.gather(serve(), serve())


def größe() -> None:
    c.spin_for(200_000)


def everywhere() -> None:
    """Work in a thread, a forked child, a generator, coroutines, and a function whose name is not ASCII."""
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    thread = threading.Thread(target=in_thread)
    thread.start()
    thread.join()
    consume()
    asyncio.run(gather())
    größe()


def compete() -> None:
    repeat_for(0.3, Shop().add_up)


def nap() -> None:
    time.sleep(0.3)


def short_nap() -> None:
    nap()


def other_nap() -> None:
    nap()


def take(lock: Any) -> None:
    with lock:
        pass


def wait() -> None:
    """One thread waits for a lock while another sleeps. Then two threads wait for the GIL in turn."""
    lock = threading.Lock()
    with lock:
        taker = threading.Thread(target=take, args=[lock])
        taker.start()
        short_nap()
        other_nap()
    taker.join()
    rivals = [threading.Thread(target=compete) for _ in range(2)]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()


def read_zeros() -> None:
    """Nearly all of its time is in the kernel."""
    with open("/dev/zero", "rb", buffering=0) as zeros:
        buffer = bytearray(1 << 20)
        repeat_for(0.6, lambda: zeros.readinto(buffer) and c.c_of_left(5000))


def use_the_kernel() -> None:
    """50% and 50%."""
    read_zeros()
    repeat_for(0.6, Shop().add_up)


def hide() -> None:
    """Makes the process non-dumpable, so that only root may read it, and forks a child of the same kind."""
    ctypes.CDLL(None).prctl(4, 0)
    child = multiprocessing.get_context("fork").Process(target=compete)
    child.start()
    child.join()


def forever() -> None:
    open("ready", "w").close()
    while True:
        left()


if __name__ == "__main__":
    globals()[sys.argv[1]]()

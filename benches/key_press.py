#!/usr/bin/env python3
"""Times key presses in `preport tui`, from the key to the end of its screen, in a 200x50 pseudo-terminal.

usage: benches/key_press.py RECORDING    (with preport on the PATH)
"""
import fcntl
import os
import pty
import select
import statistics
import struct
import subprocess
import sys
import termios
import time

ROUNDS = 5
# A screen is taken to be whole once the program has written nothing for this long.
QUIET_SECONDS = 0.1
# The keys of each step. The last three change the selection, which every pane must then follow.
STEPS = {
    "move": "jjjGg",
    "sort": "oo",
    "search": "/std\rn\x1b",
    "callers": "2j\r",
    "trees": "3jll4jll",
    "flame graph": "5jj\r\x1b",
    "source": "1a",
    "inlined functions": "1ii",
    "pick a thread": "6 1345x",
    "pick a time": "6l[lllllllllllllllllll]1345x",
}


def read_screen(terminal: int) -> float:
    """Returns the time of its last byte. Every key gets some output, even if the screen stays the same."""
    if not select.select([terminal], [], [], 60)[0]:
        sys.exit("preport drew nothing for a minute")
    while True:
        os.read(terminal, 1 << 16)
        last_byte = time.perf_counter()
        if not select.select([terminal], [], [], QUIET_SECONDS)[0]:
            return last_byte


def seconds_for_key(terminal: int, key: str) -> float:
    start = time.perf_counter()
    os.write(terminal, key.encode())
    return read_screen(terminal) - start


def take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def slowest_keys(recording: str) -> dict[str, float]:
    """Runs the terminal UI once, and returns the seconds of each step's slowest key."""
    terminal, program_side = pty.openpty()
    fcntl.ioctl(program_side, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    program = subprocess.Popen(
        ["preport", "tui", recording],
        stdin=program_side,
        stdout=program_side,
        start_new_session=True,
        preexec_fn=take_terminal,
    )
    read_screen(terminal)
    slowest = {step: max(seconds_for_key(terminal, key) for key in keys) for step, keys in STEPS.items()}
    program.terminate()
    program.wait()
    return slowest


def seconds_for_table(recording: str) -> float:
    start = time.perf_counter()
    subprocess.run(["preport", "-q", recording], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    runs, tables = [], []
    for _ in range(ROUNDS):
        runs.append(slowest_keys(sys.argv[1]))
        tables.append(seconds_for_table(sys.argv[1]))
    table = statistics.median(tables)
    print(f"The slowest key of each step, over {ROUNDS} runs. Plain preport takes {1000 * table:.0f} ms.")
    for step in STEPS:
        times = [run[step] for run in runs]
        median = statistics.median(times)
        print(
            f"{step:18} median {1000 * median:5.1f} ms  worst {1000 * max(times):5.1f} ms"
            f"  {median / table:.2f} of plain preport"
        )


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Times key presses in `preport tui`, from the key to the end of its screen, in a 200x50 pseudo-terminal.

usage: benches/key_press.py RECORDING    (with preport on the PATH)
"""
import fcntl, os, pty, select, statistics, struct, subprocess, sys, termios, time

ROUNDS = 5
QUIET_SECONDS = 0.1
# Every pane, then the keys that change the selection, which each pane must follow.
STEPS = {
    "move": "jjjGg", "sort": "oo", "search": "/std\rn\x1b", "callers": "2j\r", "trees": "3jll4jll", "flame graph": "5jj\r\x1b",
    "source": "1a", "inlined functions": "1ii", "pick a thread": "6 1345x", "pick a time": "6l[lllllllllllllllllll]1345x",
}


def seconds_to_screen(terminal, since):
    """Every key redraws, and even an unchanged screen writes its closing codes."""
    wait, last = 60, None
    while select.select([terminal], [], [], wait)[0]:
        os.read(terminal, 1 << 16)
        wait, last = QUIET_SECONDS, time.perf_counter()
    return last - since


def session(recording):
    terminal, its_side = pty.openpty()
    fcntl.ioctl(its_side, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
    take_terminal = lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    program = subprocess.Popen(
        ["preport", "tui", recording], stdin=its_side, stdout=its_side, start_new_session=True, preexec_fn=take_terminal
    )
    seconds_to_screen(terminal, time.perf_counter())

    def press(key):
        start = time.perf_counter()
        os.write(terminal, key.encode())
        return seconds_to_screen(terminal, start)

    slowest = {step: max(map(press, keys)) for step, keys in STEPS.items()}
    program.terminate()
    program.wait()
    return slowest


def plain_table(recording):
    start = time.perf_counter()
    subprocess.run(["preport", "-q", recording], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


recording = sys.argv[1]
rounds = [(session(recording), plain_table(recording)) for _ in range(ROUNDS)]
table = statistics.median(table for _, table in rounds)
print(f"The slowest key of each step, over {ROUNDS} sessions. Plain preport takes {1000 * table:.0f} ms.")
for step in STEPS:
    times = [slowest[step] for slowest, _ in rounds]
    median = statistics.median(times)
    print(f"{step:18} median {1000 * median:5.1f} ms  worst {1000 * max(times):5.1f} ms  {median / table:.2f} of plain preport")

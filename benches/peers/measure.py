"""Runs shell commands, and measures their time and memory."""
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


@dataclass
class Cost:
    wall_seconds: float
    # Of the process that was started, without its children.
    own_cpu_seconds: float
    # In seconds since 1970.
    end_time: float
    # Of the largest process. Only `run_with_peak_memory` measures it.
    peak_mb: float = 0


@dataclass
class Span:
    """In seconds since 1970."""

    start: float
    end: float


def cpu_seconds_of(pid: int) -> float:
    """Reads the clock that clock_getcpuclockid(3) would give. Python has no binding for that function."""
    scheduler_clock = 2
    return time.clock_gettime(~pid << 3 | scheduler_clock)


def run_arguments(arguments: list[str], watch: Callable[[int], None] | None = None) -> Cost:
    # WNOWAIT leaves the process a zombie, so that its clock can still be read.
    exited = os.WEXITED | os.WNOWAIT
    with open("errors.txt", "w") as errors:
        start = time.time()
        process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=errors)
        while watch and not os.waitid(os.P_PID, process.pid, exited | os.WNOHANG):
            watch(process.pid)
            time.sleep(0.005)
        os.waitid(os.P_PID, process.pid, exited)
        end = time.time()
        cost = Cost(end - start, cpu_seconds_of(process.pid), end)
    if process.wait() != 0:
        raise SystemExit(f"{arguments[-1]} failed:\n{Path('errors.txt').read_text()[-2000:]}")
    return cost


def run(command: str, watch: Callable[[int], None] | None = None) -> Cost:
    """Runs one program. `watch` is called with its pid every few milliseconds."""
    return run_arguments(["sh", "-c", f"exec {command}"], watch)


def run_with_peak_memory(pipeline: str) -> Cost:
    """A child's peak memory starts at its parent's. So GNU time, which is small, is the parent in place of Python."""
    cost = run_arguments(["sh", "-c", 'exec /usr/bin/time -f %M -o peak.txt sh -c "$0"', pipeline])
    cost.peak_mb = int(Path("peak.txt").read_text()) / 1000
    return cost


def output(command: str) -> str:
    return subprocess.check_output(command, shell=True, stderr=subprocess.DEVNULL, text=True)


SPAN_FILE = Path("times.txt")


def timed(work: str) -> str:
    """A command that does the work and writes its span. That leaves out what a recorder does before and after."""
    return f"bash -c 'start=$EPOCHREALTIME; {work} > /dev/null; echo $start $EPOCHREALTIME > {SPAN_FILE}'"


def last_span() -> Span:
    """Of the last `timed` command. bash writes the locale's decimal mark."""
    start, end = SPAN_FILE.read_text().replace(",", ".").split()
    return Span(float(start), float(end))


def in_turn(rounds: int, commands: Mapping[str, str], measure: Callable[[str, str], Result]) -> dict[str, list[Result]]:
    """Calls `measure` with each name and command, once a round. The order rotates, so that none is always first."""
    names = list(commands)
    results: dict[str, list[Result]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(measure(name, commands[name]))
    return results

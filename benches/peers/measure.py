"""Runs commands in turn, and prints medians, spreads and ratios."""
import os, statistics, subprocess, time
from dataclasses import dataclass


@dataclass
class Cost:
    wall: float
    own_cpu: float  # Of the process that was started, without its children.
    peak_mb: float  # Of the largest process.
    ended: float


def run(command, watch=None):
    """`watch` is given the pid every few milliseconds."""
    with open("errors.txt", "w+") as errors:
        start = time.time()
        # A small parent, since a child's peak memory starts at its parent's.
        shell = ["sh", "-c", f"exec /usr/bin/time -f %M -o peak.txt sh -c \"$0\"", command]
        process = subprocess.Popen(shell if watch == "peak" else ["sh", "-c", f"exec {command}"],
                                   stdout=subprocess.DEVNULL, stderr=errors)
        has_exited = lambda flags: os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT | flags)
        while callable(watch) and not has_exited(os.WNOHANG):
            watch(process.pid)
            time.sleep(0.005)
        has_exited(0)
        ended, own_cpu = time.time(), time.clock_gettime(~process.pid << 3 | 2)
        if process.wait() != 0:
            raise SystemExit(f"{command} failed:\n{open('errors.txt').read()[-2000:]}")
    return Cost(ended - start, own_cpu, int(open("peak.txt").read()) / 1000 if watch == "peak" else 0, ended)


def output(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True).stdout


def in_turn(rounds, contenders):
    """{name: function} to {name: [result]}. The order rotates, so that none always follows the same one."""
    names, results = list(contenders), {name: [] for name in contenders}
    for shift in range(rounds):
        for name in names[shift % len(names):] + names[:shift % len(names)]:
            results[name].append(contenders[name]())
    return results


def show(title, unit, results, value=lambda result: result, has_ratios=True):
    """The first contender is ours."""
    print(f"\n{title}")
    values = {name: [value(result) for result in own] for name, own in results.items()}
    ours = statistics.median(next(iter(values.values())))
    for index, (name, own) in enumerate(values.items()):
        median = statistics.median(own)
        spread = f"({min(own):.4g} to {max(own):.4g})" if len(own) > 1 else ""
        ratio = f"{median / ours:.3g} times the first" if has_ratios and index > 0 else ""
        print(f"  {name:28} {median:9.4g} {unit:8} {spread:22} {ratio}".rstrip(), flush=True)


def show_with_intervals(title, unit, results):
    """For results that are paired by round. The interval is that of the median, at 95%, by order statistics."""
    def describe(values):
        values, outside = sorted(values), max(int(len(values) / 2 - 0.98 * len(values) ** 0.5) - 1, 0)
        return f"{statistics.median(values):6.1f} {unit} ({values[outside]:.1f} to {values[-1 - outside]:.1f})"

    print(f"\n{title}")
    ours = next(iter(results.values()))
    for name, own in results.items():
        excess = "" if own is ours else f"the first's excess: {describe([a - b for a, b in zip(ours, own)])}"
        print(f"  {name:28} {describe(own):30} {excess}".rstrip(), flush=True)

"""Runs precord and preport in turn with perf and samply, and prints medians, spreads and ratios.

usage: python3 benches/peers [--rounds N] [--keep FOLDER] [PART...]    (as root, with the programs on the PATH)

The parts are in `recording`, `bpf`, `modes`, `heap` and `reporting`. They take their command lines from `tools`, run
them with `measure`, and print with `results`.
"""
import argparse
import os
import platform
import tempfile
from collections.abc import Callable

import bpf
import heap
import modes
import recording
import reporting
import tools
from measure import output

# Each takes the number of rounds.
PARTS: dict[str, Callable[[int], None]] = {
    "slowdown": recording.slowdown,
    "python_frames": recording.python_frames,
    "stack_copy": recording.stack_copy,
    "own_cpu": bpf.own_cpu,
    "own_cpu_without_names": recording.own_cpu_without_names,
    "start_up": recording.start_up,
    "sizes": recording.sizes,
    "memory": recording.memory,
    "fast_sampling": bpf.slowdown,
    "bpf_waits": bpf.ping_pong,
    "bpf_start_up": bpf.start_up,
    "bpf_compiler": bpf.compiler,
    "simulation": modes.simulation,
    "waits": modes.waits,
    "heap": heap.malloc_loop,
    "heap_callers": heap.callers,
    "exit_to_picture": reporting.exit_to_picture,
    "million": reporting.million,
    "scaling": reporting.scaling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all unless given")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--keep", metavar="FOLDER", help="work there, and use its large recordings again")
    options = parser.parse_args()
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"there is no part {part}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or scratch
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        tools.check_programs(["precord", "preport", "perf", "/usr/bin/time"])
        for part in options.parts or PARTS:
            if part.startswith("heap"):
                tools.check_programs(["heaptrack", "zstd"])
            elif part in ["exit_to_picture", "million"]:
                tools.check_programs(["inferno-flamegraph"])
        tools.build_workloads()
        perf_version = output("perf --version").strip()
        print(f"{os.cpu_count()} CPUs, {platform.machine()}, Linux {platform.release()}, {perf_version}")
        for part in options.parts or PARTS:
            PARTS[part](options.rounds)


if __name__ == "__main__":
    main()

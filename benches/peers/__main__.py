"""Runs precord and preport in turn with perf and samply, and prints medians, spreads and ratios.

usage: python3 benches/peers [--rounds N] [--keep FOLDER] [PART...]    (as root, with the programs on the PATH)
"""
import argparse, os, platform, tempfile

import recording, reporting, tools
from measure import output

PARTS = {part.__name__: part for part in [
    recording.slowdown, recording.fast_sampling, recording.stack_copy, recording.own_cpu, recording.replay,
    recording.start_up, recording.sizes, recording.memory, reporting.exit_to_picture, reporting.million, reporting.scaling,
]}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all unless given")
parser.add_argument("--rounds", type=int, default=7)
parser.add_argument("--keep", metavar="FOLDER", help="work there, and use its large recordings again")
options = parser.parse_args()
for part in set(options.parts) - set(PARTS):
    parser.error(f"there is no part {part}")

with tempfile.TemporaryDirectory() as scratch:
    os.makedirs(options.keep or scratch, exist_ok=True)
    os.chdir(options.keep or scratch)
    tools.build()
    print(f"{os.cpu_count()} CPUs, {platform.machine()}, Linux {platform.release()}, {output('perf --version').strip()}")
    for part in options.parts or PARTS:
        PARTS[part](options.rounds)

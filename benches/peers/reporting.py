"""What reports cost."""
import os, shutil

from measure import in_turn, run, show
from recording import timed, times
from tools import PYTHON, SCRIPT_TO_SVG, forget_recordings, info, many_samples, recorders

PERF_TABLE = "perf report -i {} --stdio --no-children --no-inline -g none"


def race(rounds, title, commands, has_memory=False):
    results = in_turn(rounds, {name: lambda line=line: run(line, "peak") for name, line in commands.items()})
    show(title, "s", results, lambda cost: cost.wall)
    if has_memory:
        show("Its memory", "MB", results, lambda cost: cost.peak_mb)


def exit_to_picture(rounds):
    ours, _ = many_samples("million", 1_000_000)
    # preport itself is the large Rust binary.
    rust = f"for i in 1 2 3; do preport {ours} -q --format script --time 0..2s; preport {ours} -q --flamegraph inner.svg; done"
    for title, work in {"CPython": PYTHON, "preport": rust}.items():
        def measure(recorder, draw):
            forget_recordings()
            run(f"{recorders(999)[recorder]} {timed('{ ' + work + '; }')}")
            return run(draw, "peak").ended - times()[1]

        show(f"From the exit of {title} to an SVG with inlined functions", "s", in_turn(min(rounds, 3), {
            "precord, preport": lambda: measure("precord", "preport --flamegraph ours.svg"),
            "perf dwarf, script, inferno": lambda: measure("perf dwarf", SCRIPT_TO_SVG.format("dwarf.perf --inline")),
        }))


def million(rounds):
    ours, perfs = many_samples("million", 1_000_000)
    counts = [info(file)["samples"] for file in (ours, perfs)]
    print(f"\n{counts[0]:,} samples of templates take {os.path.getsize(ours) / counts[0]:.2f} bytes each. perf took {counts[1]:,}.")
    race(rounds, "A flat table", {
        "preport": f"preport {ours}", "preport, of the perf.data": f"preport {perfs}", "perf report": PERF_TABLE.format(perfs),
    }, has_memory=True)
    race(min(rounds, 3), "A flame graph", {
        "preport": f"preport {ours} --flamegraph ours.svg",
        "preport, of the perf.data": f"preport {perfs} --flamegraph ours.svg",
        "perf script, inferno": SCRIPT_TO_SVG.format(perfs),
    })


def scaling(rounds):
    tables = {f"{count:,} samples": f"preport {many_samples(name, count)[0]}" for name, count in [("tenth", 100_000), ("million", 1_000_000)]}
    race(rounds, "A table of ten times the samples", tables, has_memory=True)

    os.makedirs("copies", exist_ok=True)
    for index in range(1000):
        shutil.copy("deep", f"copies/deep-{index}")
    for what, counts, work in [
        ("threads", (1000, 10000), "./swarm {} 1200"),
        ("binaries", (100, 1000), "sh -c 'for i in $(seq {}); do copies/deep-$((i - 1)) 1 2; done'"),
    ]:
        record = lambda count: run(f"precord -o {what}-{count}.data {work.format(count)}")
        costs = in_turn(min(rounds, 3), {f"{count:,} {what}": lambda count=count: record(count) for count in counts})
        show(f"The recorder's CPU for ten times the {what}", "s", costs, lambda cost: cost.own_cpu)
        race(rounds, "Their table", {f"{count:,} {what}": f"preport {what}-{count}.data --sort tid,dso,sym" for count in counts})

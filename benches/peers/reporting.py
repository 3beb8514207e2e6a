"""What reports cost."""
import os
import shutil

from measure import Cost, in_turn, last_span, run, run_with_peak_memory, timed
from results import show
from tools import PYTHON, delete_recordings, info, many_samples, perf_flame_graph, recorders

# For the measurements that take perf a long time.
FEW_ROUNDS = 3


def race(rounds: int, title: str, commands: dict[str, str], shows_memory: bool = False) -> None:
    def measure(_name: str, command: str) -> Cost:
        return run_with_peak_memory(command)

    results = in_turn(rounds, commands, measure)
    show(title, "s", {name: [cost.wall_seconds for cost in costs] for name, costs in results.items()})
    if shows_memory:
        show("Its memory", "MB", {name: [cost.peak_mb for cost in costs] for name, costs in results.items()})


def exit_to_picture(rounds: int) -> None:
    ours, perfs = "precord, preport", "perf dwarf, script, inferno"
    record = {ours: recorders(999)["precord"], perfs: recorders(999)["perf dwarf"]}
    draw = {ours: "preport --flamegraph ours.svg", perfs: perf_flame_graph("dwarf.perf --inline")}

    def seconds_after_exit(name: str, command: str) -> float:
        delete_recordings()
        run(command)
        return run_with_peak_memory(draw[name]).end_time - last_span().end

    # preport itself serves as a large Rust binary to profile.
    preport = f"preport {many_samples('million', 1_000_000).ours} -q"
    rust = f"for i in 1 2 3; do {preport} --format script --time 0..2s; {preport} --flamegraph inner.svg; done"
    for title, work in {"CPython": PYTHON, "preport": rust}.items():
        commands = {name: f"{recorder} {timed('{ ' + work + '; }')}" for name, recorder in record.items()}
        results = in_turn(min(rounds, FEW_ROUNDS), commands, seconds_after_exit)
        show(f"From the exit of {title} to an SVG with inlined functions", "s", results)


def million(rounds: int) -> None:
    files = many_samples("million", 1_000_000)
    our_samples, perfs_samples = info(files.ours)["samples"], info(files.perfs)["samples"]
    each = os.path.getsize(files.ours) / our_samples
    print(f"\n{our_samples:,} samples of templates take {each:.2f} bytes each. perf took {perfs_samples:,}.")
    tables = {
        "preport": f"preport {files.ours}",
        "preport, of the perf.data": f"preport {files.perfs}",
        "perf report": f"perf report -i {files.perfs} --stdio --no-children --no-inline -g none",
    }
    race(rounds, "A flat table", tables, shows_memory=True)
    half = many_samples("half", 400_000)
    tables = {"preport": f"preport {half.ours}", "perf report": tables["perf report"].replace(files.perfs, half.perfs)}
    race(rounds, f"A flat table of {info(half.ours)['samples']:,} samples", tables)
    flame_graphs = {
        "preport": f"preport {files.ours} --flamegraph ours.svg",
        "preport, of the perf.data": f"preport {files.perfs} --flamegraph ours.svg",
        "perf script, inferno": perf_flame_graph(files.perfs),
    }
    race(min(rounds, FEW_ROUNDS), "A flame graph", flame_graphs)


def scale_up(rounds: int, what: str, count: int, work: str) -> None:
    """Records and reports `count` of something, and ten times as many. `work` has `{}` in place of the number."""
    def own_cpu_seconds(_name: str, command: str) -> float:
        return run(command).own_cpu_seconds

    record, report = {}, {}
    for number in [count, 10 * count]:
        name, file = f"{number:,} {what}", f"{what}-{number}.data"
        record[name] = f"precord -o {file} {work.format(number)}"
        report[name] = f"preport {file} --sort tid,dso,sym"
    show(f"The recorder's CPU for ten times the {what}", "s", in_turn(min(rounds, FEW_ROUNDS), record, own_cpu_seconds))
    race(rounds, "Their table", report)


def scaling(rounds: int) -> None:
    tables = {
        "100,000 samples": f"preport {many_samples('tenth', 100_000).ours}",
        "1,000,000 samples": f"preport {many_samples('million', 1_000_000).ours}",
    }
    race(rounds, "A table of ten times the samples", tables, shows_memory=True)

    os.makedirs("copies", exist_ok=True)
    for index in range(1000):
        shutil.copy("deep", f"copies/deep-{index}")
    scale_up(rounds, "threads", 1000, "./swarm {} 1200")
    scale_up(rounds, "binaries", 100, "sh -c 'for i in $(seq {}); do copies/deep-$((i - 1)) 1 2; done'")

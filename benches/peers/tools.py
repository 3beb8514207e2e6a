"""The profilers' command lines, and the work that they are given."""
import gzip
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import output

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "testdata/workloads"
PYTHON = f"{sys.executable} {WORKLOADS}/stdlib_job.py"
DEEP = "./deep 40 2000"
COMPILE = f"g++ -O2 -g -c {WORKLOADS}/templates.cpp"
PERF_RECORD = "perf record -q --no-bpf-event -N"


def check_programs(programs: list[str]) -> None:
    for program in programs:
        if not shutil.which(program):
            raise SystemExit(f"{program} is not installed, or not on the PATH")


def build_workloads() -> None:
    compilers = {
        "deep": "cc deep.c",
        "malloc_loop": "cc malloc_loop.c",
        "maze": "cc maze.c",
        "pingpong": "cc pingpong.c",
        "swarm": "cc swarm.c",
        "two_chasers": "cc two_chasers.c",
        "templates": "c++ templates.cpp",
        "templates-fp": "c++ -fno-omit-frame-pointer templates.cpp",
    }
    for name, compiler in compilers.items():
        if not os.path.exists(name):
            output(f"cd {WORKLOADS} && {compiler} -O2 -g -pthread -o {os.path.abspath(name)}")


def samply_record() -> str:
    record = "samply record --save-only --unstable-presymbolicate -o samply.json.gz"
    paranoid = Path("/proc/sys/kernel/perf_event_paranoid")
    if int(paranoid.read_text()) <= 1:
        return record
    # samply refuses to start above level 1, even as root. A private mount shows it a 1, and changes no setting.
    Path("one").write_text("1\n")
    return f"""unshare -m sh -c 'mount --bind one {paranoid} && exec "$@"' - {record}"""


def recorders(hz: int) -> dict[str, str]:
    """By name, the command line that goes before the work. samply is left out if it is not installed.

    precord runs as it does for an ordinary user, without BPF. `bpf` measures the difference. Like its peers, it
    records no Python frames.
    """
    commands = {
        "precord": f"precord --no-bpf --native -F {hz} --",
        "perf -g": f"{PERF_RECORD} -F {hz} -g -o fp.perf --",
        "perf dwarf": f"{PERF_RECORD} -F {hz} --call-graph dwarf -o dwarf.perf --",
    }
    if shutil.which("samply"):
        commands["samply"] = f"{samply_record()} -r {hz} --"
    return commands


def some_recorders(hz: int, names: list[str]) -> dict[str, str]:
    return {name: command for name, command in recorders(hz).items() if name in names}


def without_names(recorder: str) -> str:
    return recorder.replace("precord ", "precord --no-symbols ").replace(" --unstable-presymbolicate", "")


def perf_flame_graph(arguments: str) -> str:
    return f"perf script -i {arguments} | inferno-collapse-perf | inferno-flamegraph > perf.svg"


def delete_recordings() -> None:
    """Otherwise a recorder would pay for deleting its last file, and the next for that file's write-back to disk."""
    for name in ["precord.data", "fp.perf", "dwarf.perf", "samply.json.gz", "samply.json.syms.json"]:
        Path(name).unlink(missing_ok=True)


def info(file: str = "precord.data") -> Any:
    return json.loads(output(f"preport info --format json {file}"))


def samples(recorder_name: str) -> int:
    """How many are in that recorder's last file."""
    if recorder_name.startswith("precord"):
        return int(info()["samples"])
    if recorder_name.startswith("samply"):
        with gzip.open("samply.json.gz") as file:
            return sum(thread["samples"]["length"] for thread in json.load(file)["threads"])
    perf_file = "fp.perf" if recorder_name == "perf -g" else "dwarf.perf"
    statistics = output(f"perf report --stats -i {perf_file}")
    return int(statistics.split("SAMPLE events:")[1].split()[0])


@dataclass
class Recordings:
    """The names of two files of the same work."""

    ours: str
    perfs: str


def many_samples(name: str, at_least: int) -> Recordings:
    """Records `templates` on every CPU, with precord and with perf. The files are kept for the next run."""
    files = Recordings(f"{name}.data", f"{name}.perf")
    hz, margin = 15000, 1.25
    seconds = at_least * margin / hz / (os.cpu_count() or 1)
    work = f"sh -c 'for cpu in $(seq $(nproc)); do timeout {seconds} ./templates-fp 999999 & done; wait'"
    if not os.path.exists(files.perfs):
        output(f"precord -F {hz} -o {files.ours} {work}")
        output(f"{PERF_RECORD} -F {hz} -g -o {files.perfs} {work}")
    return files

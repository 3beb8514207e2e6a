"""The profilers' command lines, and the work that they are given."""
import gzip, json, os, pathlib, shutil, sys

from measure import output

ROOT = pathlib.Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "testdata/workloads"
PYTHON = f"{sys.executable} {WORKLOADS}/stdlib_job.py"
DEEP = "./deep 40 2000"
COMPILE = f"g++ -O2 -g -c {WORKLOADS}/templates.cpp"
PERF_RECORD = "perf record -q --no-bpf-event -N"
SCRIPT_TO_SVG = "perf script -i {} | inferno-collapse-perf | inferno-flamegraph > perf.svg"


def build():
    for program in ["precord", "preport", "perf", "inferno-flamegraph", "/usr/bin/time"]:
        if not shutil.which(program):
            raise SystemExit(f"{program} is not installed, or not on the PATH")
    for name, command in {
        "deep": "cc deep.c", "maze": "cc maze.c", "swarm": "cc swarm.c", "templates": "c++ templates.cpp",
        "templates-fp": "c++ -fno-omit-frame-pointer templates.cpp",
    }.items():
        if not os.path.exists(name):
            output(f"cd {WORKLOADS} && {command} -O2 -g -pthread -o {os.path.abspath(name)}")


def samply():
    record = "samply record --save-only --unstable-presymbolicate -o samply.json.gz"
    if int(open("/proc/sys/kernel/perf_event_paranoid").read()) <= 1:
        return record
    # It refuses to start otherwise, even as root. Only it sees the other number.
    pathlib.Path("one").write_text("1\n")
    return f"""unshare -m sh -c 'mount --bind one /proc/sys/kernel/perf_event_paranoid && exec "$@"' - {record}"""


def recorders(hz):
    found = {
        "precord": f"precord -F {hz} --",
        "perf -g": f"{PERF_RECORD} -F {hz} -g -o fp.perf --",
        "perf dwarf": f"{PERF_RECORD} -F {hz} --call-graph dwarf -o dwarf.perf --",
    }
    return found | ({"samply": f"{samply()} -r {hz} --"} if shutil.which("samply") else {})


def without_names(recorder):
    return recorder.replace("precord ", "precord --no-symbols ").replace(" --unstable-presymbolicate", "")


def forget_recordings():
    """Or a recorder would be charged for deleting the last one, and the next for writing it back."""
    for name in ["precord.data", "fp.perf", "dwarf.perf", "samply.json.gz", "samply.json.syms.json"]:
        pathlib.Path(name).unlink(missing_ok=True)


def info(file="precord.data"):
    return json.loads(output(f"preport info --format json {file}"))


def samples(recorder):
    if recorder.startswith("precord"):
        return info()["samples"]
    if recorder.startswith("samply"):
        return sum(thread["samples"]["length"] for thread in json.load(gzip.open("samply.json.gz"))["threads"])
    stats = output(f"perf report --stats -i {'fp' if recorder == 'perf -g' else 'dwarf'}.perf")
    return int(stats.split("SAMPLE events:")[1].split()[0])


def many_samples(name, at_least):
    """Records `templates` on every CPU, with precord and with perf. The files are kept for the next run."""
    seconds = at_least * 1.25 / 15000 / os.cpu_count()
    work = lambda program: f"sh -c 'for cpu in $(seq $(nproc)); do timeout {seconds} ./{program} 999999 & done; wait'"
    if not os.path.exists(f"{name}.perf"):
        output(f"precord -F 15000 -o {name}.data {work('templates-fp')}")
        output(f"{PERF_RECORD} -F 15000 -g -o {name}.perf {work('templates-fp')}")
    return f"{name}.data", f"{name}.perf"

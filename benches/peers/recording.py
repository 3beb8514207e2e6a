"""What recording costs."""
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from measure import SPAN_FILE, in_turn, last_span, output, run, timed
from results import Results, show, show_paired
from tools import (
    COMPILE,
    DEEP,
    PYTHON,
    ROOT,
    delete_recordings,
    info,
    recorders,
    samples,
    some_recorders,
    without_names,
)

SHORT_WORKS = {"deep 40": "./deep 40 500", "CPython": f"{PYTHON} 30"}


@dataclass
class SampleCounts:
    """Sums over precord's recordings."""

    kept: int = 0
    complete: int = 0
    lost_or_skipped: int = 0
    skipped: int = 0

    def add_last_recording(self) -> None:
        facts = info()
        self.kept += facts["samples"]
        self.complete += facts["complete_stacks"]
        self.lost_or_skipped += facts["lost_samples"]
        for note in facts["notes"]:
            if "skipped them" in note["text"]:
                self.skipped += int(note["text"].split()[0].replace(",", ""))

    def show(self) -> None:
        print(
            f"  precord kept {self.kept:,} samples, {100 * self.complete / self.kept:.2f}% with complete stacks."
            f" It lost {self.lost_or_skipped - self.skipped}, and the kernel skipped {self.skipped}."
        )


def slowdown_of(title: str, work: str, hz: int, commands: dict[str, str], rounds: int) -> None:
    """A virtual machine's speed drifts by more than the slowdown. So each of many short runs is compared with
    the run without a recorder in the same round."""
    counts = SampleCounts()

    def seconds(name: str, recorder: str) -> float:
        delete_recordings()
        run(f"{recorder} {timed(work)}")
        if name == "precord":
            counts.add_last_recording()
        span = last_span()
        return span.end - span.start

    results = in_turn(rounds, commands | {"alone": ""}, seconds)
    alone = results.pop("alone")
    percents: Results = {}
    for name, times in results.items():
        percents[name] = [100 * (recorded / bare - 1) for recorded, bare in zip(times, alone)]
    show_paired(f"Slowdown of {title} at {hz} Hz, over {len(alone)} rounds", "%", percents)
    counts.show()


def slowdown(rounds: int) -> None:
    for title, work in SHORT_WORKS.items():
        slowdown_of(title, work, 999, some_recorders(999, ["precord", "perf -g"]), 8 * rounds)


def python_frames(rounds: int) -> None:
    """What reading Python frames adds. py-spy is left out if it is not installed."""
    commands = {"precord": "precord --no-bpf -F 999 --", "precord --native": recorders(999)["precord"]}
    if shutil.which("py-spy"):
        commands["py-spy --native"] = "py-spy record --native --subprocesses --rate 999 --format raw -o py-spy.txt --"
    slowdown_of("CPython", SHORT_WORKS["CPython"], 999, commands, 6 * rounds)


def stack_copy(rounds: int) -> None:
    """How much of the slowdown is the kernel's copy of the stack."""
    usual = recorders(10000)
    commands = {
        "precord": usual["precord"],
        "precord, dwarf,8192": "precord --no-bpf -F 10000 --call-graph dwarf,8192 --",
        "precord, fp": "precord -F 10000 --call-graph fp --",
        "perf -g": usual["perf -g"],
    }
    slowdown_of("deep 40", SHORT_WORKS["deep 40"], 10000, commands, 8 * rounds)


def microseconds_a_sample(name: str, command: str) -> float:
    delete_recordings()
    return 1e6 * run(command).own_cpu_seconds / samples(name)


def own_cpu_without_names(rounds: int) -> None:
    unnamed = {}
    for name, recorder in some_recorders(10000, ["precord", "samply"]).items():
        unnamed[f"{name}, no names"] = without_names(recorder)
    for title, work in {"deep 40": DEEP, "CPython": PYTHON}.items():
        commands = {name: f"{recorder} {work}" for name, recorder in unnamed.items()}
        results = in_turn(rounds, commands, microseconds_a_sample)
        show(f"The recorder's own CPU for each sample of {title} at 10 kHz", "µs", results)


def milliseconds_for_true(_name: str, recorder: str) -> float:
    return 1e3 * run(f"{recorder} true").wall_seconds


def start_up(rounds: int) -> None:
    show("Recording `true`", "ms", in_turn(3 * rounds, recorders(999), milliseconds_for_true))


def bytes_a_sample(files: dict[str, str]) -> Results:
    """`files` has each recorder's last file, by the recorder's name."""
    return {name: [os.path.getsize(file) / samples(name)] for name, file in files.items()}


def sizes(_rounds: int) -> None:
    commands = recorders(999)
    for title, work in {"templates": "./templates 200", "CPython": PYTHON, "g++": COMPILE}.items():
        delete_recordings()
        output(f"{commands['precord']} {work}; {commands['perf dwarf']} {work}")
        with_names = bytes_a_sample({"precord": "precord.data", "perf dwarf": "dwarf.perf"})
        show(f"The file of {title}, with our names", "B/sample", with_names)
        if "samply" in commands:
            output(f"{without_names(commands['precord'])} {work}; {commands['samply']} {work}")
            unnamed = bytes_a_sample({"precord": "precord.data", "samply": "samply.json.gz"})
            show("Samples and stacks alone", "B/sample", unnamed)


def anonymous_mb(pid: int) -> float:
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("RssAnon:"):
            return int(line.split()[1]) * 1024 / 1e6
    # A process that is exiting has no such line.
    return 0


def peak_mb(options: str, work: str, only_during_work: bool) -> float:
    readings = []

    def watch(pid: int) -> None:
        megabytes = anonymous_mb(pid)
        work_has_ended = SPAN_FILE.exists()
        if not (only_during_work and work_has_ended):
            readings.append(megabytes)

    SPAN_FILE.unlink(missing_ok=True)
    run(f"precord {options} {timed(work)}", watch)
    return max(readings)


def memory(_rounds: int) -> None:
    cargo = f"cargo build -q --locked --manifest-path {ROOT}/Cargo.toml -p precord-format --release --target-dir cargo"
    for title, options, work in [
        ("-a over a cargo build", "-a", f"rm -rf cargo; {cargo}"),
        ("maze for 2 s at 10 kHz", "-F 10000", "./maze 2"),
        ("maze for 20 s at 10 kHz", "-F 10000", "./maze 20"),
    ]:
        peaks = {
            # A long run embeds names as it goes, so sampling alone is measured without names.
            "sampling": [peak_mb(f"{options} --no-symbols", work, only_during_work=True)],
            "with embedding": [peak_mb(f"{options} -q", work, only_during_work=False)],
        }
        heading = f"The recorder's memory beside rings and mapped files: {title}, {info()['samples']:,} samples"
        show(heading, "MB", peaks, has_ratios=False)

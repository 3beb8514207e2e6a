"""What `--heap` costs, and whether it agrees with heaptrack."""
import csv
import os
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import tools
from measure import in_turn, output, run, run_with_peak_memory
from results import show

PRECORD = "precord --heap --"
HEAPTRACK = "heaptrack -o heaptrack"
TOP_CALLERS = 5


def malloc_loop(rounds: int) -> None:
    """The loop times itself, because heaptrack does not follow a shell's children."""

    def nanoseconds_a_turn(name: str, recorder: str) -> float:
        # heaptrack's cost for each turn is the same in a shorter run.
        millions = 5 if name == "heaptrack" else 100
        printed = output(f"{recorder} ./malloc_loop {millions}")
        return float(re.findall(r"([\d.]+) ns a turn", printed)[0])

    recorders = {"no recorder": "", "precord": "precord --", "precord --heap": PRECORD, "heaptrack": HEAPTRACK}
    show("A loop of malloc and free", "ns", in_turn(rounds, recorders, nanoseconds_a_turn))

    peaks = {}
    for millions in [100, 1000]:
        peaks[f"{millions} million turns"] = [run_with_peak_memory(f"{PRECORD} ./malloc_loop {millions}").peak_mb]
    show("The recorder's peak memory, with its rings, names and summary", "MB", peaks)


@dataclass
class Caller:
    # Mangled. It is empty if heaptrack found no name.
    function: str
    binary: str


def plain_name(function: str, binary: str) -> str:
    """The last word of a name, without scopes and arguments, which the two tools spell differently."""
    if not function or "+0x" in function:
        return f"[unnamed in {os.path.basename(binary).split('.')[0]}]"
    before = None
    while before != function:
        before, function = function, re.sub(r"<[^<>]*>|\([^()]*\)|\[[^][]*\]|::h[0-9a-f]{16}", "", function)
    function = re.sub(r" const$|\.(cold|constprop|isra|llvm|lto_priv|part)\b.*", "", function)
    return str(re.findall(r"\w+", function)[-1])


def bytes_by_caller_in_heaptrack() -> Counter[str]:
    """heaptrack_print gives no total bytes by caller, so this reads the file. Each line is a letter and hex numbers."""
    file = "heaptrack.zst" if os.path.exists("heaptrack.zst") else "heaptrack.gz"
    strings, callers, traces = [""], [Caller("", "")], [(0, 0)]
    kinds: list[tuple[int, int]] = []
    counts = Counter[str]()
    with subprocess.Popen(["zstd", "-dc", file], stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout
        for line in reader.stdout:
            letter, rest = line[0], line[2:-1]
            if letter == "+":
                counts[rest] += 1
            elif letter == "s":
                strings.append(rest.partition(" ")[2])
            elif letter in "ita":
                numbers = [int(word, 16) for word in rest.split()]
                if letter == "i":
                    # An address, a binary, and then a function, file and line for each inlined call, outermost last.
                    functions = numbers[2::3] or [0]
                    callers.append(Caller(strings[functions[-1]], strings[numbers[1]]))
                else:
                    # A trace is an address and its parent trace. A kind of allocation is a size and a trace.
                    (traces if letter == "t" else kinds).append((numbers[0], numbers[1]))

    mangled = "\n".join(caller.function for caller in callers) + "\n"
    names = subprocess.check_output(["c++filt"], input=mangled, text=True).splitlines()
    totals = Counter[str]()
    for kind, count in counts.items():
        size, trace = kinds[int(kind, 16)]
        while re.search("^operator new|__rdl_|__rust_(re)?alloc", names[traces[trace][0]]):
            trace = traces[trace][1]
        address = traces[trace][0]
        totals[plain_name(names[address], callers[address].binary)] += count * size
    return totals


def bytes_by_caller_in_precord() -> Counter[str]:
    totals = Counter[str]()
    report = output("preport --event allocated --no-inline --sort dso,sym --format csv")
    for row in csv.DictReader(report.splitlines()):
        totals[plain_name(row["sym"], row["dso"])] += int(row["period"])
    return totals


def compare_callers(title: str, work: str, mappers: list[str]) -> None:
    """`mappers` are the functions that call mmap themselves, which heaptrack does not follow."""
    # heaptrack shows no Python functions.
    is_unchanged = output(f"precord --heap --native -- {work}") == output(work)
    ours = bytes_by_caller_in_precord()
    for mapper in mappers:
        del ours[mapper]
    run(f"{HEAPTRACK} {work}")
    theirs = bytes_by_caller_in_heaptrack()
    our_top, their_top = ({name for name, _ in totals.most_common(TOP_CALLERS)} for totals in [ours, theirs])
    print(f"\n{title}: {len(our_top & their_top)} of the top {TOP_CALLERS} callers are the same, "
          f"and its output is {'unchanged' if is_unchanged else 'CHANGED'}")
    for name in sorted(our_top | their_top, key=lambda name: -theirs[name]):
        print(f"  {name:40} {ours[name] / 1e6:9.1f} MB   heaptrack: {theirs[name] / 1e6:9.1f} MB")


def callers(_rounds: int) -> None:
    # heaptrack does not follow children, so the compiler proper is run without its driver.
    # With -O2 -g, the run under heaptrack 1.4 uses up all memory.
    run(f"g++ -E {tools.WORKLOADS}/templates.cpp -o templates.ii")
    compiler = output("g++ -print-prog-name=cc1plus").strip()
    compare_callers("g++", f"{compiler} -quiet -O0 -fpreprocessed templates.ii -o -", mappers=["ggc_internal_alloc"])
    compare_callers("CPython", f"{tools.PYTHON} 60", mappers=["_PyObject_ArenaMmap"])
    run("precord -F 10000 -o sample.data ./templates 300")
    compare_callers("Rust", f"{shutil.which('preport')} --format script sample.data", mappers=[])
    Path("sample.data").unlink()

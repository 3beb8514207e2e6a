"""What recording costs."""
import collections, os, pathlib

from measure import in_turn, output, run, show, show_with_intervals
from tools import COMPILE, DEEP, PERF_RECORD, PYTHON, ROOT, forget_recordings, info, recorders, samples, without_names


def timed(work):
    """The program's own start and end, whatever the recorder does before and after."""
    return f"bash -c 'start=$EPOCHREALTIME; {work} > /dev/null; echo $start $EPOCHREALTIME > times.txt'"


def times():
    return [float(time.replace(",", ".")) for time in open("times.txt").read().split()]


SHORT_WORKS = {"deep 40": "./deep 40 500", "CPython": f"{PYTHON} 30"}


def chosen(hz, names):
    return {name: line for name, line in recorders(hz).items() if name in names}


def slowdown_at(rounds, hz, lines, works=SHORT_WORKS):
    """Many short runs, each against the bare one of its round: a virtual machine's speed drifts by more than is measured."""
    for title, work in works.items():
        counts = collections.Counter()

        def seconds(name, recorder):
            forget_recordings()
            run(f"{recorder} {timed(work)}")
            if name == "precord":
                facts = info()
                counts.update({key: facts[key] for key in ["samples", "lost_samples", "complete_stacks"]})
                counts["skipped"] += sum(int(note["text"].split()[0].replace(",", "")) for note in facts["notes"] if "skipped them" in note["text"])
            start, end = times()
            return end - start

        results = in_turn(8 * rounds, {name: lambda pair=(name, line): seconds(*pair) for name, line in (lines | {"alone": ""}).items()})
        alone = results.pop("alone")
        percents = {name: [100 * (own / bare - 1) for own, bare in zip(all, alone)] for name, all in results.items()}
        show_with_intervals(f"Slowdown of {title} at {hz} Hz, over {len(alone)} rounds", "%", percents)
        print(f"  precord kept {counts['samples']:,} samples, {100 * counts['complete_stacks'] / counts['samples']:.2f}% with complete stacks. "
              f"It lost {counts['lost_samples'] - counts['skipped']}, and the kernel skipped {counts['skipped']}.")


def slowdown(rounds):
    slowdown_at(rounds, 999, chosen(999, ["precord", "perf -g"]))


def fast_sampling(rounds):
    slowdown_at(rounds, 10000, chosen(10000, ["precord", "perf dwarf", "samply"]))


def stack_copy(rounds):
    """How much of the slowdown is the kernel's copy of the stack."""
    lines = {f"precord, {how}": f"precord -F 10000 --call-graph {how} --" for how in ["dwarf,8192", "fp"]}
    slowdown_at(rounds, 10000, chosen(10000, ["precord"]) | lines | chosen(10000, ["perf -g"]), {"deep 40": SHORT_WORKS["deep 40"]})


def own_cpu(rounds):
    lines = {name: line for name, line in recorders(10000).items() if name != "perf -g"}
    bare = {f"{name}, no names": without_names(line) for name, line in lines.items() if name != "perf dwarf"}
    for title, work in {"deep 40": DEEP, "CPython": PYTHON}.items():
        def microseconds(name, recorder):
            forget_recordings()
            return 1e6 * run(f"{recorder} {work}").own_cpu / samples(name)

        for contenders in [lines, bare]:
            results = in_turn(rounds, {name: lambda pair=(name, line): microseconds(*pair) for name, line in contenders.items()})
            show(f"The recorder's own CPU for each sample of {title} at 10 kHz", "µs", results)


def replay(rounds):
    """At the default rate, at which one stack shares less with the one before."""
    bench = f"cargo bench -q --locked --manifest-path {ROOT}/Cargo.toml -p precord-record --bench replay --"
    rates = {}
    for title, work in {"deep 40": DEEP, "CPython": PYTHON, "g++": COMPILE}.items():
        file = os.path.abspath(f"replay-{len(rates)}.perf")
        if not os.path.exists(file):
            output(f"{PERF_RECORD} -z -F 999 -m 4096 --call-graph dwarf,65528 -o {file} bash -c 'for i in 1 2 3; do {work} & done; wait'")
        rates[title] = [int(rate) / 999 for rate in output(f"{bench} {f'{file} ' * rounds}").split()]
    show("Busy CPUs at 999 Hz that one unwinding thread carries, by replay", "CPUs", rates, has_ratios=False)


def start_up(rounds):
    contenders = {name: lambda line=line: run(f"{line} true") for name, line in recorders(999).items()}
    show("Recording `true`", "ms", in_turn(3 * rounds, contenders), lambda cost: 1e3 * cost.wall)


def sizes(_rounds):
    works = {"templates": "./templates 200", "CPython": PYTHON, "g++": COMPILE}
    for title, work in works.items():
        lines, size = recorders(999), os.path.getsize
        forget_recordings()
        output(f"{lines['precord']} {work}; {lines['perf dwarf']} {work}")
        whole = {"precord": [size("precord.data") / samples("precord")], "perf dwarf": [size("dwarf.perf") / samples("perf dwarf")]}
        show(f"The file of {title}, with our names", "B/sample", whole)
        if "samply" in lines:
            output(f"{without_names(lines['precord'])} {work}; {lines['samply']} {work}")
            bare = {"precord": [size("precord.data") / samples("precord")], "samply": [size("samply.json.gz") / samples("samply")]}
            show("Samples and stacks alone", "B/sample", bare)


def memory(_rounds):
    cargo = f"cargo build -q --locked --manifest-path {ROOT}/Cargo.toml -p precord-format --release --target-dir cargo"
    for title, options, work in [
        ("-a over a cargo build", "-a", f"rm -rf cargo; {cargo}"),
        ("maze for 2 s at 10 kHz", "-F 10000", "./maze 2"),
        ("maze for 20 s at 10 kHz", "-F 10000", "./maze 20"),
    ]:
        def peak_mb(options, is_counted):
            """Names are also embedded during a long run, so sampling is measured without them."""
            sizes = []

            def watch(pid):
                status = dict(line.split(":", 1) for line in open(f"/proc/{pid}/status"))
                sizes.append(int(status.get("RssAnon", "0").split()[0]) * 1024 / 1e6 if is_counted() else 0)

            pathlib.Path("times.txt").unlink(missing_ok=True)
            run(f"precord {options} {timed(work)}", watch)
            return [max(sizes)]

        peaks = {"sampling": peak_mb(f"{options} --no-symbols", lambda: not os.path.exists("times.txt")),
                 "with embedding": peak_mb(f"{options} -q", lambda: True)}
        show(f"The recorder's memory beside rings and mapped files: {title}, {info()['samples']:,} samples", "MB", peaks, has_ratios=False)

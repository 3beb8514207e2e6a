"""What recording costs."""
import os, pathlib, statistics

from measure import in_turn, output, run, show
from tools import COMPILE, DEEP, PERF_RECORD, PYTHON, ROOT, forget_recordings, info, recorders, samples, without_names


def timed(work):
    """The program's own start and end, whatever the recorder does before and after."""
    return f"bash -c 'start=$EPOCHREALTIME; {work} > /dev/null; echo $start $EPOCHREALTIME > times.txt'"


def times():
    return [float(time.replace(",", ".")) for time in open("times.txt").read().split()]


def overhead(rounds, hz, contenders):
    for title, work in {"deep 40": DEEP, "CPython": PYTHON}.items():
        def record(name, recorder):
            forget_recordings()
            cost = run(f"{recorder} {timed(work)}")
            start, end = times()
            return {"seconds": end - start, "cpu": cost.own_cpu / samples(name) if recorder else 0,
                    "info": info() if name == "precord" else None}

        results = in_turn(rounds, {name: lambda pair=(name, line): record(*pair) for name, line in (contenders | {"alone": ""}).items()})
        alone = statistics.median(result["seconds"] for result in results["alone"])
        show(f"Slowdown of {title} at {hz} Hz", "%", results, lambda result: round(100 * (result["seconds"] / alone - 1), 1), False)
        kept, lost, complete = (sum(result["info"][key] for result in results["precord"])
                                for key in ["samples", "lost_samples", "complete_stacks"])
        print(f"  precord lost {lost} of {kept + lost} samples, and {100 * complete / kept:.2f}% of its stacks are complete")
        yield results


def slowdown(rounds):
    list(overhead(rounds, 999, {name: line for name, line in recorders(999).items() if name in ["precord", "perf -g"]}))


def fast_sampling(rounds):
    lines = {name: line for name, line in recorders(10000).items() if name != "perf -g"}
    bare = {f"{name}, no names": without_names(line) for name, line in lines.items() if name != "perf dwarf"}
    for results in overhead(rounds, 10000, lines | bare):
        for names in [lines, bare]:
            show("The recorder's own CPU for each sample", "µs", {name: results[name] for name in names}, lambda result: 1e6 * result["cpu"])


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

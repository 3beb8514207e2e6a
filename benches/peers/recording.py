"""What recording costs."""
import os, pathlib, statistics

from measure import in_turn, output, run, show
from tools import DEEP, PYTHON, ROOT, WORKLOADS, forget_recordings, info, recorders, samples


def timed(work):
    """The program's own start and end, whatever the recorder does before and after."""
    return f"bash -c 'start=$EPOCHREALTIME; {work} > /dev/null; echo $start $EPOCHREALTIME > times.txt'"


def times():
    return [float(time.replace(",", ".")) for time in open("times.txt").read().split()]


def overhead(rounds, hz):
    for title, work in {"deep 40": DEEP, "CPython": PYTHON}.items():
        def record(name, recorder):
            forget_recordings()
            cost = run(f"{recorder} {timed(work)}")
            start, end = times()
            return {"seconds": end - start, "cpu": cost.own_cpu / samples(name) if recorder else 0,
                    "info": info() if name == "precord" else None}

        contenders = recorders(hz) | {"alone": ""}
        results = in_turn(rounds, {name: lambda pair=(name, line): record(*pair) for name, line in contenders.items()})
        alone = statistics.median(result["seconds"] for result in results["alone"])
        show(f"Slowdown of {title} at {hz} Hz", "%", results, lambda result: 100 * (result["seconds"] / alone - 1), False)
        kept, lost, complete = (sum(result["info"][key] for result in results["precord"])
                                for key in ["samples", "lost_samples", "complete_stacks"])
        print(f"  precord lost {lost} of {kept + lost} samples, and {100 * complete / kept:.2f}% of its stacks are complete")
        if hz >= 10000:
            del results["alone"]
            show("The recorder's own CPU for each sample, names included", "µs", results, lambda result: 1e6 * result["cpu"])


def slowdown(rounds):
    overhead(rounds, 999)


def fast_sampling(rounds):
    overhead(rounds, 10000)


def start_up(rounds):
    contenders = {name: lambda line=line: run(f"{line} true") for name, line in recorders(999).items()}
    show("Recording `true`", "ms", in_turn(3 * rounds, contenders), lambda cost: 1e3 * cost.wall)


def sizes(_rounds):
    works = {"templates": "./templates 200", "CPython": PYTHON, "g++": f"g++ -O2 -g -c {WORKLOADS}/templates.cpp"}
    for title, work in works.items():
        lines, size = recorders(999), os.path.getsize
        forget_recordings()
        output(f"{lines['precord']} {work}; {lines['perf dwarf']} {work}")
        whole = {"precord": [size("precord.data") / samples("precord")], "perf dwarf": [size("dwarf.perf") / samples("perf dwarf")]}
        show(f"The file of {title}, with our names", "B/sample", whole)
        if "samply" in lines:
            output(f"precord --no-symbols {work}; {lines['samply']} {work}")
            bare = {"precord": [size("precord.data") / samples("precord")], "samply": [size("samply.json.gz") / samples("samply")]}
            show("Samples and stacks alone", "B/sample", bare)


def memory(_rounds):
    compile_often = lambda count: f"for i in $(seq {count}); do g++ -O2 -g -c {WORKLOADS}/templates.cpp; done"
    cargo = f"cargo build -q --locked --manifest-path {ROOT}/Cargo.toml -p precord-format --release --target-dir cargo"
    for title, options, work in [
        ("-a over a cargo build", "-a", f"rm -rf cargo; {cargo}"),
        ("g++ twice at 10 kHz", "-F 10000", compile_often(2)),
        ("g++ 20 times at 10 kHz", "-F 10000", compile_often(20)),
    ]:
        peaks = {"while sampling": [0], "while embedding names": [0]}

        def watch(pid):
            status = dict(line.split(":", 1) for line in open(f"/proc/{pid}/status"))
            peak = peaks["while embedding names" if os.path.exists("times.txt") else "while sampling"]
            peak[0] = max(peak[0], int(status.get("RssAnon", "0").split()[0]) * 1024 / 1e6)

        pathlib.Path("times.txt").unlink(missing_ok=True)
        run(f"precord {options} {timed(work)}", watch)
        show(f"The recorder's memory beside rings and mapped files: {title}, {info()['samples']:,} samples", "MB", peaks, has_ratios=False)

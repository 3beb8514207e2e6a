"""What unwinding in the kernel saves."""
from measure import in_turn, last_span, output, run, timed
from recording import SHORT_WORKS, microseconds_a_sample, milliseconds_for_true, slowdown_of
from results import Results, show, show_paired
from tools import COMPILE, DEEP, PYTHON, info, recorders


def contenders(peers: list[str]) -> dict[str, str]:
    """At 10 kHz: precord with and without BPF, and those of the peers that are installed."""
    usual = recorders(10000)
    commands = {"precord": "precord --native -F 10000 --", "precord --no-bpf": usual["precord"]}
    return commands | {name: usual[name] for name in peers if name in usual}


def show_ways(work: str) -> None:
    output(f"precord --native -F 10000 {work}")
    remarks = [remark for remark in info()["recordings"][0]["remarks"] if remark.startswith("BPF")]
    if not remarks:
        raise SystemExit("BPF is off; `preport info` says why")
    print(f"  In one more run, {remarks[0]}.")


def slowdown(rounds: int) -> None:
    for title, work in SHORT_WORKS.items():
        commands = contenders(["perf -g", "perf dwarf", "samply"])
        if title == "CPython":
            commands["precord, Python frames"] = "precord -F 10000 --"
        slowdown_of(title, work, 10000, commands, 6 * rounds)
        show_ways(work)


def ping_pong(rounds: int) -> None:
    def seconds(_name: str, recorder: str) -> float:
        run(f"{recorder} {timed('./pingpong 100000')}")
        span = last_span()
        return span.end - span.start

    record = "precord --off-cpu --no-symbols -o /dev/null"
    commands = {"BPF": record, "--no-bpf": f"{record} --no-bpf", "no stacks": f"{record} --call-graph none"}
    results = in_turn(rounds, commands | {"alone": ""}, seconds)
    alone = results.pop("alone")
    factors: Results = {}
    for name, times in results.items():
        factors[name] = [recorded / bare for recorded, bare in zip(times, alone)]
    show_paired(f"A ping-pong under --off-cpu against none, over {rounds} rounds", "times", factors)


def own_cpu(rounds: int) -> None:
    for title, work in {"deep 40": DEEP, "CPython": PYTHON}.items():
        commands = {name: f"{recorder} {work}" for name, recorder in contenders(["samply"]).items()}
        if title == "CPython":
            commands["precord, Python frames"] = f"precord -F 10000 -- {work}"
        results = in_turn(rounds, commands, microseconds_a_sample)
        show(f"The recorder's own CPU for each sample of {title} at 10 kHz", "µs", results)


def start_up(rounds: int) -> None:
    commands = {"precord": "precord", "precord --no-bpf": "precord --no-bpf"}
    show_paired("Recording `true`", "ms", in_turn(8 * rounds, commands, milliseconds_for_true))


def compiler(rounds: int) -> None:
    """A large program, whose rules take long to learn. Each run takes about ten seconds."""
    slowdown_of("g++", COMPILE, 10000, contenders(["perf -g"]), rounds)
    show_ways(COMPILE)

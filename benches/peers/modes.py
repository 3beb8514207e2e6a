"""What `--simulate` and `--off-cpu` cost."""
import os
import resource
import statistics
import subprocess

import tools
from measure import Cost, in_turn, last_span, run, timed
from results import show

AS_USER = "setpriv --reuid=65534 --regid=65534 --clear-groups"
# The caches that `precord --simulate` has by default, and none of its other options.
BARE_CALLGRIND = ("valgrind --tool=callgrind --callgrind-out-file=callgrind.out --cache-sim=yes "
                  "--I1=32768,8,64 --D1=32768,8,64 --LL=8388608,16,64")
IDLE_THREADS = """
import threading, time
for _ in range(1000):
    threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()
print(flush=True)
time.sleep(3600)
"""


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run_with_total_cpu(command: str) -> tuple[Cost, float]:
    """The second value is the CPU seconds of the command and all that it started."""
    before = cpu_seconds_of_children()
    cost = run(command)
    return cost, cpu_seconds_of_children() - before


def simulation(rounds: int) -> None:
    """Each program is simulated only once: the ratios are large, and a run takes up to two minutes."""
    programs = {
        "C": "./two_chasers",
        "C++": "./templates 20",
        "Rust": "preport --format script -o /dev/null sample.data",
        "CPython": f"{tools.PYTHON} 20",
    }
    run("precord -F 10000 -o sample.data ./templates 1000")
    print("\nSimulating instructions and cache misses")
    for name, work in programs.items():
        native = statistics.median(run_with_total_cpu(work)[1] for _ in range(rounds))
        _, bare = run_with_total_cpu(f"{BARE_CALLGRIND} {work}")
        cost, total = run_with_total_cpu(f"precord --simulate {work}")
        share = 100 * cost.own_cpu_seconds / (total - cost.own_cpu_seconds)
        print(f"  {name:8} {native:.3f} s of CPU alone, {bare / native:.0f} times that under bare callgrind, "
              f"{total / native:.0f} times simulated; precord adds {share:.1f}% to valgrind's time")
    _, fixed = run_with_total_cpu("precord --simulate true")
    print(f"  A program that does nothing takes {fixed:.2f} s of CPU simulated")


def waits(rounds: int) -> None:
    # The ordinary user writes here too.
    os.chmod(".", 0o777)
    recorders = {
        "no recorder": "",
        "as root": "precord --off-cpu -o /dev/null",
        "as a user": f"{AS_USER} precord --off-cpu -o /dev/null",
        "--wakers": "precord --wakers -o /dev/null",
    }

    def seconds_of_work(_name: str, recorder: str) -> float:
        run("rm -f times.txt")
        run(f"{recorder} {timed('./pingpong 100000')}")
        span = last_span()
        return span.end - span.start

    show("A ping-pong between two threads under --off-cpu", "s", in_turn(rounds, recorders, seconds_of_work))

    with subprocess.Popen([*AS_USER.split(), "/usr/bin/python3", "-c", IDLE_THREADS], stdout=subprocess.PIPE) as idle:
        assert idle.stdout
        idle.stdout.readline()
        short, long = (run(f"{recorders['as a user']} -p {idle.pid} --duration {seconds}s") for seconds in (1, 11))
        idle.kill()
    share = 100 * (long.own_cpu_seconds - short.own_cpu_seconds) / 10
    print(f"\n1,000 idle threads, as a user: {short.own_cpu_seconds:.2f} s to attach, then {share:.2f}% of a CPU")

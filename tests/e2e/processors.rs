//! Hardware events, on models of the drivers. `tests/drivers` has the models.

use std::collections::BTreeSet;

use crate::answers::{Row, find, parse_csv};
use crate::machine::{has_cpus_0_and_1, has_linux, is_root, paranoid};
use crate::sandbox::{Outcome, Sandbox};

const MODELS: [&str; 5] = ["skylake", "alder-lake", "zen4", "neoverse", "mixed-arm-6.1"];

/// Runs on each of the model's two CPUs for a while.
pub const WORK: &str = "sh -c 'taskset -c 0 ./split 0.02 && taskset -c 1 ./split 0.02' > /dev/null";

pub struct Model {
    pub sandbox: Sandbox,
    pub name: &'static str,
    pub is_root: bool,
}

/// Each of the named models, for an ordinary user and, if the tests run as root, also for root.
macro_rules! models {
    ($names:expr) => {{
        needs!(paranoid() == 2, "perf_event_paranoid = 2");
        needs!(has_cpus_0_and_1(), "CPUs 0 and 1");
        let rights = [true, false].into_iter().filter(|wants_root| is_root() || !wants_root);
        rights.flat_map(|is_root| $names.map(|name| Model::new(name, is_root)))
    }};
}
pub(crate) use models;

impl Model {
    pub fn new(name: &'static str, is_root: bool) -> Self {
        let sandbox = if is_root { Sandbox::new() } else { Sandbox::new().for_ordinary_user() };
        let library = std::env::current_exe().unwrap().with_file_name("libprecord_drivers.so");
        std::fs::copy(library, sandbox.path("drivers.so")).unwrap();
        sandbox.build("split.c");
        Self { sandbox, name, is_root }
    }

    pub fn run(&self, command: &str) -> Outcome {
        let settings = format!("MODEL={} MODEL_FOLDER=$PWD/model LD_PRELOAD=$PWD/drivers.so", self.name);
        self.sandbox.run(&format!("rm -rf model; taskset -c 0,1 env {settings} {command}"))
    }

    /// Checks that the command succeeds, and returns its standard output followed by its standard error.
    #[track_caller]
    pub fn ok(&self, command: &str) -> String {
        let outcome = self.run(command);
        assert_eq!(outcome.status, 0, "{self}: {command}: {outcome:?}");
        outcome.out + &outcome.err
    }

    #[track_caller]
    pub fn refuses(&self, command: &str, phrase: &str) {
        let outcome = self.run(command);
        assert!(outcome.status == 1 && outcome.err.contains(phrase), "{self}: {command}: {outcome:?}");
    }

    #[track_caller]
    pub fn count(&self, arguments: &str) -> Vec<Row> {
        self.ok(&format!("pstat --format csv -o counts {arguments}"));
        parse_csv(&self.sandbox.read("counts"))
    }

    /// The model's log of the last command. It has `PMU leader+member` for each group that was read, and `idle EVENT`
    /// for an event that was opened only in the disabled state.
    pub fn log(&self) -> BTreeSet<String> {
        self.sandbox.read("model/log").lines().map(String::from).collect()
    }

    /// Checks that the last command had these groups on each type of core, and no others.
    #[track_caller]
    fn assert_groups(&self, groups: &[&str]) {
        let pmus: &[&str] = match self.name {
            "alder-lake" => &["cpu_core", "cpu_atom"],
            "neoverse" => &["armv8_pmuv3_0"],
            "mixed-arm-6.1" => &["armv8_cortex_a55", "armv8_cortex_a76"],
            _ => &["cpu"],
        };
        let expected = pmus.iter().flat_map(|pmu| groups.iter().map(move |group| format!("{pmu} {group}")));
        let measured = self.log().into_iter().filter(|line| !line.starts_with("idle "));
        assert_eq!(measured.collect::<BTreeSet<_>>(), expected.collect(), "{self}");
    }

    fn is_arm(&self) -> bool {
        matches!(self.name, "neoverse" | "mixed-arm-6.1")
    }

    fn cpus_with_samples(&self) -> Vec<String> {
        self.sandbox.csv("--sort cpu").iter().map(|row| row["cpu"].to_owned()).collect()
    }
}

impl std::fmt::Display for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} as {}", self.name, if self.is_root { "root" } else { "a user" })
    }
}

#[test]
fn by_default_events_are_sampled_on_every_core_without_precision() {
    for model in models!(MODELS) {
        let printed = model.ok(&format!("precord {WORK}"));
        model.assert_groups(&["cycles"]);
        assert!(!printed.contains("instead of") && !printed.contains("scaled"), "{model}: {printed}");
        assert_eq!(model.cpus_with_samples().len(), 2, "{model}");

        model.ok("precord -e cache-misses ./split 0.02");
        model.assert_groups(&["cache-misses"]);
        let level = match model.name {
            "zen4" => "level 2 cache",
            _ if model.is_arm() => "level 1 data cache",
            _ => "last-level cache",
        };
        assert!(model.sandbox.samples() > 0.0 && model.sandbox.ok("preport info").contains(level), "{model}");
        let list = model.ok("precord --list");
        assert!(list.lines().any(|line| line.starts_with("cache-misses ") && line.contains(level)), "{list}");
    }
}

#[test]
fn the_best_precision_is_what_the_driver_really_gives() {
    for model in models!(MODELS) {
        // The precision of each event alone, and the group that the two together open as.
        let (cycles, misses, group) = match (model.name, model.is_root) {
            ("skylake", _) => (3, 0, "cycles:ppp+cache-misses"),
            ("alder-lake", _) => (3, 3, "cycles:ppp+cache-misses:pp"),
            ("zen4", true) => (2, 0, "cycles+cache-misses"),
            _ => (0, 0, "cycles+cache-misses"),
        };
        for (event, precision) in [("cycles", cycles), ("cache-misses", misses)] {
            let printed = model.ok(&format!("precord -e {event}:P ./split 0.02"));
            let info = model.sandbox.info();
            assert!(info["events"][0]["precision"] == precision && info["samples"] != 0, "{model}: {info}");
            assert_eq!(printed.contains("without precision"), precision == 0, "{model}: {printed}");
        }
        model.ok("precord -e {cycles,cache-misses}:P true");
        model.assert_groups(&[group]);
    }
}

#[test]
fn an_unavailable_precision_is_refused() {
    for model in models!(["skylake", "alder-lake", "zen4"]) {
        match model.name {
            "alder-lake" => {
                model.refuses("precord -e {cycles,cache-misses}:ppp true", "at that precision; use :P")
            }
            _ => model.refuses("precord -e cache-misses:p true", "that precisely; use :P"),
        }
        match (model.name, model.is_root) {
            ("zen4", true) => model.refuses("precord -e {cycles:p,instructions} true", "at that precision"),
            ("zen4", false) => model.refuses("precord -e cycles:p true", "that precisely"),
            _ => {
                model.ok("precord -e {cycles:p,instructions} true");
                model.assert_groups(&["cycles:p+instructions"]);
            }
        }
    }
}

#[test]
fn data_addresses_get_the_precision_that_they_need_or_a_remedy() {
    for model in models!(MODELS) {
        let printed = model.ok("precord -e cache-misses -d true");
        model.assert_groups(&["cache-misses"]);
        assert!(
            printed.contains("no data addresses") && printed.contains("-e page-faults"),
            "{model}: {printed}"
        );
        let with_addresses = match (model.name, model.is_root) {
            ("skylake" | "alder-lake", _) => "mem-loads",
            ("zen4", true) => "cycles",
            _ => continue,
        };
        assert!(printed.contains(&format!("-e {with_addresses}")), "{model}: {printed}");
        assert!(!model.ok(&format!("precord -e {with_addresses} -d true")).contains("no data addresses"));
        assert!(model.sandbox.info()["events"][0]["precision"] == 2, "{model}");
    }
}

#[test]
fn the_manuals_groups_and_codes_open_as_written() {
    for model in models!(MODELS) {
        let terms = if model.is_arm() { "cpu/event=0x1c4/" } else { "cpu/event=0xc4,umask=1/" };
        for (events, groups) in [
            ("cycles,instructions", &["cycles", "instructions"][..]),
            ("{cycles,instructions}", &["cycles+instructions"]),
            ("cycles/period=100000/", &["cycles"]),
            ("dTLB-loads", &["dTLB-loads"]),
            ("r01c4", &["r1c4"]),
            (terms, &["r1c4"]),
        ] {
            for program in ["precord", "pstat"] {
                model.ok(&format!("{program} -e {events} true"));
                model.assert_groups(groups);
            }
        }
        if has_linux(6, 12) {
            model.ok("precord -e {cycles,cache-misses}:S true");
            model.assert_groups(&["cycles+cache-misses"]);
        }
        let nine = ["branches"; 9].join(",");
        for program in ["precord", "pstat"] {
            model.refuses(&format!("{program} -e {{{nine}}} true"), "does not fit the counters");
        }
    }
}

#[test]
fn pstat_counts_on_every_core_and_gives_its_metrics() {
    for model in models!(MODELS) {
        for options in ["", "--per-thread", "-dd"] {
            let rows = model.count(&format!("{options} {WORK}"));
            let total = |event: &str| -> f64 {
                let of_event = rows.iter().filter(|row| row["event"].split(':').next() == Some(event));
                of_event.filter_map(|row| row["value"].parse::<f64>().ok()).sum()
            };
            // A model's events count nanoseconds.
            let ratio = total("instructions") / (1e6 * total("task-clock"));
            assert!((0.9..1.1).contains(&ratio), "{model} {options}: {ratio}");
            assert!(rows.iter().any(|row| row["metric"].contains("IPC")), "{model} {options}: {rows:?}");
        }
        let printed = model.ok("pstat --metric mpki=1000*cache-misses/instructions true");
        model.assert_groups(&["cache-misses", "instructions"]);
        assert!(printed.contains("mpki"), "{model}: {printed}");
    }
}

#[test]
fn an_event_of_one_type_of_core_is_counted_there_and_labelled() {
    for model in models!(["alder-lake"]) {
        let user = if model.is_root { "" } else { "u" };
        for options in ["-dd", "-dd --per-thread"] {
            let rows = model.count(&format!("{options} {WORK}"));
            let total = |event: &str| -> f64 {
                let of_event = rows.iter().filter(|row| row["event"] == *event);
                of_event.filter_map(|row| row["value"].parse::<f64>().ok()).sum()
            };
            let halves = ["cpu_core/L1-dcache-load-misses/", "cpu_atom/L1-icache-loads/"]
                .map(|event| total(&format!("{event}{user}")) / (1e6 * total("task-clock")));
            // Each event counts on one of the two CPUs, so it should have about half of the time. It is scaled for
            // multiplexing, but not for the time on the other type of core.
            assert!(halves.iter().all(|half| *half > 0.2), "{model} {options}: {halves:?}");
            assert!((0.9..1.1).contains(&halves.iter().sum::<f64>()), "{model} {options}: {halves:?}");
            assert!(!rows.iter().any(|row| row["metric"].contains("L1d-miss")), "{rows:?}");
        }
        let printed = model.ok(&format!("pstat -e {{L1-dcache-loads,L1-dcache-load-misses}} {WORK}"));
        assert_eq!(model.log(), ["cpu_core L1-dcache-loads+L1-dcache-load-misses".into()].into());
        assert!(printed.contains("of all L1-dcache") && !printed.contains("scaled"), "{printed}");

        let printed = model.ok(&format!("precord -e L1-dcache-load-misses {WORK}"));
        assert!(
            printed.contains("only while the program is on the cpu_core cores")
                && !printed.contains("scaled"),
            "{printed}"
        );
        assert_eq!(model.cpus_with_samples(), ["0"]);
        let rows = model.sandbox.csv("--event L1-dcache-load-misses");
        assert_eq!(&rows[0]["event"], "cpu_core/L1-dcache-load-misses/");
        model.refuses("precord -e {L1-dcache-load-misses,L1-icache-loads} true", "mixes PMUs");
        model.refuses("precord -e iTLB-loads true", "does not have that event");
        let list = model.ok("pstat --list");
        assert!(
            list.lines().any(|line| line.starts_with("L1-icache-loads ") && line.contains("cpu_atom")),
            "{list}"
        );
    }
}

#[test]
fn multiplexed_samples_are_scaled_by_their_time_on_a_counter() {
    for model in models!(["skylake"]) {
        // Eight events take turns on four counters.
        let events =
            "branches,branch-misses,cache-references,cache-misses,LLC-loads,LLC-stores,dTLB-loads,iTLB-loads";
        model.ok(&format!("precord --call-graph none -c 1000000 -e {events} ./split 0.05"));
        let info = model.sandbox.info();
        for event in info["events"].as_array().unwrap() {
            let weight = event["period"].as_f64().unwrap() / event["samples"].as_f64().unwrap();
            assert!((weight / 2e6 - 1.0).abs() < 0.01, "{event}");
        }
        let note = model.sandbox.note("--event branches", "multiplexed").unwrap();
        assert!(note.contains("50.0% of the time"), "{note}");
    }
}

#[test]
fn an_event_that_gets_no_counter_says_so_and_names_the_watchdog() {
    for model in models!(["zen4"]) {
        // Six events pass the kernel's check against six counters. They never run, because the watchdog holds one.
        let six = "{cycles,instructions,branches,branch-misses,cache-references,cache-misses}";
        let printed = model.ok(&format!("precord -e {six} ./split 0.02"));
        let report = model.sandbox.ok("preport");
        for text in [printed, report] {
            assert!(
                text.contains("never got a hardware counter") && text.contains("nmi_watchdog=0"),
                "{text}"
            );
            assert!(!text.contains("record for longer"), "{text}");
        }
        let printed = model.ok(&format!("pstat -e {six} ./split 0.01"));
        assert!(printed.contains("<not counted>  cycles") && printed.contains("NMI watchdog"), "{printed}");
        // A pinned group that gets no counters never counts, not even a 0 while the program sleeps.
        let printed = model.ok(&format!("pstat -I 10 -e {six}:D sleep 0.1"));
        let lines: Vec<_> = printed.lines().filter(|line| line.contains(" cycles")).collect();
        assert!(lines.len() > 1 && lines.iter().all(|line| line.contains("<not counted>")), "{printed}");
    }
    for model in models!(["neoverse"]) {
        let printed = model.ok(&format!("pstat -e {} ./split 0.01", ["branches:D"; 7].join(",")));
        assert!(printed.contains("got no hardware counter") && !printed.contains("watchdog"), "{printed}");
    }
}

#[test]
fn the_context_swap_guard_has_a_hardware_event_too() {
    for model in models!(["mixed-arm-6.1"]) {
        model.ok(
            "precord sh -c 'for i in $(seq 12); do sleep 0; done; until grep -q idle model/log; do :; done'",
        );
        assert!(model.log().contains("idle cycles"), "{model}");
    }
}

#[test]
fn samples_that_skid_into_the_kernel_are_one_row_under_their_caller() {
    needs!(is_root(), "root");
    for model in models!(["skylake"]).filter(|model| model.is_root) {
        model.ok("MODEL_SKID=1 precord -e cycles:u dd if=/dev/urandom of=/dev/null bs=1M count=40");
        let rows = model.sandbox.csv("--sort sym --dso [kernel]");
        let own: Vec<_> =
            rows.iter().filter(|row| row.number("samples") > 0.0).map(|row| &row["sym"]).collect();
        assert_eq!(own, ["[skid into the kernel]"]);
        assert!(find(&rows, &[("sym", "[skid into the kernel]")]).number("self_percent") > 50.0);
        model.sandbox.folded("").assert_chain("read;[skid into", "__libc_start_main", 90.0);
    }
}

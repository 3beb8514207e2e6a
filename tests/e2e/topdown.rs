//! `pstat --topdown` and vendors' event names, on models of the drivers.

use std::collections::BTreeSet;

use crate::answers::parse_csv;
use crate::machine::{can_run, has_cpus_0_and_1, has_pmu, is_root, paranoid};
use crate::processors::{Model, WORK, models};

const CATEGORIES: [&str; 4] = ["frontend-bound%", "backend-bound%", "bad-speculation%", "retiring%"];

/// For each prefix of the metrics' names, the shares that the model's rates of events give.
fn expected(model: &Model) -> &'static [(&'static str, [f64; 4])] {
    match model.name {
        "skylake" => &[("", [20.0, 38.0, 12.0, 30.0])],
        "ice-lake" => &[("", [18.0, 43.0, 9.0, 30.0])],
        "alder-lake" => &[("cpu_core:", [18.0, 40.0, 12.0, 30.0]), ("cpu_atom:", [10.0, 60.0, 5.0, 25.0])],
        "zen4" => &[("", [10.0, 40.0, 5.0, 30.0])],
        _ => &[("", [11.5, 34.5, 16.5, 37.5])],
    }
}

#[test]
fn each_processor_gives_its_known_shares() {
    for model in models!(["skylake", "ice-lake", "alder-lake", "zen4", "neoverse"]) {
        let mut modes = vec!["", "-r 2", "-I 20 --summary"];
        if model.is_root {
            modes.push("-a");
        }
        for mode in modes {
            let rows = model.count(&format!("--topdown --metric-only {mode} {WORK}"));
            let total = rows.last().unwrap();
            for (prefix, shares) in expected(&model) {
                for (category, share) in CATEGORIES.iter().zip(shares) {
                    let found = total.number(&format!("{prefix}{category}"));
                    assert!((found - share).abs() < 1.0, "{model} {mode}: {category}: {total:?}");
                }
            }
        }
    }
}

#[test]
fn every_breakdown_and_format_has_the_shares() {
    for model in models!(["ice-lake"]) {
        for options in ["--per-thread", "--per-process", "-A", "--per-core", "--per-thread -I 20"] {
            let rows = model.count(&format!("--topdown {options} {WORK}"));
            assert!(rows.iter().any(|row| &row["metric"] == "retiring%"), "{model} {options}: {rows:?}");
        }
        for format in ["", "-x,", "-j", "--wide", "--wide -j"] {
            let printed = model.ok(&format!("pstat --topdown -o - {format} true"));
            assert!(
                printed.lines().any(|line| !line.starts_with('!') && line.contains("speculation")),
                "{format}: {printed}"
            );
            let first_advice = printed.lines().find(|line| line.contains("try precord")).unwrap();
            assert!(first_advice.contains("-e cache-misses"), "{format}: {printed}");
        }
    }
}

#[test]
fn the_metrics_of_slots_need_it_as_their_leader() {
    for model in models!(["ice-lake"]) {
        model.ok("pstat -e {slots,topdown-retiring} true");
        assert_eq!(model.log(), ["cpu r400+r8000".into()].into());
        for command in [
            "pstat -e topdown-retiring",
            "pstat -e {cycles,topdown-retiring}",
            "precord -e {slots,topdown-retiring}",
        ] {
            model.refuses(&format!("{command} true"), "a group that slots leads; use pstat --topdown");
        }
    }
}

#[test]
fn elsewhere_topdown_says_why_not() {
    for model in models!(["mixed-arm-6.1"]) {
        model.refuses("pstat --topdown true", "does not count stalled slots");
    }
    needs!(!has_pmu(), "a machine without a PMU");
    sandbox!().fails("pstat --topdown true", 1, &["exposes no PMU"]);
}

macro_rules! models_with_libpfm {
    ($names:expr) => {{
        needs!(cfg!(target_arch = "x86_64"), "x86-64");
        needs!(can_run("PATH=$PATH:/sbin ldconfig -p | grep -q libpfm.so.4"), "libpfm4");
        models!($names)
    }};
}

#[test]
fn vendor_names_open_in_either_spelling() {
    for model in models_with_libpfm!(["skylake"]) {
        for (events, group) in [
            ("mem_load_retired.l3_miss", "r20d1"),
            ("MEM_LOAD_RETIRED:L3_MISS:c=1:u", "r10020d1"),
            ("skl::mem_load_retired.l3_miss/period=1000/", "r20d1"),
            ("cpu/mem_load_retired.l3_miss,cmask=2/u", "r20020d1"),
            ("{cycles,br_misp_retired.all_branches}:u", "cycles+rc5"),
        ] {
            for program in ["pstat", "precord"] {
                model.ok(&format!("LIBPFM_FORCE_PMU=skl {program} -e {events} true"));
                assert_eq!(model.log(), BTreeSet::from([format!("cpu {group}")]), "{program} {events}");
            }
        }
        // Skylake would accept precision for the second event too, and then take no samples.
        for (event, opened) in [("mem_load_retired.l3_miss", "cpu r20d1:ppp"), ("l2_rqsts.miss", "cpu r3f24")]
        {
            model.ok(&format!("LIBPFM_FORCE_PMU=skl precord -e {event}:P ./split 0.02"));
            assert!(
                model.log() == [opened.into()].into() && model.sandbox.samples() > 0.0,
                "{:?}",
                model.log()
            );
        }
        let list = model.ok("LIBPFM_FORCE_PMU=skl precord --list L3_miss retired");
        let is_described =
            |line: &str| line.starts_with("mem_load_retired.l3_miss ") && line.contains("missed the L3");
        assert!(list.lines().any(is_described) && !list.contains("task-clock"), "{list}");
        for (event, hint) in [
            ("mem_lod_retired.l3_miss", "did you mean mem_load_retired.l3_miss?"),
            ("mem_load_retired.l3_mis", "did you mean mem_load_retired.l3_miss?"),
            ("mem_load_retired", "--list mem_load_retired"),
            ("mem_load_retired.l3_miss:k=0", "use the modifiers"),
        ] {
            let outcome = model.run(&format!("LIBPFM_FORCE_PMU=skl pstat -e {event} true"));
            assert!(outcome.status == 2 && outcome.err.contains(hint), "{outcome:?}");
        }
    }
}

#[test]
fn a_vendor_name_counts_only_on_the_cores_that_its_table_is_for() {
    for model in models_with_libpfm!(["alder-lake"]) {
        model.ok(&format!(
            "LIBPFM_FORCE_PMU=spr pstat --format csv -o counts -e mem_load_retired.l3_miss:u {WORK}"
        ));
        assert_eq!(model.log(), ["cpu_core r20d1".into()].into());
        assert_eq!(
            &parse_csv(&model.sandbox.read("counts"))[0]["event"],
            "cpu_core/mem_load_retired.l3_miss/u"
        );
    }
}

#[test]
fn libpfm_is_loaded_only_for_a_vendor_name_and_its_absence_is_explained() {
    for model in models_with_libpfm!(["ice-lake"]) {
        let is_loaded = |options: &str| {
            model
                .ok(&format!("LIBPFM_FORCE_PMU=icl {options} sh -c 'cat /proc/$PPID/maps'"))
                .contains("libpfm")
        };
        assert!(is_loaded("pstat -e mem_load_retired.l3_miss"));
        assert!(
            !is_loaded("pstat -d --topdown -e cycles:u,r1c4,mem-loads,cpu/event=1/") && !is_loaded("precord")
        );
        // The loader stops at this file, which is no library.
        model.sandbox.write("libpfm.so.4", "");
        let outcome = model.run("LD_LIBRARY_PATH=. pstat -e mem_load_retired.l3_miss true");
        assert!(outcome.err.contains("apt install libpfm4"), "{outcome:?}");
    }
}

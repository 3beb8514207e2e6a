//! Parses events with a fake sysfs, and compares their attrs with those that `perf record -vv` prints.

use std::fs;

use super::*;

fn sysfs(files: &[(&str, &str)]) -> (tempfile::TempDir, Catalog) {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root
            .path()
            .join(if path.starts_with("kernel/") { "" } else { "bus/event_source/devices" })
            .join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    let catalog = Catalog::under(root.path());
    (root, catalog)
}

const SERVER: [(&str, &str); 20] = [
    ("software/type", "1"),
    ("msr/type", "9"),
    ("msr/format/event", "config:0-63"),
    ("msr/events/tsc", "event=0x00"),
    ("cpu/type", "4"),
    ("cpu/format/event", "config:0-7,32-35"),
    ("cpu/format/umask", "config:8-15"),
    ("cpu/format/inv", "config:23"),
    ("cpu/format/ldlat", "config1:0-15"),
    ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
    ("power/type", "11"),
    ("power/cpumask", "0,32"),
    ("power/format/event", "config:0-7"),
    ("power/events/energy-pkg", "event=0x02"),
    ("power/events/energy-pkg.scale", "2.5e-10"),
    ("power/events/energy-pkg.unit", "Joules"),
    ("kernel/tracing/events/sched/sched_switch/id", "316"),
    ("kernel/tracing/events/sched/sched_wakeup/id", "318"),
    ("kernel/tracing/events/sched/enable", "0"),
    ("kernel/tracing/events/irq/softirq_entry/id", "150"),
];

fn one(catalog: &Catalog, text: &str) -> EventSpec {
    catalog.parse(text).unwrap_or_else(|error| panic!("{error}")).remove(0).members.remove(0)
}

#[test]
fn attrs_are_those_that_perf_opens() {
    let (_root, catalog) = sysfs(&SERVER);
    let rows: Vec<_> = include_str!("perf_attrs.tsv").lines().filter(|line| !line.starts_with('#')).collect();
    for row in &rows {
        let (name, perf_fields) = row.split_once('\t').unwrap();
        let attr = one(&catalog, name).attr();
        let modifiers = [
            attr.exclude_user(),
            attr.exclude_kernel(),
            attr.exclude_hv(),
            attr.exclude_idle(),
            attr.precise_ip(),
            attr.pinned(),
        ];
        let fields = [attr.type_.into(), attr.config, attr.config1, attr.config2, attr.bp_type.into()]
            .into_iter()
            .chain(modifiers);
        assert_eq!(
            fields.map(|field| format!("{field:x}")).collect::<Vec<_>>().join("\t"),
            perf_fields,
            "{name}"
        );
    }
    let is_checked =
        |event: &GenericEvent| rows.iter().any(|row| row.starts_with(&format!("{}\t", event.name)));
    assert_eq!(generic_events().iter().find(|event| !is_checked(event)), None);
}

#[test]
fn terms_are_spread_over_the_bits_that_sysfs_names() {
    let (_root, catalog) = sysfs(&SERVER);
    let config = |text| one(&catalog, text).encoding().config;
    assert_eq!(config("cpu/event=0x1c4, umask=2,inv/"), [0x1_0080_02c4, 0, 0, 0]);
    assert_eq!(config("cpu/mem-loads,ldlat=30/P"), [0x1cd, 30, 0, 0]);
    assert_eq!(config("MEM-LOADS:u"), [0x1cd, 3, 0, 0]);
    let energy = one(&catalog, "power/energy-pkg/");
    assert_eq!(
        (energy.is_uncore, energy.scale, &energy.encodings[0].cpus),
        (true, Some((2.5e-10, "Joules".into())), &Some(vec![0, 32]))
    );
}

#[test]
fn lists_groups_and_patterns() {
    let (_root, catalog) = sysfs(&SERVER);
    let groups =
        catalog.parse("sched:sched_*, {cycles, cpu/event=1,name=mine/}:uS,mem:0x1000/8:w ,faults,").unwrap();
    let names: Vec<Vec<_>> =
        groups.iter().map(|group| group.members.iter().map(|spec| &spec.name[..]).collect()).collect();
    assert_eq!(
        names,
        [
            &["sched:sched_switch"][..],
            &["sched:sched_wakeup"],
            &["cycles", "mine"],
            &["mem:0x1000/8:w"],
            &["faults"]
        ]
    );
    assert!(
        groups[2].is_leader_sampled()
            && groups[2].members.iter().all(|spec| spec.modifiers.user)
            && groups[1].members[0].encoding().config[0] == 318
    );
}

#[test]
fn a_hybrid_machine_opens_each_event_on_each_type_of_core() {
    let (_root, catalog) = sysfs(&[
        ("cpu_core/type", "4"),
        ("cpu_core/cpus", "0-3"),
        ("cpu_atom/type", "10"),
        ("cpu_atom/cpus", "4,5"),
    ]);
    let opened = |text| {
        one(&catalog, text)
            .encodings
            .iter()
            .map(|one| (one.kind, one.config[0], one.works_on(5)))
            .collect::<Vec<_>>()
    };
    assert_eq!(opened("instructions"), [(0, 0xa_0000_0001, true), (0, 0x4_0000_0001, false)]);
    assert_eq!(opened("LLC-load-misses"), [(3, 0xa_0001_0002, true), (3, 0x4_0001_0002, false)]);
    assert_eq!(opened("r01c4"), [(10, 0x1c4, true), (4, 0x1c4, false)]);
    assert_eq!(opened("cpu_core/cycles/"), [(0, 0x4_0000_0000, false)]);
    assert_eq!(opened("task-clock"), [(1, 1, true)]);
}

#[test]
fn mistakes_are_named() {
    let (_root, catalog) = sysfs(&SERVER);
    for (text, problem) in [
        ("cache-mises", "did you mean cache-misses?"),
        ("cycles:z", "not a modifier"),
        ("cycles:pppp", "ppp"),
        ("cpu/umask=0x100/", "does not fit the 8 bits"),
        ("cpu/mem-lods/", "did you mean mem-loads?"),
        ("cpu/event=c4/", "needs 0x"),
        ("gpu/busy/", "no PMU called"),
        ("sched:sched_swicth", "did you mean sched:sched_switch?"),
        ("{cycles,{instructions}}", "nested"),
        ("{cycles", "closing }"),
        ("mem:0x10:q:u", "not an access"),
        (" , ", "no event"),
    ] {
        let error = catalog.parse(text).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

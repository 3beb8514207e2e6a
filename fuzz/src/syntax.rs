//! Fuzz targets for text from the command line: event lists and metric formulas.

use std::fs;
use std::sync::LazyLock;

use precord_record::event::Catalog;
use precord_report::metric::Formula;
use tempfile::TempDir;

/// The files under /sys of a made-up machine, with their contents.
const SYSFS: [(&str, &str); 9] = [
    ("bus/event_source/devices/cpu/type", "4"),
    ("bus/event_source/devices/cpu/format/event", "config:0-7,32-35"),
    ("bus/event_source/devices/cpu/format/inv", "config:23"),
    ("bus/event_source/devices/cpu/format/ldlat", "config1:0-63"),
    ("bus/event_source/devices/cpu/events/mem-loads", "event=0xcd,ldlat=3"),
    ("bus/event_source/devices/power/type", "11"),
    ("bus/event_source/devices/power/cpumask", "0,32"),
    ("kernel/tracing/events/sched/sched_switch/id", "316"),
    ("kernel/tracing/events/sched/sched_wakeup/id", "318"),
];

pub fn events(bytes: &[u8]) {
    thread_local! {
        static MACHINE: LazyLock<(Catalog, TempDir)> = LazyLock::new(|| {
            let root = TempDir::new().expect("a temporary folder");
            for (path, text) in SYSFS.map(|(path, text)| (root.path().join(path), text)) {
                let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text));
                written.expect("room for temporary files");
            }
            (Catalog::under(root.path()), root)
        });
    }
    match MACHINE.with(|machine| machine.0.parse(&String::from_utf8_lossy(bytes))) {
        Ok(groups) => assert!(!groups.is_empty() && groups.iter().all(|group| !group.members.is_empty())),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
}

pub fn formula(bytes: &[u8]) {
    if let Ok(formula) = String::from_utf8_lossy(bytes).parse::<Formula>() {
        assert!(formula.evaluate(&|name| Some(name.len() as f64)).is_none_or(f64::is_finite));
    }
}

//! Writes the /sys and /proc files that describe a modelled machine.

use std::fs;
use std::path::Path;

use crate::machines::{Driver, Machine};

/// Paths that start with these are looked up in the model's folder.
pub const REPLACED: [&str; 6] = [
    "/sys/bus/event_source/devices",
    "/sys/devices/system/cpu/online",
    "/sys/devices/system/cpu/modalias",
    "/proc/sys/kernel/nmi_watchdog",
    "/sys/devices/system/cpu/smt/active",
    "/sys/devices/system/cpu/cpu0/regs/identification/midr_el1",
];

pub fn write(machine: &Machine, folder: &Path) {
    let write = |path: &str, text: &str| {
        let path = folder.join(&path[1..]);
        let written =
            fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, format!("{text}\n")));
        written.expect("MODEL_FOLDER can be written");
    };
    let [devices, online, modalias, watchdog, smt, arm_identity] = REPLACED;
    write(online, "0-1");
    write(modalias, machine.modalias);
    write(watchdog, if machine.has_nmi_watchdog { "1" } else { "0" });
    write(smt, if machine.has_smt { "1" } else { "0" });
    if machine.driver == Driver::Arm {
        write(arm_identity, "0x00000000410fd4f0");
    }
    write(&format!("{devices}/software/type"), "1");
    for core in machine.core_types {
        let write = |file: &str, text: &str| write(&format!("{devices}/{}/{file}", core.pmu), text);
        write("type", &core.kind.to_string());
        match (core.cpu, machine.driver) {
            (Some(cpu), _) => write("cpus", &cpu.to_string()),
            (None, Driver::Arm) => write("cpus", "0-1"),
            (None, _) => {}
        }
        match machine.driver {
            Driver::Skylake => write("caps/pmu_name", "skylake"),
            Driver::AlderLake => write("caps/pmu_name", "alderlake_hybrid"),
            Driver::IceLake => write("caps/pmu_name", "icelake"),
            Driver::Arm => write("caps/slots", "0x00000008"),
            Driver::Zen => {}
        }
        if machine.driver == Driver::Arm {
            write("format/event", "config:0-15");
        } else {
            write(
                "format/event",
                if machine.driver == Driver::Zen { "config:0-7,32-35" } else { "config:0-7" },
            );
            write("format/edge", "config:18");
            write("format/cmask", "config:24-31");
            write("format/umask", "config:8-15");
            write("format/ldlat", "config1:0-15");
        }
        if machine.driver == Driver::Skylake {
            write("format/any", "config:21");
        }
        if core.has_slots {
            write("events/slots", "event=0x00,umask=0x4");
            for (index, name) in ["retiring", "bad-spec", "fe-bound", "be-bound"].iter().enumerate() {
                write(&format!("events/topdown-{name}"), &format!("event=0x00,umask=0x8{index}"));
            }
        }
        for (name, terms) in core.named_events {
            write(&format!("events/{name}"), terms);
        }
    }
}

//! The recording's description of this machine and this run.

use std::time::{SystemTime, UNIX_EPOCH};

use precord_format::{Arch, CallGraph, Run, Timestamp};

use super::Options;
use crate::sys::system;
use crate::target::{Target, online_cpus, procfs};

pub const ARCH: Arch = if cfg!(target_arch = "x86_64") {
    Arch::X86_64
} else if cfg!(target_arch = "aarch64") {
    Arch::Aarch64
} else {
    Arch::Other
};

fn setting(name: &str) -> String {
    procfs::kernel_setting(name).unwrap_or_default()
}

/// Describes a run of `command` on this machine. The target, the start time and the sampling settings are left empty.
pub fn describe(command: &[Vec<u8>]) -> Run {
    Run {
        recorder: concat!("precord ", env!("CARGO_PKG_VERSION")).into(),
        command: crate::secrets::mask_command(command),
        target: String::new(),
        host: setting("hostname"),
        kernel: setting("osrelease"),
        boot_id: setting("random/boot_id"),
        arch: ARCH,
        cpus: online_cpus().map_or(0, |cpus| cpus.len() as u32),
        page_size: system::page_size() as u32,
        start: Timestamp(0),
        start_unix: 0,
        call_graph: CallGraph::None,
        stack_bytes: 0,
        properties: Vec::from_iter(procfs::cpu_model().map(|model| ("processor".into(), model))),
    }
}

pub fn describe_sampling(options: &Options, target: &Target, ring_bytes: usize) -> Run {
    let mut run = describe(&options.command);
    run.properties.push(("ring".into(), format!("{} KiB a CPU", ring_bytes >> 10)));
    run.properties.push(("perf_event_paranoid".into(), setting("perf_event_paranoid")));
    Run {
        target: target.describe(),
        call_graph: options.call_graph,
        stack_bytes: if options.call_graph == CallGraph::Dwarf { options.stack_bytes } else { 0 },
        ..run
    }
}

pub fn set_start_time(run: &mut Run) {
    run.start = Timestamp(system::now().0 / 1000 * 1000);
    run.start_unix = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64);
}

//! The recording's description of this machine and this run.

use std::time::{SystemTime, UNIX_EPOCH};

use precord_format::{Arch, CallGraph, Run, Timestamp};

use super::Options;
use crate::sys::system;
use crate::target::{Target, procfs};

pub const ARCH: Arch = if cfg!(target_arch = "x86_64") {
    Arch::X86_64
} else if cfg!(target_arch = "aarch64") {
    Arch::Aarch64
} else {
    Arch::Other
};

pub fn describe(options: &Options, target: &Target, cpus: usize, ring_bytes: usize) -> Run {
    let setting = |name| procfs::kernel_setting::<String>(name).unwrap_or_default();
    Run {
        recorder: concat!("precord ", env!("CARGO_PKG_VERSION")).into(),
        command: crate::secrets::mask_command(&options.command),
        target: target.describe(),
        host: setting("hostname"),
        kernel: setting("osrelease"),
        boot_id: setting("random/boot_id"),
        arch: ARCH,
        cpus: cpus as u32,
        page_size: system::page_size() as u32,
        start: Timestamp(0),
        start_unix: 0,
        call_graph: options.call_graph,
        stack_bytes: if options.call_graph == CallGraph::Dwarf { options.stack_bytes } else { 0 },
        properties: vec![
            ("ring".into(), format!("{} KiB a CPU", ring_bytes >> 10)),
            ("perf_event_paranoid".into(), setting("perf_event_paranoid")),
        ],
    }
}

pub fn set_start_time(run: &mut Run) {
    run.start = Timestamp(system::now().0 / 1000 * 1000);
    run.start_unix = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64);
}

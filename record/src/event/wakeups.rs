//! The tracepoint that fires when a thread is woken, and the layout of its data.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;
use precord_format::Tid;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::{Catalog, Encoding, EventSpec};
use crate::target::PidNamespace;

/// `sched_waking` is used because it fires in the waking thread. `sched_wakeup` may fire on the woken thread's CPU.
const FORMAT_FILE: &str = "events/sched/sched_waking/format";

#[derive(Debug, thiserror::Error)]
pub enum NoWakeups {
    #[error("--wakers needs the kernel's tracepoints, which this user may not read; record with sudo")]
    Forbidden,
    #[error("--wakers does not work inside a container's pid namespace; record from the host with -p")]
    PidNamespace,
    #[error("--wakers needs the tracepoint sched:sched_waking, which this kernel does not have")]
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WakeupLayout {
    /// The byte offset of the woken thread's tid in the tracepoint's data.
    woken_offset: usize,
}

impl WakeupLayout {
    pub fn woken(self, data: &[u8]) -> Option<Tid> {
        Some(Tid(u32::from_ne_bytes(*data.get(self.woken_offset..)?.first_chunk()?)))
    }

    /// Whether the tracepoint fired in the handler of a hardware interrupt.
    pub fn is_in_interrupt(self, data: &[u8]) -> bool {
        const FLAGS_OFFSET: usize = 2;
        const TRACE_FLAG_HARDIRQ: u8 = 0x08;
        data.get(FLAGS_OFFSET).is_some_and(|flags| flags & TRACE_FLAG_HARDIRQ != 0)
    }
}

impl Catalog {
    pub fn wakeups(&self) -> Result<(EventSpec, WakeupLayout), NoWakeups> {
        // The tracepoint's tids are those of the outermost pid namespace, so they would match no thread in any other.
        if PidNamespace::own().is_some_and(PidNamespace::is_nested) {
            return Err(NoWakeups::PidNamespace);
        }
        let format = read_format(&self.tracefs_mounts).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => NoWakeups::Forbidden,
            _ => NoWakeups::Missing,
        })?;
        let number_after = |words: &str| {
            let rest = format.split_once(words)?.1;
            rest.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u64>().ok()
        };
        let (id, offset) =
            number_after("ID: ").zip(number_after(" pid;\toffset:")).ok_or(NoWakeups::Missing)?;
        let spec = EventSpec {
            name: "sched:sched_waking".into(),
            encodings: vec![Encoding::new(PERF_TYPE_TRACEPOINT, id)],
            ..EventSpec::default()
        };
        Ok((spec, WakeupLayout { woken_offset: offset as usize }))
    }
}

/// Reads the tracepoint's format file. Many machines do not mount tracefs.
/// This function then makes a detached mount of it, which no other process can see.
fn read_format(mounts: &[PathBuf]) -> io::Result<String> {
    if let Some(format) = mounts.iter().find_map(|mount| fs::read_to_string(mount.join(FORMAT_FILE)).ok()) {
        return Ok(format);
    }
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let mount = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    fs::read_to_string(Path::new("/proc/self/fd").join(mount.as_raw_fd().to_string()).join(FORMAT_FILE))
}
